"""Complex functions and conversions that IREE lacks or computes wrongly, written in JAX.

They replace operations after JAX has lowered a program, so they also reach the ones that JAX's own
rules and the special functions are made of. Their own operations are not replaced again.
"""
