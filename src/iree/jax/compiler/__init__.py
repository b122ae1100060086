"""MLIR in, an IREE module out."""
