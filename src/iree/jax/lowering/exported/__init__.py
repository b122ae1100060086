"""Calls of functions that `jax.export` saved.

Their StableHLO was lowered without our rules, which are what make it right on IREE. So it is
interpreted as JAX operations, and those are lowered anew. What the tables do not list is refused.
"""
