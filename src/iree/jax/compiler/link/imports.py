"""The custom calls that stand for the host's functions, which a module imports."""

# Its attribute `name` is the function's, in the module `MODULE`.
IMPORT_CALL = "iree_jax.import"
MODULE = "host"
