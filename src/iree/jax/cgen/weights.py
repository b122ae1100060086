"""All that a library only reads: the program's weights and IREE's constants, one after another.

Without its runtime, IREE takes no weights by name. So it is given a numbered placeholder for each,
which it lays out like any constant, and the data takes the placeholder's place here.
"""

import functools
import hashlib
import re
import struct
from collections.abc import Iterator

import numpy as np
import xxhash
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.link.globals import Global
from iree.jax.errors import CompileError
from iree.jax.format.arrays import ALIGNMENT, Array, as_bytes

_MARK, _FORMAT = b"IREEJAXW", 2
# The bindings offer these two attributes only as text.
_COMPOSITE = re.compile(r"#util\.composite<(?P<size>\d+)xi8, \[\n(?P<members>.*),\n]>", re.DOTALL)
_PLACEHOLDER = re.compile(r"#util\.byte_pattern<(\d+)> : .*")


class Weights:
    def __init__(self) -> None:
        self.size = 0
        self._numbers: dict[str, int] = {}
        self._globals: dict[int, Global] = {}
        self._pieces: list[Array] = []
        self._places: dict[str, tuple[int, int]] = {}

    def placeholder(self, global_: Global) -> ir.Attribute:
        number = self._numbers.setdefault(global_.symbol, len(self._numbers) + 1)
        self._globals[number] = global_
        type_ = ops.tensor_type(global_.stored_spec)
        return ir.Attribute.parse(f"#util.byte_pattern<{number}> : {type_}")

    def place(self, constant: ir.Attribute) -> tuple[int, int]:
        """The offset and the size of a constant of a schedule."""
        if (text := str(constant)) not in self._places:
            pieces = list(self._contents(text))
            self._places[text] = self.add(*pieces), sum(piece.size for piece in pieces)
        return self._places[text]

    def add(self, *pieces: Array) -> int:
        """Appends bytes, and gives their offset."""
        offset, size = self.size, sum(piece.size for piece in pieces)
        padding = np.zeros(-size % ALIGNMENT, np.uint8)
        self._pieces += [*pieces, padding]
        self.size += size + padding.size
        return offset

    @functools.cached_property
    def checksum(self) -> int:
        """Their XXH64, once all have been added."""
        digest = xxhash.xxh64()
        for piece in self.pieces():
            digest.update(piece)
        return digest.intdigest()

    def pieces(self) -> Iterator[memoryview]:
        return (piece.data for piece in self._pieces)

    def header(self) -> bytes:
        """What the file begins with. docs/format.md describes it."""
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        return struct.pack("<8sQQQ32s", _MARK, _FORMAT, self.size, self.checksum, digest.digest())

    def _contents(self, text: str) -> Iterator[Array]:
        if composite := _COMPOSITE.fullmatch(text):
            members = composite["members"].split(",\n")
            pieces = [piece for member in members for piece in self._contents(member.strip())]
            if sum(piece.size for piece in pieces) != int(composite["size"]):
                raise CompileError("IREE lays its constants out in a way that iree-jax cannot.")
            yield from pieces
        elif placeholder := _PLACEHOLDER.fullmatch(text):
            yield as_bytes(self._globals[int(placeholder[1])].stored_value)
        elif text.startswith("dense<") and "complex<" not in text.rpartition(":")[2]:
            yield _bytes_of(ir.Attribute.parse(text))
        else:
            raise CompileError(f"iree-jax cannot write IREE's constant {text[:80]} in C.")


def _bytes_of(dense: ir.Attribute) -> Array:
    element = dense.type.element_type
    if isinstance(element, ir.FloatType):
        # The bindings hand out no bfloat16 or its kin, so MLIR makes integers of them.
        bits = str(dense.type).removesuffix(f"{element}>") + f"i{element.width}>"
        module = ir.Module.parse(f"""func.func @bits() -> {bits} {{
            %floats = arith.constant {dense}
            %bits = arith.bitcast %floats : {dense.type} to {bits}
            return %bits : {bits}
        }}""")
        ops.run_passes(module, "canonicalize")
        dense = ops.find(module.operation, "arith.constant")[0].attributes["value"]
    return as_bytes(np.array(dense))
