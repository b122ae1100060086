"""Fine-tunes GPT-2 inside a module."""

import gc
import itertools
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.format import files
from iree.jax.models.gpt2 import loading, texts
from iree.jax.models.lm import store
from iree.jax.models.lm.folder import GPT2
from iree.jax.models.lm.recipe import Recipe

DEFAULT_STEPS = 30
DEFAULT_LENGTH = 64
DEFAULT_LEARNING_RATE = 1e-4

# Rows are padded to a multiple of this, so that short texts share a compile.
_LENGTH_STEP = 16


def finetune(
    text: str,
    folder: str | os.PathLike[str],
    model: str | os.PathLike[str] = loading.DEFAULT_MODEL,
    *,
    steps: int = DEFAULT_STEPS,
    batch_size: int = 1,
    length: int = DEFAULT_LENGTH,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    seed: int = 0,
    weight_dtype: str = "float32",
    on_step: Callable[[int, float], None] | None = None,
) -> list[float]:
    """Trains a checkpoint on a text with Adafactor, and returns the loss before each step.

    `folder` becomes a checkpoint that is also compiled for `load`. Each step reads `batch_size`
    pieces of `length` tokens, and then calls `on_step` with its number and loss.
    """
    model, folder = os.fspath(model), Path(folder)
    given = {"steps": steps, "batch_size": batch_size, "length": length}
    for name, value in (given | {"learning_rate": learning_rate}).items():
        if not 0 < value < math.inf:
            raise OptionError(f"{name} is {value}, expected a number above 0.")
    if seed < 0:
        raise OptionError(f"seed is {seed}, expected 0 or more.")
    if folder.exists() and Path(model).exists() and folder.samefile(model):
        raise OptionError(f"{folder} holds the model that training starts from. Choose another.")
    recipe = Recipe(os.fspath(folder), weight_dtype, stem=GPT2)
    with needs_extra("gpt2", "Fine-tuning GPT-2"):
        from iree.jax.models.gpt2.checkpoint import Checkpoint
        from iree.jax.models.gpt2.training_program import training_program
        from iree.jax.models.lm import weight_files
        from iree.jax.models.lm.source import Source

    checkpoint = Checkpoint.read(source := Source(model))
    config, tokens = checkpoint.model, checkpoint.training_tokens(text)
    if len(tokens) < 2 or not text:
        raise OptionError("The text is too short to train on.")
    length = min(
        length, config.n_positions, math.ceil((len(tokens) - 1) / _LENGTH_STEP) * _LENGTH_STEP
    )

    # In the folder, so that a place that cannot be written shows before the work is done.
    with (
        files.writing(folder / "gpt2"),
        files.draft_of(folder / "gpt2.vmfb") as draft,
    ):
        module, state = draft.with_name("trainer.vmfb"), draft.with_name("state.safetensors")
        weights = weight_files.read(source, config)
        weights = {name: x.astype(np.float32, copy=False) for name, x in weights.items()}
        trainer = training_program(config, weights, batch_size, length)
        ij.export(trainer, weights="external").save(module)
        source.check_unchanged()
        # A class is freed only by the cycle collector.
        del trainer, weights
        gc.collect()
        batches = itertools.islice(texts.batches(tokens, batch_size, length, seed), steps)
        losses = _train(ij.load(module), batches, learning_rate, on_step, state)
        weights = _trained_weights(state)
    checkpoint.write(folder, weights)
    store.export_recipe(folder, recipe)
    return losses


def _train(
    module: "ij.Module",
    batches: Iterable[tuple[Any, Any]],
    learning_rate: float,
    on_step: Callable[[int, float], None] | None,
    state: Path,
) -> list[float]:
    losses = []
    for step, (rows, lengths) in enumerate(batches, 1):
        losses.append(float(module.finetune(rows, lengths, learning_rate)))
        if not math.isfinite(losses[-1]):
            raise ij.Error(f"The loss is {losses[-1]} at step {step}. Lower the learning rate.")
        if on_step:
            on_step(step, losses[-1])
    ij.save_state(module, state)
    return losses


def _trained_weights(state: Path) -> dict[str, Any]:
    stored = safetensors.numpy.load_file(state)
    return {key[len("params['") : -2]: x for key, x in stored.items() if key.startswith("params[")}
