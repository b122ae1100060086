"""A Kalman filter that tracks a point in a plane. Its estimate is the module's state."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve

import iree.jax as ij

DT, NOISE = 0.1, 0.5
# The state is a position and a velocity, and the position is measured.
MOTION = np.float32(np.eye(4) + DT * np.eye(4, k=2))
SENSOR = np.eye(2, 4, dtype=np.float32)


class Kalman(ij.Program):
    mean = jnp.zeros(4)
    covariance = 100 * jnp.eye(4)

    def step(self, measured=ij.like(jnp.zeros(2))):
        mean = MOTION @ self.mean
        covariance = MOTION @ self.covariance @ MOTION.T + 1e-4 * jnp.eye(4)
        spread = SENSOR @ covariance @ SENSOR.T + NOISE**2 * jnp.eye(2)
        gain = solve(spread, SENSOR @ covariance, assume_a="pos").T
        self.mean = mean + gain @ (measured - SENSOR @ mean)
        self.covariance = covariance - gain @ spread @ gain.T
        return self.mean


if __name__ == "__main__":
    ij.export(Kalman).save("kalman.vmfb")
    tracker, rng = ij.load("kalman.vmfb", "local-sync"), np.random.default_rng(0)
    velocity = np.array([2.0, -1.0])
    for tick in range(200):
        estimate = tracker.step(velocity * tick * DT + rng.normal(0, NOISE, 2))
    print(f"The velocity is {velocity}, and its estimate {estimate[2:]}.")
    np.testing.assert_allclose(estimate[2:], velocity, atol=0.1)
