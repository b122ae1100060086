"""The code of kernels for CPUs, and the weights that they read. See docs/compiler.md."""
