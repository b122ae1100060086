"""Between JAX's values and pytrees, and the plain arrays and trees that a module knows."""

from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.export import is_symbolic_dim

from iree.jax.errors import SignatureError
from iree.jax.format import fingerprints, identities
from iree.jax.format.arrays import DTYPES, Array, ArraySpec
from iree.jax.format.sizes import Size
from iree.jax.format.trees import DEEPEST, NONE, Fixed, Kind, Node, Tree
from iree.jax.lowering.primitives.registry import is_key
from iree.jax.program import fixed
from iree.jax.runtime import meanings
from iree.jax.runtime.arguments import key_of, open_container

ABSTRACT = (ShapedArray, jax.ShapeDtypeStruct)
NUMBERS = (bool, int, float, complex)


def is_array(value: Any) -> bool:
    """Whether `value` is an array or the type of one. Python's numbers are not."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUMm"
    return isinstance(value, (jax.Array, *ABSTRACT))


def is_other(value: Any) -> bool:
    """Whether a leaf is neither a number nor an array of any library, and so can only be fixed."""
    is_data = hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__")
    return not (is_data or is_symbolic_dim(value) or isinstance(value, (*NUMBERS, *ABSTRACT)))


def holding_others(tree: Any) -> Any:
    return fixed.holding(tree, filter(is_other, jax.tree.leaves(tree)))


def holding_returned(result: Any, given: list[Any]) -> Any:
    """Holds the fixed leaves of the arguments that come back in the result, as in a new model."""
    if not given:
        return result
    return fixed.holding_numbers(fixed.holding(result, filter(is_other, given)), among=given)


def aval_of(value: Any, path: str) -> ShapedArray:
    """The type that JAX gives a leaf, less its placement on devices."""
    if is_symbolic_dim(value):
        value = 0
    if isinstance(value, NUMBERS) and not is_array(value):
        value = jax.typeof(value)
    if not is_array(value):
        raise SignatureError(f"{path} is a {type(value).__name__}, expected an array or a number.")
    if isinstance(value, np.ndarray):
        meanings.check_array(value, path)
    dtype = value.dtype
    if not is_key(value):
        dtype = jax.dtypes.canonicalize_dtype(dtype if dtype.isnative else dtype.newbyteorder())
    return ShapedArray(value.shape, dtype, weak_type=getattr(value, "weak_type", False))


def spec_of(value: Any, path: str) -> ArraySpec:
    """How a leaf is held in a module."""
    aval = aval_of(value, path)
    if is_key(aval):
        impls = []

        def unwrap(key: jax.Array) -> jax.Array:
            impls.append(str(jax.random.key_impl(key)))
            return jax.random.key_data(key)

        data = jax.eval_shape(unwrap, aval)
        return ArraySpec(_sizes(data.shape), data.dtype, impls[0])
    if aval.dtype.name not in DTYPES:
        raise SignatureError(f"{path} is {aval.dtype.name}, which a module cannot hold.")
    return ArraySpec(_sizes(aval.shape), aval.dtype)


def _sizes(shape: Any) -> tuple[Size, ...]:
    return tuple(str(size) if is_symbolic_dim(size) else int(size) for size in shape)


def describe(tree: Any, path: str, identifies: bool = False, depth: int = 0) -> Tree:
    """The form of a pytree, for the manifest, and if it `identifies`, what else a call checks."""
    if depth == DEEPEST and (tree is None or not jax.tree_util.all_leaves([tree])):
        raise SignatureError(f"{path[:80]}... is nested more than {DEEPEST} containers deep.")
    if tree is None:
        return NONE
    if isinstance(tree, fixed.Held):
        return Fixed(
            fingerprints.of(tree.value), identities.to_record(tree.value) if identifies else None
        )
    if jax.tree_util.all_leaves([tree]):
        return spec_of(tree, path)
    keyed, static = open_container(tree)
    entries = [entry for entry, _ in keyed]
    keys = tuple(map(key_of, entries))
    kind: Kind
    if isinstance(tree, tuple) and getattr(tree, "_fields", None) == keys:
        kind = "namedtuple"
    elif isinstance(tree, dict) or any(isinstance(e, jax.tree_util.DictKey) for e in entries):
        kind = "dict"
    elif keys == tuple(range(len(keys))):
        kind = "list" if isinstance(tree, list) else "tuple"
    else:
        kind = "record"
    if len(set(keys)) < len(keys):
        raise SignatureError(f"{path} has keys that read alike as text: {keys}.")
    children = tuple(describe(x, f"{path}{entry}", identifies, depth + 1) for entry, x in keyed)
    identity = None
    if identifies and type(tree) not in (dict, list, tuple):
        identity = identities.to_record((type(tree), static))
    name = type(tree).__name__ if identity or kind == "namedtuple" else None
    return Node(kind, keys, children, name, identity)


def unwrap_key(value: Any) -> Any:
    return jax.random.key_data(value) if is_key(value) else value


def wrap_key(value: Any, spec: ArraySpec) -> Any:
    return jax.random.wrap_key_data(value, impl=spec.key_impl) if spec.key_impl else value


def data_of(value: Any, spec: ArraySpec) -> Array:
    """The data of a concrete leaf, which may share its memory."""
    return np.asarray(unwrap_key(value), spec.dtype, order="C")
