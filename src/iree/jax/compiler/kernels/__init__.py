"""The scheduled IR: loop nests over flat memory, each of which runs in one launch.

A kernel is Python that is traced once: `values` has its arithmetic, and `statements` its control
flow and memory. The trace is the data of `nodes`, which `printer` turns into MLIR. `functions` has
the elementary functions, each as one of `formulas`.

On a CPU all code is such kernels. Elsewhere they are for what array operations express badly: a
loop in StableHLO runs on IREE's host, at tens of microseconds an iteration, and copies what it
updates.
"""
