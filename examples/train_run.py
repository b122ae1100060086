"""Trains the module that train_export.py wrote. Needs neither JAX nor the compiler."""

import numpy as np

import iree.jax as ij

trainer = ij.load("trainer.vmfb")
data = np.load("training.npz")
losses = [trainer.step(x, y)["loss"] for x, y in zip(data["xs"], data["ys"], strict=True)]

np.testing.assert_allclose(losses, data["losses"], rtol=1e-4)
difference = np.abs(losses - data["losses"]).max()
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps.")
print(f"JAX's losses differ by at most {difference:.0e}.")
