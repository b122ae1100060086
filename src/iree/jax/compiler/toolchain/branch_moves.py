"""Finds branches that IREE has miscompiled in a module's bytecode.

A branch passes its values as a list of moves between registers. Where a 32-bit value and a 64-bit
one trade places, IREE can overwrite a register before it has read it.
"""

import re

from iree.jax.errors import CompileError
from iree.jax.format import files
from iree.jax.runtime import tools

_MOVE = re.compile(r"%i(\d+)->%i(\d+)")
_REGISTERS = re.compile(r"%i(\d+)(?::(\d+))?")
_BRANCH = re.compile(r"\^bb\d+\(([^)]*)\)")


def check(module: bytes) -> None:
    with files.temporary_folder() as folder:
        path = folder / "module.vmfb"
        path.write_bytes(module)
        listing = tools.run("iree-dump-module", "--output=disassembly", str(path))
    if any(map(_loses_a_value, listing.split("\nvm.func "))):
        raise CompileError(
            "IREE has miscompiled a loop or a branch of this program: it overwrites a register "
            "before reading it."
        )


def _loses_a_value(function: str) -> bool:
    # The others are scratch registers, which are rightly written and then read.
    in_use = {number for pair in _REGISTERS.findall(_MOVE.sub("", function)) for number in pair}
    for moves in _BRANCH.findall(function):
        written = set()
        for source, target in _MOVE.findall(moves):
            if source in written and source in in_use:
                return True
            written.add(target)
    return False
