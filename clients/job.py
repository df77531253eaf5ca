"""A rank's place in the job that `clients/run` started."""

import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])
FOLDER = Path(os.environ["JOB_FOLDER"])
BEFORE, AFTER = (RANK - 1) % SIZE, (RANK + 1) % SIZE
# The sum of RANK + 1 over all ranks.
TOTAL = SIZE * (SIZE + 1) // 2


def from_rank_0(make: Callable[[], object]) -> Any:
    """Gives every rank what rank 0 makes. It works once in a job."""
    draft, final = FOLDER / "draft", FOLDER / "shared"
    if RANK == 0:
        draft.write_bytes(pickle.dumps(make()))
        draft.rename(final)
    while not final.exists():
        time.sleep(0.01)
    return pickle.loads(final.read_bytes())


def expect(what: str, array: Any, wanted: list[Any]) -> None:
    found = array.tolist()
    if found != wanted:
        raise SystemExit(f"rank {RANK}: {what} gave {str(found)[:200]}, not {str(wanted)[:200]}")


def use_torch_device() -> Any:
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("PyTorch has found no GPU")
    device = torch.device("cuda", RANK % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.cuda.init()
    return device
