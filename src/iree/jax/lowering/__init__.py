"""JAX in, StableHLO out."""
