"""The PJRT C API, through which jaxlib drives a backend.

Every program that imports JAX loads this package, so it imports IREE only once it has work.
"""
