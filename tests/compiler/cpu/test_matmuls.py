"""Random products and convolutions. Their numbers are small and whole, so the sums are exact."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, kernels_of, normal, sliced, slow

# Between them they have every shape of tile.
TARGETS = ["host", "x86_64-linux", ij.Target("x86_64-linux", cpu="x86-64-v3")]


def whole(rng, *shape):
    return np.round(2 * normal(*shape, seed=rng.getrandbits(32)))


def operand(rng, shape):
    """An array, and a function that views it in this shape. It is a weight or an argument."""
    axis = rng.randrange(len(shape))
    longer = [3 * size if a == axis else size for a, size in enumerate(shape)]
    length = shape[axis]
    array, view = rng.choice(
        [
            (shape, lambda x, _: x),
            (shape, lambda x, _: jnp.flip(x, axis)),
            (shape[::-1], lambda x, _: x.T),
            ([np.prod(shape)], lambda x, _: x.reshape(shape)),
            (longer, lambda x, _: lax.slice_in_dim(x, 1, 1 + length, 1, axis)),
            (longer, lambda x, _: lax.slice_in_dim(x, 2, None, 3, axis)),
            ([3, *shape], lambda x, i: lax.dynamic_index_in_dim(x, i, keepdims=False)),
        ]
    )
    array = whole(rng, *array)
    if rng.random() < 0.4:
        return None, lambda _, i: view(jnp.asarray(array), i)
    return array, view


def finish(rng):
    return rng.choice(
        [
            lambda y: y,
            lambda y: y.T,
            lambda y: jnp.maximum(y + jnp.arange(y.shape[-1]), 0),
            lambda y: jnp.where(y > 0, y * y, -y).reshape(-1) + jnp.arange(y.size) % 7,
            lambda y: (y, y + 1),
        ]
    )


def einsum(rng):
    few, many = [1, 2, 3, 5], [1, 4, 7, 16, 19, 33, 70]
    sizes = {name: rng.choice(few) for name in "bMNK"} | {name: rng.choice(many) for name in "mnk"}
    unused = {name for name in "bmMNK" if rng.random() < 0.5}
    left, right, result = (
        "".join(name for name in rng.sample(names, len(names)) if name not in unused)
        for names in ("bmMkK", "bnNkK", "bmMnN")
    )
    shapes = [[sizes[name] for name in side] for side in (left, right)]
    return shapes, lambda a, b: jnp.einsum(f"{left},{right}->{result}", a, b)


def convolution(rng):
    spatial, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2])
    inputs, outputs = rng.choice([1, 3, 8]), rng.choice([2, 4, 17, 40])

    def each(*options):
        return [rng.choice(options) for _ in range(spatial)]

    settings = each(1, 2), each((0, 0), (1, 2), (-1, 1)), each(1, 1, 2), each(1, 2)
    shapes = [2, groups * inputs, *each(6, 7)], [groups * outputs, inputs, *each(1, 2, 3)]
    return shapes, lambda x, k: lax.conv_general_dilated(x, k, *settings, None, groups)


def random_product(rng):
    shapes, multiply = rng.choice([einsum, einsum, convolution])(rng)
    (arrays, views), after = zip(*(operand(rng, s) for s in shapes), strict=True), finish(rng)
    return arrays, lambda a, b, i: after(multiply(views[0](a, i), views[1](b, i)))


@pytest.mark.parametrize("seed", [0, *slow(1, 2), *sliced(range(3, 60), 100)[1:]])
def test_random_products(seed, as_if_large):
    rng = random.Random(seed)
    arrays, functions = zip(*(random_product(rng) for _ in range(12)), strict=True)

    def products(arrays, i):
        return [function(*pair, i) for function, pair in zip(functions, arrays, strict=True)]

    artifact = ij.export(products, arrays, 0, target=TARGETS[seed % len(TARGETS)])
    assert "matmul" in kernels_of(artifact)
    module, expected = artifact.load(), jax.jit(products)
    for index in (1, 7):
        assert_close(module(arrays, index), expected(arrays, index), 0)


def test_products_of_many_workgroups_and_their_gradients():
    rng = random.Random(0)
    x, w, weight = whole(rng, 150, 1024), whole(rng, 1024, 300), whole(rng, 300, 1000)

    def model(x, w):
        y, back = jax.vjp(jnp.matmul, x, w)
        return jnp.sign(y) @ weight + 1, back(jnp.sign(y))

    assert_close(ij.export(model, x, w).load()(x, w), model(x, w), 0)


def test_an_infinity_reaches_only_its_own_row_and_column():
    x, w = normal(9, 20), normal(20, 37)
    x[8, 3], w[5, 36] = np.inf, np.nan
    assert_close(ij.export(lambda x: x @ w, x).load()(x), jnp.matmul(x, w))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_number_of_rows_in_the_last_tile(dtype):
    weight = normal(40, 117, dtype=dtype)

    def function(x):
        return jnp.dot(x, weight, preferred_element_type="float32")

    x = normal(141, 40, seed=1, dtype=dtype)
    module = ij.export(function, ij.like(x, shape="n, _")).load()
    for rows in [*range(1, 14), 133, 141]:
        assert_close(module(x[:rows]), function(x[:rows]))
    assert_close(ij.export(function, x[:128]).load()(x[:128]), function(x[:128]))


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [((70, 333), (333, 1100), "float32"), ((3, 17, 401), (3, 401, 400), "bfloat16")],
)
def test_a_large_argument_meets_few_rows_without_a_packed_copy(left, right, dtype):
    def function(x, weight):
        return jnp.tanh(jnp.matmul(x, weight, preferred_element_type="float32") / 20)

    given = normal(*left, dtype=dtype), normal(*right, seed=1, dtype=dtype)
    artifact = ij.export(function, *given)
    assert kernels_of(artifact).count("map") == (dtype != "float32")
    assert_close(artifact.load()(*given), function(*given))


def test_long_sums_in_parts_take_each_term_once():
    rng = random.Random(1)
    x, y, images = whole(rng, 2, 4099, 9), whole(rng, 4099, 2, 33), whole(rng, 3, 43, 53, 5)

    def products(x, y, images):
        def convolve(kernel):
            numbers = "NHWC", "HWIO", "NHWC"
            return lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, numbers)

        gradient = jax.vjp(convolve, jnp.zeros((3, 2, 5, 5)))[1](images)
        return jnp.einsum("bkm,kbn->bmn", x, y), gradient

    assert_close(ij.export(products, x, y, images).load()(x, y, images), products(x, y, images), 0)


def test_a_network_with_channels_first_transposes_only_at_its_ends(as_if_large):
    rng = random.Random(2)
    x, bias, first, second = (whole(rng, *s) for s in ((2, 8, 5, 6), (8,), *[(8, 8, 1, 1)] * 2))

    def network(x):
        y = jax.nn.relu(lax.conv(x, first, (1, 1), "SAME") + bias[:, None, None])
        return jnp.concatenate([lax.conv(y, second, (1, 1), "SAME") + y, -y], 1)

    artifact = ij.export(network, x)
    assert kernels_of(artifact)[:2] == ["matmul", "matmul"]
    assert_close(artifact.load()(x), network(x), 0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_weight_that_a_gradient_reads_both_ways_is_stored_once(dtype, tmp_path):
    rng = random.Random(3)
    stack, kernel = (jnp.asarray(whole(rng, *s), dtype) for s in ((2, 158, 158), (158, 158, 2)))

    def model(x):
        y = lax.scan(lambda x, w: (jnp.clip(x @ w, -1, 1), None), x, stack)[0]
        return lax.conv(y.T[None], kernel, (1,), "SAME")

    def both_ways(x):
        y, back = jax.vjp(model, x)
        return y, back(jnp.sign(y))

    x = jnp.asarray(whole(rng, 6, 158), dtype)
    ij.export(both_ways, x, weights="external").save(tmp_path / "m.vmfb")
    assert (tmp_path / "m.irpa").stat().st_size < 1.4 * (stack.nbytes + kernel.nbytes)
    assert_close(ij.load(tmp_path / "m.vmfb")(x), jax.jit(both_ways)(x), 0)
