"""Four processes sum a NumPy array: python all_reduce.py"""

from multiprocessing import get_context

import nccl.core as nccl
import numpy as np

RANKS = 4


def run_rank(rank: int, unique_id: nccl.UniqueId) -> str:
    comm = nccl.Communicator.init(nranks=RANKS, rank=rank, unique_id=unique_id, backend="host")
    data = np.full(1_000_000, rank + 1, np.float32)
    comm.allreduce(data, data, nccl.SUM)
    comm.destroy()
    assert (data == 1 + 2 + 3 + 4).all()
    return f"rank {rank}: every sum is right"


if __name__ == "__main__":
    unique_id = nccl.get_unique_id()
    with get_context("spawn").Pool(RANKS) as pool:
        print(*pool.starmap(run_rank, [(rank, unique_id) for rank in range(RANKS)]), sep="\n")
