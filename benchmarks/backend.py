"""The JAX backend, beside JAX's own CPU backend."""

import os
import subprocess
import sys

import jax
import numpy as np
from contest import Contest, Table, new_folder

_PEER = "the CPU backend"
_NOTEBOOK = """
import jax, jax.numpy as jnp, optax
x = jax.random.uniform(jax.random.key(0), (200, 6))
y = jnp.sin(3 * x[:, 0]) + x[:, 1:].prod(1)
x = jnp.clip((x - jnp.median(x, 0)) / x.std(0), -2, 2)
weights = [0.3 * jax.random.normal(jax.random.key(1), shape) for shape in ((6, 24), (24,))]
loss = lambda w: optax.huber_loss(jax.nn.gelu(x @ w[0]) @ w[1], y).mean()
optimizer = optax.adamw(0.02)
state = optimizer.init(weights)
for _ in range(10):
    updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
    weights = optax.apply_updates(weights, updates)
print(loss(weights))
"""

TABLE = Table()


@TABLE.row("`x * 2 + 1` on 8 floats that are on the device")
def _tiny_call() -> Contest:
    tiny = jax.jit(lambda x: x * 2 + 1)
    ours, theirs = (jax.device_put(np.ones(8, "f4"), jax.devices(x)[0]) for x in ("iree", "cpu"))
    peers = {_PEER: [lambda: tiny(theirs).block_until_ready()]}
    return Contest(lambda: tiny(ours).block_until_ready(), peers)


def _notebook(has_cache: bool) -> Contest:
    def run(platform: str, cache: object = new_folder()) -> float:
        folder = str(cache if has_cache else new_folder())
        variables = os.environ | {"JAX_PLATFORMS": platform, "IREE_JAX_CACHE_DIR": folder}
        return float(subprocess.check_output([sys.executable, "-c", _NOTEBOOK], env=variables))

    return Contest(lambda: run("iree"), {_PEER: [lambda: run("cpu")]}, 1e-3, rounds=2)


TABLE.add("A notebook without `jax.jit`, first run", _notebook, False)
TABLE.add("The same, second run", _notebook, True)
