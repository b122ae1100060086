"""Compiles host code that we wrote ourselves into an IREE module.

That is brief, and never meets a user's operation, so it runs in this process. A process of its own
would take five times as long.
"""

from collections.abc import Callable

from iree.compiler import ir
from iree.compiler.api import Output, Session

from iree.jax.compiler.ir import ops
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.toolchain.driver import MODULE_FLAGS


def compile_text(
    text: str, machine: Machine, complete: Callable[[ir.Module], None] = lambda _: None
) -> bytes:
    """`complete` adds what is too large for the text."""
    flags = merge_flags(MODULE_FLAGS, machine.flags)
    session = Session()
    session.set_flags(*(flag for flag in flags if flag.startswith("--iree-vm-")))
    with session.context as context, ir.Location.unknown():
        context.enable_multithreading(False)
        complete(module := ir.Module.parse(text))
        ops.run_passes(module, "iree-vm-transformation-pipeline")
        with session.invocation() as invocation, Output.open_membuffer() as output:
            invocation.import_module(module.operation)
            invocation.output_vm_bytecode(output)
            return bytes(output.map_memory())
