"""Fits a call's arguments to a signature, or says where they differ."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from iree.jax.errors import SignatureError, first_line
from iree.jax.format import sizes
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.manifest import Parameter, Signature
from iree.jax.format.trees import Fixed, Key, Node, Tree, portable_key, unflatten
from iree.jax.runtime import meanings

# JAX takes a 64-bit array for a 32-bit one, unless told to keep 64 bits.
_NARROWED = {
    np.dtype(f"{kind}{2 * size}"): np.dtype(f"{kind}{size}")
    for kind, size in (("f", 4), ("i", 4), ("u", 4), ("c", 8))
}
_SHAPE = operator.attrgetter("shape")
_MOST_REMEMBERED = 2**10


def flattener(
    signature: Signature,
) -> Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Array]]:
    """A faster `flatten_call`, which hands on plain arrays whose shapes have fitted before."""
    if not all(isinstance(p.tree, ArraySpec) and not p.keyword_only for p in signature.parameters):
        return functools.partial(flatten_call, signature)
    dtypes, fitting = [x.dtype for x in signature.inputs], set[object]()
    # The position, shape and dtype of each argument of the last call that has fitted.
    last = [(index, x.shape, x.dtype) for index, x in enumerate(signature.inputs)]

    def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Array]:
        nonlocal last
        if kwargs or len(args) != len(dtypes):
            return flatten_call(signature, args, kwargs)
        for index, shape, dtype in last:
            x = args[index]
            if type(x) is not np.ndarray or x.dtype is not dtype:
                return flatten_call(signature, args, kwargs)
            if x.shape != shape:
                break
        else:
            return args
        if any(type(x) is not np.ndarray or x.dtype is not dtypes[i] for i, x in enumerate(args)):
            return flatten_call(signature, args, kwargs)
        if (shapes := tuple(map(_SHAPE, args))) not in fitting:
            flatten_call(signature, args, kwargs)
            if len(fitting) >= _MOST_REMEMBERED:
                fitting.clear()
            fitting.add(shapes)
        last = list(zip(range(len(args)), shapes, dtypes, strict=True))
        return args

    return flatten


def chooser(signature: Signature) -> Callable[[Sequence[Array]], str]:
    """Gives the name of what `choose_function` gives, and remembers it for the arrays' shapes."""
    chosen: dict[object, str] = {}

    def choose(arrays: Sequence[Array]) -> str:
        if not (name := chosen.get(key := tuple(map(_SHAPE, arrays)))):
            if len(chosen) >= _MOST_REMEMBERED:
                chosen.clear()
            name = chosen[key] = choose_function(signature, arrays).name
        return name

    return choose


def flatten_call(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Array]:
    """The arrays to pass to the procedure's function."""
    arrays: list[Array] = []
    try:
        given = _bind(signature.parameters, args, kwargs)
        for parameter in signature.parameters:
            name = parameter.name
            if parameter.tree is not None:
                _flatten(parameter.tree, given.get(name), f"argument {name}", arrays)
            elif name in given:
                meanings.check_static(parameter, given[name])
        if signature.symbolic_sizes and not signature.variants:
            _check_sizes(signature, arrays)
    except SignatureError as error:
        raise SignatureError(f"{signature.name}(): {error}") from None
    return arrays


def as_keywords(signature: Signature, leaves: Sequence[Any]) -> dict[str, Any]:
    """The keyword arguments of a call, from a value for each input."""
    remaining = iter(leaves)
    return {p.name: unflatten(p.tree, remaining) for p in signature.parameters if p.tree}


def choose_function(signature: Signature, arrays: Sequence[Array]) -> Signature:
    """The function of a procedure that takes what `flatten_call` gave."""
    if not signature.variants:
        return signature
    for function in signature.functions:
        pairs = zip(function.inputs, arrays, strict=True)
        if all(spec.admits(x.shape) for spec, x in pairs) and not _misfit_of(function, arrays):
            return function
    if not signature.variants[-1].sizes:
        _check_sizes(signature.variants[-1].signature, arrays, f"{signature.name}(): ")
    given = dict.fromkeys(index for index, _, _ in signature.symbolic_sizes)
    shapes = ", ".join(
        f"{signature.named_inputs[i][0]} is {ArraySpec.of(arrays[i])}" for i in given
    )
    listing = "; ".join(str(variant) for variant in signature.variants if variant.sizes)
    raise SignatureError(
        f"{signature.name}(): {shapes}, which fits none of the exported sizes: {listing}."
    )


def _check_sizes(signature: Signature, arrays: Sequence[Array], prefix: str = "") -> None:
    if misfit := _misfit_of(signature, arrays):
        index = signature.symbolic_sizes[misfit[0]][0]
        path, spec = signature.named_inputs[index]
        actual = ArraySpec.of(arrays[index])
        raise SignatureError(
            f"{prefix}argument {path} is {actual}, expected {spec}, where {misfit[1]}."
        )


def _misfit_of(signature: Signature, arrays: Sequence[Array]) -> tuple[int, str] | None:
    found = tuple((text, arrays[i].shape[axis]) for i, axis, text in signature.symbolic_sizes)
    return _misfit(found, signature.constraints)


@functools.lru_cache(maxsize=256)
def _misfit(
    found: tuple[tuple[str, int], ...], constraints: tuple[str, ...]
) -> tuple[int, str] | None:
    values = sizes.solve(found)
    for holds, position, text in sizes.conditions(found, constraints, values):
        if not holds:
            return position, text or ", ".join(f"{name} = {n}" for name, n in values.items())
    return None


def _bind(
    parameters: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    positional = [p for p in parameters if not p.keyword_only]
    # Static arguments are given as they are to jax.jit, or left out.
    dynamic = [p for p in positional if p.tree is not None]
    if len(args) <= sum(p.name not in kwargs for p in dynamic):
        positional = dynamic
    if len(args) > len(positional):
        names = ", ".join(p.name for p in positional)
        raise SignatureError(f"got {len(args)} positional arguments, expected ({names}).")
    given = {parameter.name: arg for parameter, arg in zip(positional, args, strict=False)}
    for name, value in kwargs.items():
        if name in given:
            raise SignatureError(f"argument {name} was given twice.")
        if all(name != parameter.name for parameter in parameters):
            raise SignatureError(f"there is no argument {name}.")
        given[name] = value
    for parameter in parameters:
        if isinstance(parameter.tree, Node | ArraySpec) and parameter.name not in given:
            raise SignatureError(f"argument {parameter.name} is missing.")
    return given


def flatten(tree: Tree, value: Any, path: str) -> list[Array]:
    arrays: list[Array] = []
    _flatten(tree, value, path, arrays)
    return arrays


def _flatten(tree: Tree, value: Any, path: str, arrays: list[Array]) -> None:
    if isinstance(tree, ArraySpec):
        arrays.append(to_array(tree, value, path))
        return
    if isinstance(tree, Fixed):
        meanings.check_fixed(tree, value, path)
        return
    children = _children(tree, value, path)
    if children is None or not _has_keys(tree, children):
        expected = "None" if tree.kind == "none" else f"a {tree.kind} {_contents(tree.keys)}"
        contents = f" {_contents(tuple(children))}" if children is not None else ""
        raise SignatureError(f"{path} is a {type(value).__name__}{contents}, expected {expected}.")
    for key, child in zip(tree.keys, tree.children, strict=True):
        _flatten(child, children.get(key), path + tree.step(key), arrays)


def _has_keys(node: Node, children: Mapping[Key, Any]) -> bool:
    """A fixed leaf may be left out."""
    if children.keys() == (keys := set(node.keys)):
        return True
    pairs = zip(node.keys, node.children, strict=True)
    return {key for key, child in pairs if not isinstance(child, Fixed)} <= children.keys() <= keys


def _contents(keys: tuple[Key, ...]) -> str:
    return f"of {len(keys)}" if keys == tuple(range(len(keys))) else f"with keys {list(keys)}"


def _children(node: Node, value: Any, path: str) -> dict[Key, Any] | None:
    """The children of a container by key, or None if `value` is no container."""
    if value is None or node.kind == "none":
        return {} if value is None and node.kind == "none" else None
    # Only JAX can open the containers that were registered with it, and then it is imported.
    jax = None if type(value) in (dict, list, tuple) else sys.modules.get("jax")
    if jax and not jax.tree_util.all_leaves([value]):
        keyed, static = open_container(value)
        meanings.check_container(node, type(value), static, path)
        return {key_of(entry): child for entry, child in keyed}
    if isinstance(value, Mapping):
        return {portable_key(key): child for key, child in value.items()}
    if not isinstance(value, tuple | list):
        return None
    if hasattr(value, "_fields"):
        meanings.check_container(node, type(value), None, path)
    takes_fields = node.kind == "namedtuple" and len(value) == len(node.keys)
    keys = getattr(value, "_fields", node.keys if takes_fields else range(len(value)))
    return dict(zip(keys, value, strict=True))


def open_container(value: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """The children of one of JAX's containers, each after its key, and its static data."""
    # flatten_one_level_with_keys gives every field of a namedtuple the first one's name.
    keyed, form = sys.modules["jax"].tree.flatten_with_path(value, lambda node: node is not value)
    return [(path[0], child) for path, child in keyed], form.node_data()[1]


def key_of(entry: Any) -> Key:
    """The key, attribute name or index in one step of a JAX key path."""
    for field in ("key", "name", "idx"):
        if hasattr(entry, field):
            return portable_key(getattr(entry, field))
    return portable_key(entry)


def to_array(spec: ArraySpec, value: Any, path: str) -> Array:
    """`value` as an array of type `spec`, converted only as JAX would convert it."""
    if type(value) is np.ndarray and value.dtype == spec.dtype and spec.admits(value.shape):
        return value
    try:
        array = _as_numpy(_key_data(spec, value, path), path)
    except SignatureError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        cause = first_line(error)
        raise SignatureError(f"{path} cannot be read as an array: {cause}") from None
    if array.dtype.kind in "OSU":
        raise SignatureError(f"{path} is a {type(value).__name__}, expected {spec}.")
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    is_typed = hasattr(value, "dtype") or hasattr(value, "__dlpack__")
    if is_typed and not getattr(value, "weak_type", False):
        fits = spec.dtype in (dtype, _NARROWED.get(dtype, dtype))
    else:
        fits = _rank(dtype) <= _rank(spec.dtype) or not array.size
    if not fits or not spec.admits(array.shape):
        raise SignatureError(f"{path} is {ArraySpec.of(array)}, expected {spec}.")
    with np.errstate(over="ignore"):
        converted = array.astype(spec.dtype, copy=False)
    if spec.dtype.kind in "iu" and dtype != spec.dtype and np.any(converted != array):
        raise SignatureError(f"{path} holds a value that does not fit in {spec.dtype.name}.")
    return converted


def _as_numpy(value: Any, path: str) -> Array:
    meanings.check_array(value, path)
    # DLPack comes last, since NumPy knows no bfloat16 in it.
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    # A variable in a file may give a masked array.
    meanings.check_array(array := np.asanyarray(value), path)
    return np.asarray(array)


def _key_data(spec: ArraySpec, value: Any, path: str) -> Any:
    jax = sys.modules.get("jax")
    if not (jax and isinstance(value, jax.Array)):
        return value
    if not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    if (impl := str(jax.random.key_impl(value))) != spec.key_impl:
        raise SignatureError(f"{path} is a {impl} key, expected {spec}.")
    return jax.random.key_data(value)


def _rank(dtype: np.dtype[Any]) -> int:
    """Python's numbers take on any dtype of their own rank or above."""
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(dtype.kind, 2)
