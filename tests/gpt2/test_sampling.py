import numpy as np
import pytest

from iree.jax.models.lm.sampling import Sampling, choose

CHANCES = np.float32([0.1, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-310}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(options, weights):
    rng, expected = np.random.default_rng(0), np.divide(weights, sum(weights))
    drawn = [choose(np.log(CHANCES), Sampling(**options), rng) for _ in range(4000)]
    found = np.bincount(drawn, minlength=4) / 4000
    np.testing.assert_allclose(found, expected, atol=0.025)
    assert list(found > 0) == list(expected > 0)
