"""The contests of the models in `workloads` and `numerics`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax2onnx
import numpy as np
import onnx_peer
import optax
import workloads
from contest import JAX, ONNX, Contest, Rival

import iree.jax as ij


def inference(make: Callable[[], workloads.Inference], tries_onnx: bool = True) -> Contest:
    """Every rival takes and returns NumPy arrays."""
    work = make()
    model = functools.partial(work.apply, work.weights)
    with_arguments, with_constants = jax.jit(work.apply), jax.jit(model)
    peers = {
        JAX: [
            lambda: np.asarray(with_arguments(work.weights, work.x)),
            lambda: np.asarray(with_constants(work.x)),
        ]
    }
    ours = functools.partial(ij.export(model, work.x).load(), work.x)
    if converted := tries_onnx and _converted(model, work.x):
        peers[ONNX] = [converted]
    return Contest(ours, peers)


def _converted(model: Callable[[Any], Any], x: np.ndarray) -> Rival | None:
    try:
        session = onnx_peer.session(jax2onnx.to_onnx(lambda x: model(x), [x.shape]))
    except Exception as error:  # Its plugins raise what they like.
        print(f"jax2onnx cannot convert it: {str(error)[:200]}", file=sys.stderr)
        return None
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def training(target: str = "host") -> Contest:
    """A step of Adam at batch 128. The state stays on the device, and JAX's is donated."""
    work = workloads.initialized(workloads.Mlp(), 128, 784)
    labels = np.random.default_rng(0).integers(0, 10, len(work.x), np.int32)
    optimizer = optax.adam(1e-5)

    def loss(weights: Any, x: Any, y: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(work.apply(weights, x), y).mean()

    def train(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        value, grads = jax.value_and_grad(loss)(state[0], x, y)
        updates, moments = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    class Trainer(ij.Program):
        state = work.weights, optimizer.init(work.weights)

        def step(self, x: Any = ij.like(work.x), y: Any = ij.like(labels)) -> Any:
            self.state, value = train(self.state, x, y)
            return value

    module, jitted = ij.export(Trainer, target=target).load(), jax.jit(train, donate_argnums=0)
    state = work.weights, optimizer.init(work.weights)

    def peer() -> Any:
        nonlocal state
        state, value = jax.block_until_ready(jitted(state, work.x, labels))
        return np.asarray(value)

    ours = functools.partial(module.step, work.x, labels)
    # The loss that is compared then depends on the updates.
    for _ in range(3):
        ours(), peer()
    return Contest(ours, {JAX: [peer]})
