"""The JAX backend "iree". JAX finds it through `plugin`."""
