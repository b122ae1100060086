"""The option `sizes`: a function for each listed assignment of a procedure's symbolic sizes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from iree.jax.errors import OptionError, SignatureError
from iree.jax.format import sizes, trees
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.manifest import Signature, Variant
from iree.jax.format.trees import Tree

Listing = Sequence[Mapping[str, int]]

# Stands for a result's size that differs between variants, and has no formula.
_VARYING = "varying"


def is_listing(value: Any) -> bool:
    def is_entry(entry: Any) -> bool:
        return isinstance(entry, Mapping) and all(
            isinstance(name, str) and (type(n) is int or isinstance(n, np.integer)) and n >= 0
            for name, n in entry.items()
        )

    return isinstance(value, list | tuple) and all(map(is_entry, value))


def checked(value: Any) -> Listing:
    if value is not None and not is_listing(value):
        raise OptionError(
            f"sizes is {value!r:.200}, expected a list such as [{{'n': 4}}, {{'n': 33}}], with "
            "whole numbers from 0 up."
        )
    return [{name: operator.index(n) for name, n in entry.items()} for entry in value or ()]


def check_names(listing: Listing, known: set[str]) -> None:
    if unknown := {name for entry in listing for name in entry} - known:
        hint = f"The symbolic sizes are: {', '.join(sorted(known))}."
        hint = hint if known else "Make one symbolic with like(example, shape='n')."
        raise OptionError(f"sizes lists {min(unknown)!r}, which no argument's shape has. {hint}")


def assignments(listing: Listing, names: set[str]) -> list[dict[str, int]]:
    """The distinct entries that concern these names, with the most specific first."""
    cut = {tuple(sorted(item for item in e.items() if item[0] in names)): None for e in listing}
    return [dict(entry) for entry in sorted(cut, key=len, reverse=True) if entry]


def joint_result(name: str, variants: Sequence[Variant]) -> Tree:
    """The type that the results of all variants have."""
    forms = [_form(variant.signature) for variant in variants]
    for variant, form in zip(variants, forms, strict=True):
        if form != forms[0]:
            raise SignatureError(
                f"{name}(): its result has another structure, dtype or rank at {variant} than at "
                f"{variants[0]}. Only sizes may differ."
            )

    def joint_size(*found: sizes.Size) -> sizes.Size:
        if len(set(found)) == 1 or (not variants[-1].sizes and isinstance(found[-1], str)):
            return found[-1]
        names = sorted({name for variant in variants for name in variant.sizes})
        equal = (n for n in names if found == tuple(v.sizes.get(n, n) for v in variants))
        return next(equal, _VARYING)

    joined = (
        ArraySpec(tuple(map(joint_size, *(x.shape for x in xs))), xs[0].dtype, xs[0].key_impl)
        for xs in zip(*(variant.signature.outputs for variant in variants), strict=True)
    )
    return trees.with_leaves(forms[0], joined)


def _form(signature: Signature) -> Tree:
    blank = (ArraySpec((0,) * len(x.shape), x.dtype, x.key_impl) for x in signature.outputs)
    return trees.with_leaves(signature.result, blank)
