"""Turns the loop IR into kernels for a GPU: it chooses threads, shared memory and barriers.

`splitting` first cuts what is too long or too wide for one launch. `kernel` then writes each
launch, with `reductions` and `contractions` for the work that threads share.
"""
