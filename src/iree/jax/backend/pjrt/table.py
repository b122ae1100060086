"""The table of functions that jaxlib gets, and the way from it into Python."""

import ctypes
import threading
import traceback
from collections.abc import Callable
from typing import Any

from iree.jax.backend.pjrt import _native, abi
from iree.jax.backend.pjrt.answers import Answers, place
from iree.jax.errors import Error

Handler = Callable[[Any], None]

# The one event. native.c never looks at it.
DONE = 1

_NAMES = tuple(abi.FUNCTIONS)
_handlers: dict[tuple[int, bool], tuple[Handler, Callable[[int], Any]]] = {}


class DeletedError(Error):
    def __init__(self) -> None:
        super().__init__("Buffer has been deleted or donated.")


def serves(*names: str, if_interrupted: Handler | None = None) -> Callable[[Handler], Handler]:
    """Registers a function of the call's arguments.

    After a KeyboardInterrupt or a RecursionError it is run again, or else `if_interrupted` is.
    """

    def register(handler: Handler) -> Handler:
        for name in names:
            slot, read = _NAMES.index(name), abi.FUNCTIONS[name].args.from_address
            _handlers[slot, False] = handler, read
            _handlers[slot, True] = if_interrupted or handler, read
        return handler

    return register


def function_address(name: str) -> int:
    return _native.route(_NAMES.index(name), abi.FUNCTIONS[name].kind, *place(name))


def capsule() -> object:
    version = abi.new(abi.Version, major_version=abi.MAJOR_VERSION, minor_version=abi.MINOR_VERSION)
    functions = tuple(map(function_address, _NAMES))
    api = abi.Api(struct_size=abi.Api.newer.offset, pjrt_api_version=version, functions=functions)
    # This handle is never destroyed: jaxlib uses the table after Python has freed its modules.
    _native.new_handle(api, bytearray())
    return _native.start(
        ctypes.addressof(api),
        _enter,
        threading.main_thread().ident or 0,
        _error(abi.ErrorCode.CANCELLED, "The iree backend was interrupted, or Python is exiting."),
        _error(abi.ErrorCode.INVALID_ARGUMENT, str(DeletedError())),
    )


def _enter(slot: int, address: int, was_interrupted: bool) -> int:
    try:
        key = slot, was_interrupted
        if key not in _handlers:
            # Only now, so that those who never use the backend do not pay for these.
            from iree.jax.backend.pjrt import buffers, executables  # noqa: F401 (handlers)

            if key not in _handlers:
                lack = f"The iree backend lacks PJRT_{_NAMES[slot]}."
                return _error(abi.ErrorCode.UNIMPLEMENTED, lack)
        handler, read = _handlers[key]
        handler(read(address))
    except RecursionError:
        raise
    except DeletedError as error:
        return _error(abi.ErrorCode.INVALID_ARGUMENT, str(error))
    except MemoryError as error:
        return _error(abi.ErrorCode.RESOURCE_EXHAUSTED, f"Out of memory. {error}")
    except Error as error:
        return _error(abi.ErrorCode.INTERNAL, str(error))
    except Exception:
        return _error(abi.ErrorCode.INTERNAL, traceback.format_exc())
    return 0


def _error(code: abi.ErrorCode, message: str) -> int:
    answers = Answers().set(Error_GetCode=code, Error_Message=abi.Span.of_text(message))
    return _native.new_handle(answers, answers.data)
