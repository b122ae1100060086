"""The kernels that are scheduled by hand: matmuls, attention and Fourier transforms."""
