"""The Python functions that serve jaxlib's calls."""

from collections.abc import Callable
from typing import Any

from iree.jax.backend.pjrt import _native, abi
from iree.jax.backend.pjrt.answers import place
from iree.jax.errors import Error

Handler = Callable[[Any], None]

# The one event. native.c never looks at it.
DONE = 1

NAMES = tuple(abi.FUNCTIONS)
# By slot, and by whether the call was interrupted: the handler, and what reads its arguments.
registered: dict[tuple[int, bool], tuple[Handler, Callable[[int], Any]]] = {}


class DeletedError(Error):
    def __init__(self) -> None:
        super().__init__("Buffer has been deleted or donated.")


def serves(*names: str, if_interrupted: Handler | None = None) -> Callable[[Handler], Handler]:
    """Registers a function of the call's arguments.

    After a KeyboardInterrupt or a RecursionError it is run again, or else `if_interrupted` is.
    """

    def register(handler: Handler) -> Handler:
        for name in names:
            slot, read = NAMES.index(name), abi.FUNCTIONS[name].args.from_address
            registered[slot, False] = handler, read
            registered[slot, True] = if_interrupted or handler, read
        return handler

    return register


def function_address(name: str) -> int:
    return _native.route(NAMES.index(name), abi.FUNCTIONS[name].kind, *place(name))
