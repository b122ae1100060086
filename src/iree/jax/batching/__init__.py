"""Runs a module over a Ray dataset. It needs neither JAX nor the compiler."""
