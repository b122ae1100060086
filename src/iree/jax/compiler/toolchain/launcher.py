"""`launcher.py PARENT COMMAND...` becomes the command, which Linux kills when the parent dies.

It is a program of its own, because a process with threads cannot safely run code after a fork.
"""

import ctypes
import os
import sys

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    if os.getppid() == int(sys.argv[1]):
        os.execv(sys.argv[2], sys.argv[2:])
