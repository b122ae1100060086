"""Runs the compiler within limits of time and memory, and no longer than this process."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

import psutil

from iree.jax.compiler import settings
from iree.jax.format import files

_SECONDS, _MEGABYTES = "IREE_JAX_COMPILE_SECONDS", "IREE_JAX_COMPILE_MB"
_DEFAULT_SECONDS = 1800
_DEFAULT_SHARE_OF_MEMORY = 0.75
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    """`excess` says which limit the compiler was stopped at, if any."""

    status: int
    output: bytes
    log: str
    excess: str | None


def run(command: Sequence[str], source: bytes, cwd: Path | None = None) -> Outcome:
    seconds = settings.number(_SECONDS, _DEFAULT_SECONDS)
    memory = psutil.virtual_memory().total * _DEFAULT_SHARE_OF_MEMORY
    megabytes = settings.number(_MEGABYTES, memory // 2**20)
    if sys.platform == "linux":
        launcher = str(Path(__file__).with_name("launcher.py"))
        command = [sys.executable, "-I", "-S", launcher, str(os.getpid()), *command]
    deadline, excess = time.monotonic() + seconds, None
    # A file, since `communicate` stops writing to a pipe at its first timeout.
    with files.temporary_folder() as folder, (folder / "source").open("w+b") as given:
        given.write(source)
        given.seek(0)
        # The compiler's own temporary files go with the folder, even if it is killed.
        env = os.environ | dict.fromkeys(("TMPDIR", "TMP"), str(folder))
        child = subprocess.Popen(command, stdin=given, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd)
        with child:
            try:
                while (streams := _wait(child)) is None:
                    if time.monotonic() > deadline:
                        excess = f"ran for over {seconds:g} s. {_SECONDS} sets that limit"
                    elif _resident_bytes(child) > megabytes * 2**20:
                        excess = f"needed over {megabytes:g} MB. {_MEGABYTES} sets that limit"
                    if excess:
                        child.kill()
            finally:
                child.kill()
        if child.returncode and not excess:
            files.require_room(folder)
    return Outcome(child.returncode, streams[0], streams[1].decode(errors="replace"), excess)


def _wait(child: subprocess.Popen[bytes]) -> tuple[bytes, bytes] | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return child.communicate(timeout=_POLL_SECONDS)
    return None


def _resident_bytes(child: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(psutil.Error):  # It has just ended.
        return int(psutil.Process(child.pid).memory_info().rss)
    return 0
