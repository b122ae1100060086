"""Loop nests that run inside one dispatch, for what array operations express badly.

A loop in StableHLO runs on IREE's host, at tens of microseconds an iteration, and copies what it
updates. A kernel is Python that is traced once: `values` has its arithmetic, and `statements` its
control flow and memory. The trace is the data of `nodes`, which `printer` turns into MLIR.
`functions` has the elementary functions, each as one of `formulas`.
"""
