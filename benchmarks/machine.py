"""What this machine can do at best, to set the contests' times against."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import timing

_TRIES = 9


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(r"model name\s*: (.*)", listing.read_text())
    return f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}"


def gigabytes_per_second() -> float:
    """BLAS on all cores, reading a matrix that no cache holds."""
    matrix, vector = np.ones((2**16, 2**12), np.float32), np.ones(2**12, np.float32)
    return matrix.nbytes / min(timing.seconds(lambda: matrix @ vector) for _ in range(_TRIES)) / 1e9


def sgemm_gigaflops() -> float:
    size = 2048
    matrix = np.ones((size, size), np.float32)
    return 2 * size**3 / min(timing.seconds(lambda: matrix @ matrix) for _ in range(_TRIES)) / 1e9
