import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, normal

IMAGE, LABELS = normal(2, 3), np.int32([1, 2])


@pytest.fixture(scope="module")
def step():
    def step(x, scale):
        return (x["image"] * scale).T + x["labels"]

    return ij.export(step, {"image": IMAGE, "labels": LABELS}, 1.0).load()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "hold",
    [
        OnlyDLPack,
        memoryview,
        np.asfortranarray,
        read_only,
        jnp.asarray,
        np.ndarray.tolist,
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: a.astype(f"{a.dtype.kind}8"),
    ],
)
def test_arrays_as_users_hold_them(step, hold):
    result = step({"image": hold(IMAGE), "labels": hold(LABELS)}, scale=2)
    assert_close(result, (2 * IMAGE.T + LABELS).astype(np.float32))


def test_a_later_call_changes_neither_results_nor_state():
    class Keeper(ij.Program):
        kept = IMAGE

        def swap(self, x=ij.like(IMAGE)):
            old, self.kept = self.kept, x
            return old

    same, keeper = ij.export(lambda x: x, IMAGE).load(), ij.export(Keeper).load()
    images = [IMAGE + step for step in range(4)]
    assert_close([same(image) for image in images], images, 0)
    assert_close([keeper.swap(image) for image in images[1:]], images[:-1], 0)


GOOD = {"image": IMAGE, "labels": LABELS}


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (
            ({**GOOD, "image": IMAGE.T}, 1),
            {},
            r"x\['image'\] is float32\[3,2\], expected float32\[2,3\]",
        ),
        (
            ({**GOOD, "labels": [0.5, 1]}, 1),
            {},
            r"x\['labels'\] is float64\[2\], expected int32\[2\]",
        ),
        (({**GOOD, "labels": np.int8([1, 2])}, 1), {}, r"is int8\[2\], expected int32\[2\]"),
        (({**GOOD, "labels": [2**40, 1]}, 1), {}, "does not fit in int32"),
        (({**GOOD, "image": [[1], [2, 3]]}, 1), {}, "cannot be read as an array"),
        (
            ({"image": IMAGE}, 1),
            {},
            r"x is a dict with keys \['image'\], expected a dict with keys",
        ),
        ((IMAGE, 1), {}, "x is a ndarray, expected a dict"),
        ((GOOD, None), {}, r"scale is a NoneType, expected float32\[\]"),
        ((GOOD,), {}, "scale is missing"),
        ((GOOD, 1, 2), {}, r"3 positional arguments, expected \(x, scale\)"),
        ((GOOD, 1), {"scale": 1}, "scale was given twice"),
        ((GOOD, 1), {"bias": 1}, "no argument bias"),
    ],
)
def test_a_call_that_does_not_fit_names_the_argument(step, args, kwargs, message):
    with pytest.raises(ij.SignatureError, match=rf"^main\(\): .*{message}"):
        step(*args, **kwargs)


def test_shapes_that_have_fitted_before_let_no_others_through():
    like = ij.like(np.ones(2, np.float32), shape="2*n")
    module = ij.export(lambda x, y: x + y, like, like).load()
    for size in [*range(2, 200, 2), 2, 2]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(module(x, x), 2 * x)
    for wrong in [(x, np.ones(4, np.float32)), (x[:1], x[:1]), (x, x.astype(np.int32))] * 2:
        with pytest.raises(ij.SignatureError):
            module(*wrong)
