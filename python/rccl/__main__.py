"""The `rccl` command."""

import os
import signal
import sys

from rccl import PREFIX


def main() -> None:
    # Python ignores these, and a program under `rccl run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PREFIX / "bin" / "rccl", ["rccl", *sys.argv[1:]])


if __name__ == "__main__":
    main()
