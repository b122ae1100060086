"""The custom calls that stand for the host's functions, which a module imports."""

from iree.compiler import ir

from iree.jax.compiler.ir import messages, ops

# Its attribute `name` is the function's. `sizes` has the text of each dynamic size of its results.
IMPORT_CALL = "iree_jax.import"


def drop(module: ir.Module) -> None:
    """Leaves out the calls without results, as a host that binds nothing would."""
    for call in ops.find_calls(module.operation, IMPORT_CALL):
        if call.results:
            raise messages.refusal(call, ": only a module that `export` makes can call back")
        call.erase()
