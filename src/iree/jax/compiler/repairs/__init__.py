"""Rewrites of a kernel's MLIR, for what one target lacks or gets wrong."""
