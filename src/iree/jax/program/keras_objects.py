"""What exporting knows of Keras. It never imports Keras, and so costs other programs nothing."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax


def is_in_use() -> bool:
    return "keras" in sys.modules


def is_variable(value: Any) -> bool:
    return is_in_use() and issubclass(type(value), sys.modules["keras"].Variable)


def is_owner(value: Any) -> bool:
    """Whether it is a layer, a model or the like, which has variables."""
    if (keras := sys.modules.get("keras")) is None:
        return False
    kinds = keras.Layer, keras.Metric, keras.Optimizer, keras.random.SeedGenerator
    return issubclass(type(value), kinds)


def variables(owner: Any) -> list[tuple[str, Any]]:
    """Each of its `variables` with a path, then its RNNs' states and a compiled optimiser's."""
    keras = sys.modules["keras"]
    if isinstance(owner, keras.random.SeedGenerator):
        return [(".state", owner.state)]
    found = [(f".variables[{index}]", x) for index, x in enumerate(owner.variables)]
    layers = owner._flatten_layers() if isinstance(owner, keras.Layer) else ()
    states = (x.states for x in layers if isinstance(x, keras.layers.RNN) and x.states)
    flat = (state for nest in states for state in keras.tree.flatten(nest))
    found += ((f".states[{index}]", x) for index, x in enumerate(flat))
    if is_owner(optimizer := getattr(owner, "optimizer", None)):
        found += ((f".optimizer{path}", x) for path, x in variables(optimizer))
    return found


def held(variable: Any) -> Any:
    """The very object that a variable holds, or None before it has a value."""
    return vars(variable).get("_value")


def is_seed(variable: Any) -> bool:
    return bool(variable.name == "seed_generator_state")


@contextlib.contextmanager
def redirected(pairs: Sequence[tuple[Any, jax.Ref]]) -> Iterator[None]:
    """Has each variable keep its value in a ref, so assignments work in branches and loops too.

    Keras's `StatelessScope` would not do: one that the program opens hides the one around it.
    """
    refs = {id(variable): ref for variable, ref in pairs}
    members = {
        "_value": property(
            lambda variable: refs[id(variable)][...],
            lambda variable, value: refs[id(variable)].__setitem__(..., value),
        )
    }
    originals = [(variable, type(variable)) for variable, _ in pairs]
    subclasses = {x: type(x.__name__, (x,), members) for x in {kind for _, kind in originals}}
    try:
        for variable, kind in originals:
            variable.__class__ = subclasses[kind]
        yield
    finally:
        for variable, kind in originals:
            variable.__class__ = kind
        if pairs:
            # A jitted function that was traced meanwhile would keep the refs.
            jax.clear_caches()
