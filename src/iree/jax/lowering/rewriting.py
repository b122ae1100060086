"""Replaces equations of a jaxpr, at any depth."""

from collections.abc import Callable, Iterable
from typing import Any

from jax.extend import core


def rewrite(closed: Any, replace: Callable[[Any], Any]) -> Any:
    """Applies `replace` to each equation, from the inside out. Unchanged parts are not copied."""
    done: dict[int, Any] = {}

    def of_item(item: Any) -> Any:
        if type(item) is tuple:
            parts = tuple(map(of_item, item))
            return item if _identical(parts, item) else parts
        if isinstance(item, core.ClosedJaxpr | core.Jaxpr):
            if id(item) not in done:
                done[id(item)] = of_jaxpr(item)
            return done[id(item)]
        return item

    def of_jaxpr(item: Any) -> Any:
        # In newer releases of JAX the two classes are one.
        if (jaxpr := getattr(item, "jaxpr", item)) is not item:
            return item if (new := of_item(jaxpr)) is jaxpr else item.replace(jaxpr=new)
        equations = [replace(of_equation(equation)) for equation in item.eqns]
        return item if _identical(equations, item.eqns) else item.replace(eqns=equations)

    def of_equation(equation: Any) -> Any:
        params = {name: of_item(value) for name, value in equation.params.items()}
        is_same = _identical(params.values(), equation.params.values())
        return equation if is_same else equation.replace(params=params)

    return of_item(closed)


def _identical(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
