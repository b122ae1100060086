"""The errors that iree-jax raises."""

import contextlib
from collections.abc import Iterator


class Error(Exception):
    """Any failure of iree-jax."""


class CompileError(Error):
    """The program cannot be compiled."""


class SignatureError(Error, TypeError):
    """A call, a store or a declaration does not fit."""


class ArtifactError(Error):
    """A file cannot be read, written or run."""


class ChecksumError(ArtifactError):
    """A file's bytes are not those that were written."""


class CheckError(Error):
    """A check in the program, such as `equinox.error_if`, failed. The state is as it was."""


class OptionError(Error, ValueError):
    """An option has a value that is not allowed."""


class UnknownGlobalError(Error, AttributeError):
    """An attribute that is not a global was assigned on a Program."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name or 'a package'}, which is not installed. "
            f"In a clone of iree-jax, run: pip install '.[{extra}]'"
        ) from None


def first_line(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), type(error).__name__)
