"""Helpers for MLIR and globals, and the table of what each of StableHLO's operations is."""
