"""The parts of the interface of iree-org/iree-jax that are not Program."""
