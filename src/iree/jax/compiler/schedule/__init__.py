"""Turns the loop IR into kernels for a CPU: it chooses loops, vectors, tiles, memory and threads.

`kernel` is the way in. `nests` writes one nest, in the order that `order` chooses. `gpu` has
the schedule for a GPU, which shares the evaluation of expressions.
"""
