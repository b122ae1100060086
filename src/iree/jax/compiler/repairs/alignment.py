"""Lets kernels read NumPy's arrays where they lie.

IREE's code would assume that each array is aligned as its own buffers are.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops

# In bytes, as `malloc` gives it.
OF_ARGUMENTS = 16
_LARGEST = 2**63 - 1


def relax(module: ir.Module) -> None:
    """On the executables alone, so that IREE still lays out its own arrays on cache lines."""
    config = ir.Attribute.parse(f"""#stream.resource_config<{{
        max_allocation_size = {_LARGEST}, min_buffer_offset_alignment = {OF_ARGUMENTS},
        max_buffer_range = {_LARGEST}, min_buffer_range_alignment = {OF_ARGUMENTS},
        index_bits = 64}}>""")
    for executable in ops.find(module.operation, "flow.executable", "stream.executable"):
        executable.attributes["stream.resources"] = config
