"""A program as launches, copies, branches, loops and calls over explicit buffers.

`placing` decides which buffers share memory, and `verifier` proves that decision right. `planner`
makes a `steps.Plan`, which `vm` writes as an IREE module and `cgen` writes as C.
"""
