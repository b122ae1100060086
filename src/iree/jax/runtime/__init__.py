"""Loads a compiled module and calls it. Needs neither JAX nor the compiler."""
