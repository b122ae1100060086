"""Turns a failure of iree-compile into an error, with a reproducer."""

import hashlib
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from iree.compiler import ir

from iree.jax.compiler.ir import messages
from iree.jax.compiler.toolchain import cache
from iree.jax.compiler.toolchain.supervision import Outcome
from iree.jax.errors import CompileError

_ERROR = re.compile(r"^(?:.+?: )?error: (?P<message>.*)", re.MULTILINE)
_STOPPED = "iree-compile was stopped"


def failure(source: bytes, flags: Sequence[str], target: str, outcome: Outcome) -> CompileError:
    status, log = outcome.status, outcome.log
    error = _ERROR.search(log)
    if outcome.excess:
        cause = f"{_STOPPED}, as it {outcome.excess}."
    elif error:
        cause = error["message"][:300]
    elif status < 0:
        cause = f"iree-compile died of {signal.Signals(-status).name}"
    else:
        cause = next(iter(log.splitlines()), f"iree-compile exited with {status}")
    cause = cause if outcome.excess else f"IREE says: {cause}"
    key = hashlib.sha256(source).hexdigest()
    reproducer = _leave_reproducer(ir.Module.parse(source), flags, key, log)
    return messages.refusal(None, f" for target {target}", cause, reproducer)


def was_stopped(error: CompileError) -> bool:
    """Whether the compiler has met a limit of time or memory, rather than failed."""
    return _STOPPED in str(error)


def blame(error: CompileError, kernel: str) -> None:
    vars(error)["_kernel"] = kernel


def kernel_of(error: CompileError) -> str:
    """The name of the kernel in which IREE has failed, or an empty one."""
    return str(vars(error).get("_kernel", ""))


def _leave_reproducer(module: ir.Module, flags: Sequence[str], key: str, log: str) -> str:
    cache.trim()
    try:
        try:
            folder = cache.folder() / f"repro-{key[:12]}"
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            folder = Path(tempfile.mkdtemp(prefix="iree-jax-repro-"))
        with (folder / "module.mlir").open("wb") as file:
            module.operation.print(file=file, binary=True, enable_debug_info=True)
        lines = [*flags, f"-o={folder / 'module.vmfb'}"]
        (folder / "flags").write_bytes(os.fsencode("".join(f"{shlex.quote(x)}\n" for x in lines)))
        (folder / "log").write_bytes(log.encode())
    except OSError as error:
        return f"No reproducer could be written: {error}"
    return (
        f"To reproduce: {shlex.join(['iree-compile', f'@{folder}/flags', f'{folder}/module.mlir'])}"
    )
