"""The table of functions that jaxlib gets, and the way from it into Python."""

import ctypes
import threading
import traceback

from iree.jax.backend.pjrt import _native, abi, handlers
from iree.jax.backend.pjrt.answers import Answers
from iree.jax.backend.pjrt.handlers import DeletedError
from iree.jax.errors import Error


def capsule() -> object:
    version = abi.new(abi.Version, major_version=abi.MAJOR_VERSION, minor_version=abi.MINOR_VERSION)
    functions = tuple(map(handlers.function_address, handlers.NAMES))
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
        if key not in handlers.registered:
            # Only now, so that those who never use the backend do not pay for these.
            from iree.jax.backend.pjrt import buffers, executables  # noqa: F401 (handlers)

            if key not in handlers.registered:
                lack = f"The iree backend lacks PJRT_{handlers.NAMES[slot]}."
                return _error(abi.ErrorCode.UNIMPLEMENTED, lack)
        handler, read = handlers.registered[key]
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
