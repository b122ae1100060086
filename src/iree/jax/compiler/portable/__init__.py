"""Prepares the MLIR of `Program.get_mlir_module`, which has no target, for a stock `iree-compile`.

No export comes this way. It stays StableHLO, in the forms that IREE's own kernels get right.
"""
