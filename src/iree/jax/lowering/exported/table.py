"""Tables of the operations that a saved module may hold."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class UnknownForm(Exception):
    """An operation is not as JAX writes it. The message completes "... with"."""


class Table(dict[str, Callable[..., Any]]):
    """What to compute for an operation or a custom call, by its name.

    Each function takes the operands, and as keyword-only parameters all the attributes that it
    knows. It may also ask for `result`, the last result's shape and dtype, and for `regions`,
    which include the functions that it calls. It returns None for a result that it cannot give.
    """

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, function))
            return function

        return register


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UnknownForm(otherwise)
