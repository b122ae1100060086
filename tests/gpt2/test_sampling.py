import numpy as np
import pytest

import iree.jax as ij
from iree.jax.models.lm import decoding
from iree.jax.models.lm.sampling import GREEDY, Sampling, choose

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
        ({"top_k": 0, "min_p": 0.6}, [0, 4, 0, 3]),
        ({"temperature": 0.5, "min_p": 0.6}, [0, 1, 0, 0]),
        ({"repetition_penalty": 2}, [0.1, 0.16, 0.2, 0.3]),
        ({"repetition_penalty": 2, "temperature": 0}, [0, 0, 0, 1]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(options, weights):
    rng, expected = np.random.default_rng(0), np.divide(weights, sum(weights))
    drawn = [choose(np.log(CHANCES), [1], Sampling(**options), rng) for _ in range(4000)]
    found = np.bincount(drawn, minlength=4) / 4000
    np.testing.assert_allclose(found, expected, atol=0.025)
    assert list(found > 0) == list(expected > 0)


def test_tokens_that_tie_with_the_last_of_the_top_k_stay():
    rng, logits = np.random.default_rng(0), np.float32([1, 0, 2, 1, 1])
    assert {choose(logits, [], Sampling(top_k=2), rng) for _ in range(200)} == {0, 2, 3, 4}


WARM = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": None}


@pytest.mark.parametrize(
    ("own", "asked", "expected"),
    [
        ({}, None, GREEDY),
        ({}, Sampling(seed=1), Sampling(seed=1)),
        (WARM, None, Sampling(0.6, 50, 0.9)),
        (WARM | {"top_k": 0, "min_p": 0.1}, None, Sampling(0.6, 0, 0.9, min_p=0.1)),
        (WARM, Sampling(top_k=5, seed=1), Sampling(0.6, 5, 0.9, 1)),
        (WARM | {"repetition_penalty": 2}, GREEDY, Sampling(0, repetition_penalty=2)),
        (WARM | {"do_sample": False}, None, GREEDY),
        (WARM | {"do_sample": False}, Sampling(), Sampling(0.6, None, 0.9)),
        ({"temperature": 0}, Sampling(top_k=5), Sampling(top_k=5)),
        ({"typical_p": 0.5, "top_k": -1}, None, GREEDY),
    ],
)
def test_the_checkpoint_decides_what_a_call_leaves_open(own, asked, expected):
    assert decoding.sampling(decoding.of(own), asked) == expected


def test_a_call_cannot_sample_past_a_setting_that_is_not_implemented():
    with pytest.raises(ij.Error, match="samples with typical_p"):
        decoding.sampling(decoding.of({"typical_p": 0.5}), Sampling())


def test_the_checkpoints_length_applies_unless_a_call_gives_one():
    both = {"max_new_tokens": 7, "max_length": 12}
    cases = [({}, None), (both, None), ({"max_length": 12}, None), (both, 30)]
    assert [decoding.new_tokens(own, asked, 50, 10) for own, asked in cases] == [50, 7, 2, 30]
    with pytest.raises(ij.Error, match="max_length is 10"):
        decoding.new_tokens({"max_length": 10}, None, 50, 10)
