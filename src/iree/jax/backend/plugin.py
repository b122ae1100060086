"""Registers the backend. Every program that uses JAX runs this, so it does little."""

import functools
import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import jax

from iree.jax.backend import dlpack, options
from iree.jax.errors import MissingExtraError
from iree.jax.lowering import internals


def initialize() -> None:
    """What JAX calls, through the `jax_plugins` entry point."""
    internals.register_backend(_function_table, _rules)
    # JAX puts the arguments of callbacks on a CPU device, and DLPack goes through one.
    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if internals.PLATFORM in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))


@functools.cache
def _function_table() -> object:
    """JAX shows an error from here only to those who ask for the backend."""
    # It refuses a Python that the extension cannot be built for.
    importlib.import_module("iree.jax.runtime.binding")
    options.current()
    if not importlib.util.find_spec("iree.compiler"):
        raise MissingExtraError(
            "it needs IREE's compiler. In a clone of iree-jax, run: pip install '.[export]'"
        )
    if not importlib.util.find_spec("iree.jax.backend.pjrt._native"):
        raise MissingExtraError(
            "iree-jax was built without a C compiler or Python's headers. Install them (on Debian: "
            "apt install gcc python3-dev), and in a clone of iree-jax, run: "
            "pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    from iree.jax.backend.pjrt import client, table  # noqa: F401 (handlers)

    dlpack.allow_export()
    internals.allow_persistent_cache()
    return table.capsule()


def _rules() -> Mapping[Any, internals.Rule]:
    from iree.jax.backend import rules

    return rules.all_rules()
