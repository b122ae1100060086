"""Helpers for MLIR, and the table of what each of StableHLO's operations is."""
