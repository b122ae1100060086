"""Made-up arguments that fit a signature, for checking and timing a program without data."""

import itertools
import random
from collections.abc import Iterator, Mapping

import numpy as np

from iree.jax.errors import SignatureError
from iree.jax.format import sizes
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.manifest import Signature, Variant

_ATTEMPTS = 20_000


def sample(signature: Signature, given: Mapping[str, int] = {}, seed: int = 0) -> list[Array]:
    """Floats are normal, and integers 0 or 1. Sizes that are not given are small if they can be."""
    if signature.variants:
        variant = _choose_variant(signature, given)
        rest = {name: size for name, size in given.items() if name not in variant.sizes}
        return sample(variant.signature, rest, seed)
    values, rng = choose_sizes(signature, given, seed), np.random.default_rng(seed)
    return [_draw(spec, spec.at(values).shape, rng) for spec in signature.inputs]


def _draw(spec: ArraySpec, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if spec.dtype.kind in "biu":
        return rng.integers(0, 2, shape).astype(spec.dtype)
    real = rng.standard_normal(shape)
    return np.asarray(
        real + 1j * rng.standard_normal(shape) if spec.dtype.kind == "c" else real, spec.dtype
    )


def _choose_variant(signature: Signature, given: Mapping[str, int]) -> Variant:
    """One that agrees with the given sizes, and fixes as few others as possible."""
    agreeing = [v for v in signature.variants if v.sizes | dict(given) == {**given, **v.sizes}]
    if not agreeing:
        listing = "; ".join(map(str, signature.variants))
        raise SignatureError(f"{signature.name}() was exported only for {listing}.")
    return min(agreeing, key=lambda variant: len(variant.sizes.keys() - given.keys()))


def choose_sizes(signature: Signature, given: Mapping[str, int], seed: int = 0) -> dict[str, int]:
    texts = [text for _, _, text in signature.symbolic_sizes]
    names = sorted(sizes.variables(*map(sizes.parse, texts)))
    if unknown := given.keys() - set(names):
        raise SignatureError(f"{signature.name}() has no size {min(unknown)}.")
    for drawn in itertools.islice(_guesses(len(names), seed), _ATTEMPTS):
        values = dict(zip(names, drawn, strict=True)) | dict(given)
        found = [(text, sizes.evaluate(sizes.parse(text), values)) for text in texts]
        fits = all(holds for holds, _, _ in sizes.conditions(found, signature.constraints, values))
        if fits and all(size >= 0 for _, size in found):
            return values
    demands = ", ".join([*signature.constraints, *(f"{n} == {size}" for n, size in given.items())])
    raise SignatureError(f"{signature.name}(): found no sizes of 1 or more with {demands}.")


def _guesses(count: int, seed: int) -> Iterator[list[int]]:
    rng = random.Random(seed)
    for attempt in itertools.count():
        yield [rng.randint(1 + (attempt == 0), 8 + attempt // 4) for _ in range(count)]
