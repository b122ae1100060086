"""The scheduled IR: loop nests over flat memory, each of which runs in one launch.

A kernel is Python that is traced once: `values` has its arithmetic, and `statements` its control
flow and memory. The trace is the data of `nodes`, which `printer` turns into MLIR. `functions` has
the elementary functions, each as one of `formulas`.

`native` prints a kernel for a CPU, `gpu` for a GPU, and `stream` for a module without a target.
"""
