"""How many workers a CPU device gets."""

import contextlib
import math
import operator
import os
from collections.abc import Iterator
from pathlib import Path

from iree.jax.errors import OptionError

VARIABLE = "IREE_JAX_THREADS"
_CPUS, _CGROUPS = Path("/sys/devices/system/cpu"), Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def count(threads: int | None = None) -> int | None:
    """What was asked for, or else what this process may use. None leaves the choice to IREE."""
    if threads is not None:
        with contextlib.suppress(TypeError):
            if not isinstance(threads, bool) and operator.index(threads) > 0:
                return int(threads)
        raise OptionError(f"threads is {threads!r}, expected a whole number of 1 or more.")
    if text := os.environ.get(VARIABLE, "").strip():
        if not text.isdecimal() or not int(text):
            raise OptionError(f"{VARIABLE} is {text!r}, expected a whole number of 1 or more.")
        return int(text)
    if not hasattr(os, "sched_getaffinity"):
        return None
    return min([len(set(map(_core_of, os.sched_getaffinity(0)))), *_quotas()])


def _core_of(cpu: int) -> str:
    """Two hardware threads of one core share its vector units."""
    try:
        return (_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def _quotas() -> Iterator[int]:
    """The CPUs that this process's cgroup and each one above it are limited to."""
    for folder, names in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # No limit is "max" or -1.
            quota, period = (int(x) for name in names for x in (folder / name).read_text().split())
            if quota > 0:
                yield math.ceil(quota / period)


def _limit_files() -> Iterator[tuple[Path, tuple[str, ...]]]:
    with contextlib.suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                if not controllers:
                    yield _CGROUPS / level, ("cpu.max",)
                elif "cpu" in controllers.split(","):
                    yield _CGROUPS / "cpu" / level, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
