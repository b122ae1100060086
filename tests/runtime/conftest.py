import pytest

import iree.jax as ij

from helpers import normal


@pytest.fixture(scope="session")
def versions():
    """Three artifacts from one compile. Called with ones, version `n` gives `n` everywhere."""
    x = normal(64)

    def version(n):
        w, b = x + 1, n - (x + 1)
        return ij.export(lambda x: (x * w + b).round(), x, weights="external")

    return [version(n) for n in range(3)]
