"""Loop nests that run inside one dispatch, for algorithms that array operations express badly.

A loop in StableHLO runs on IREE's host, at tens of microseconds a turn, and copies what it
updates. A kernel is Python that is traced once into scalar and vector MLIR: `values` has its
arithmetic, `statements` its control flow and memory, and `calls` puts it in a module.
"""
