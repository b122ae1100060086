"""Writes a plan as a plain IREE module. IREE sees no array, so it cannot change an answer.

On a CPU, a call is one dispatch, of the `runner`, which steps through the plan's `instructions` and
shares each launch among IREE's workers. `cpu_host` checks arguments, allocates, and tells the
runner where the buffers are. On a GPU, `gpu_host` steps through the plan itself.
"""
