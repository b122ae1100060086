"""Empty modules for the dialects that IREE's bindings lack.

MLIR tries to import such a dialect again each time it hands out one of its operations, which makes
a walk through a program ten times slower.
"""

from iree.compiler._mlir_libs import _mlir


def register() -> None:
    _mlir.globals.append_dialect_search_prefix(__name__)
