"""Trains a Flax NNX classifier inside a module, and keeps what it learned in a state file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository).
"""

import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits

import iree.jax as ij

images, labels = load_digits(return_X_y=True)
images, labels = np.float32(images / 16), np.int32(labels)

rngs = nnx.Rngs(0)
network = nnx.Sequential(nnx.Linear(64, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 10, rngs=rngs))
graph, first_params = nnx.split(network)
optimizer = optax.adam(1e-2)


class Digits(ij.Program):
    params = first_params
    opt_state = optimizer.init(first_params)

    def update(self, x=ij.like(images[:100]), y=ij.like(labels[:100])):
        def loss_of(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(x), y).mean()

        loss, grads = nnx.value_and_grad(loss_of)(nnx.merge(graph, self.params))
        updates, self.opt_state = optimizer.update(grads, self.opt_state)
        self.params = optax.apply_updates(self.params, updates)
        return loss

    def predict(self, x=ij.like(images, shape="b, _")):
        return nnx.merge(graph, self.params)(x).argmax(-1)


if __name__ == "__main__":
    ij.export(Digits).save("digits.vmfb")

    # From here on, neither JAX nor Flax is used.
    trainer = ij.load("digits.vmfb")
    for batch in np.random.default_rng(0).integers(1500, size=(300, 100)):
        trainer.update(images[batch], labels[batch])
    ij.save_state(trainer, "digits.safetensors")

    trained = ij.load("digits.vmfb")
    ij.load_state(trained, "digits.safetensors")
    accuracy = np.mean(trained.predict(images[1500:]) == labels[1500:])
    print(f"Accuracy on unseen digits: {accuracy:.0%}")
    assert accuracy > 0.88
