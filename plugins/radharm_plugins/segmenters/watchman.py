"""A script that cleans up after a segmenter's program if radharm itself is killed.

Its arguments are the program's process group and its temporary folder. Its input closes when radharm ends.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    sys.stdin.read()
    with suppress(OSError):
        os.killpg(int(sys.argv[1]), signal.SIGKILL)
    shutil.rmtree(sys.argv[2], ignore_errors=True)
