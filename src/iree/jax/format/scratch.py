"""Hidden folders for drafts and temporary files, which do not outlast a killed process for long.

Its user holds a lock on a file in each. Whoever next needs one in the same place removes those
whose lock is free.
"""

import contextlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from iree.jax.format import locks

_FOLDER = re.compile(r"\.iree-jax\.[0-9a-f]{12}\.tmp")
# The first release wrote drafts as plain files. They have no lock, so only their age tells.
_ANY_DRAFT, _ABANDONED_SECONDS = re.compile(r"\..+\.[0-9a-f]{12}\.tmp"), 24 * 3600
_LOCK_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_TEMPORARY", 0)


@contextlib.contextmanager
def folder_in(parent: Path) -> Iterator[Path]:
    """Yields a new and empty folder on the file system of `parent`, and then removes it."""
    clear(parent)
    while True:
        with contextlib.ExitStack() as stack:
            outer = parent / f".iree-jax.{secrets.token_hex(6)}.tmp"
            outer.mkdir(0o700)
            stack.callback(shutil.rmtree, outer, ignore_errors=True)
            # Otherwise another process has taken it for abandoned, just before it was locked.
            if stack.enter_context(_claiming(outer, without_locks=True)):
                (folder := outer / "files").mkdir()
                yield folder
                return


def clear(parent: Path) -> None:
    """Removes what killed processes have left in `parent`, as far as it may."""
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(parent)  # noqa: PTH208 (a cache has thousands, and paths are slow)
    for name in filter(_ANY_DRAFT.fullmatch, names):
        path = parent / name
        with contextlib.suppress(OSError):
            if not _FOLDER.fullmatch(name):
                if time.time() - path.lstat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
            elif not path.is_symlink():
                with _claiming(path, without_locks=False) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(path, ignore_errors=True)
                # NFS and Windows keep the lock's file for as long as it is open.
                if is_abandoned:
                    path.rmdir()


@contextlib.contextmanager
def _claiming(folder: Path, *, without_locks: bool) -> Iterator[bool]:
    """Yields whether the folder is now ours, or `without_locks` if its file system has none."""
    lock, is_ours = folder / "lock", False
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(lock, _LOCK_FLAGS, 0o600)
            stack.callback(os.close, descriptor)
            try:
                is_ours = locks.claim(descriptor) and locks.is_at(descriptor, lock)
            except OSError:
                is_ours = without_locks
        yield is_ours
