"""Keeps MLIR's bindings from importing a module for each dialect whose operations they hand out.

The passes need none. Importing them takes longer than a small compile, and a module that is missing
is looked for again at every operation, which makes a walk ten times slower.
"""

import sys
import types

from iree.compiler._mlir_libs import _mlir

_DIALECTS = """
    affine arith cf flow func hal iree_jax iree_tensor_ext linalg math memref ml_program scf shape
    stablehlo stream tensor util vector"""


def skip_imports() -> None:
    """A program that imports a dialect itself still gets its classes."""
    for dialect in _DIALECTS.split():
        sys.modules[f"{__name__}.{dialect}"] = types.ModuleType(dialect)
    _mlir.globals.dialect_search_modules = [__name__, *_mlir.globals.dialect_search_modules]
