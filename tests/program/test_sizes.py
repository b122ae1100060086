"""`sizes=` compiles a variant for each listed value of the symbolic sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from c_programs import results_of, run_main
from helpers import assert_close, normal

W = normal(4, 3)
ROWS, LISTED = ij.like(normal(2), shape="n"), [{"n": 3}, {"n": 6}]


def wrapped(x):
    """JAX cannot trace it with a symbolic size."""
    return jnp.pad(2 * x, 4, "wrap")


def test_the_error_for_what_jax_cannot_trace_says_to_list_sizes():
    with pytest.raises(ij.CompileError, match=r"(?s)test_sizes\.py.*sizes=\[\{'n': 8\}"):
        ij.export(wrapped, ROWS)


def test_a_call_takes_the_variant_that_fits(tmp_path):
    ij.export(wrapped, ROWS, sizes=LISTED).save(path := tmp_path / "m.vmfb")
    module, main = ij.load(path), ij.inspect(path).procedures["main"]
    for n in (3, 6):
        assert_close(module(normal(n)), wrapped(normal(n)))
    with pytest.raises(ij.SignatureError, match=r"x is float32\[4\], .* sizes: n=3; n=6"):
        module(normal(4))
    assert list(main.sizes) == LISTED
    assert ij.profile(path, "main", {"x": normal(6)})


def test_other_sizes_take_the_symbolic_variant_and_share_its_weights(tmp_path):
    def layer(x):
        return jnp.tanh(x @ W.T).sum(0), x + 1

    x = ij.like(normal(1, 1, 3), shape="b, s, 3")
    ij.export(layer, x, sizes=[{"b": 0}, {"b": 2, "s": 5}]).save(path := tmp_path / "m.vmfb")
    for shape in [(0, 1, 3), (0, 7, 3), (2, 5, 3), (2, 4, 3), (1, 1, 3)]:
        assert_close(ij.load(path)(normal(*shape)), layer(normal(*shape)))
    with pytest.raises(ij.SignatureError, match="argument x is float32"):
        ij.load(path)(normal(1, 0, 3))
    assert len(ij.inspect(path).weights) == 1


class Total(ij.Program):
    total = np.float32(0)

    def add(self, x=ROWS):
        self.total += wrapped(x).sum()
        return self.total


def test_the_variants_share_a_state():
    calls = [("add", normal(n)) for n in (3, 6, 3)]
    assert ij.verify(Total, *calls, sizes=LISTED).ok
    assert ij.verify(Total, sizes=LISTED).ok


def test_from_c(tmp_path):
    library = ij.export_c(wrapped, ROWS, sizes=LISTED, path=tmp_path / "m")
    calls = [("main", [n], [normal(n)], wrapped(normal(n))) for n in (6, 3)]
    assert_close(results_of(library, calls), [expected for *_, expected in calls])
    body = """
        m_t *m = m_create(NULL);
        float x[4] = {0}, out[12];
        assert(m_main(m, 4, x, out) == M_ERROR_ARGUMENT);
        puts(m_last_error(m)->message);
        m_destroy(m);
    """
    assert "n=3; n=6" in run_main(body, library)


def test_a_parameter_of_that_name_keeps_its_keyword():
    module = ij.export(lambda x, sizes: x * sizes[0]["n"], W, sizes=[{"n": 3}]).load()
    assert_close(module(W, [{"n": 2}]), 2 * W)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"n": 3}, "expected a list"),
        ([{"n": -1}], "expected a list"),
        ([{"n": 2.0}], "expected a list"),
        ([{"m": 3}], "lists 'm', which no argument's shape has. The symbolic sizes are: n"),
        ([{"n": 9}], "against the constraint 8 >= n"),
    ],
)
def test_a_listing_that_is_wrong(sizes, message):
    with pytest.raises(ij.Error, match=message):
        ij.export(jax.lax.neg, ij.like(normal(2), "n", constraints=["n <= 8"]), sizes=sizes)
