"""Trains the classifier of ../digits.py, and builds a web page that reads the digits you draw.

pip install ziglang scikit-learn flax optax
python examples/web/build.py out
python -m http.server --directory out
"""

import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import iree.jax as ij

here, folder = Path(__file__).parent, Path(sys.argv[1])
digits = runpy.run_path(str(here.parent / "digits.py"))
images, labels, trainer = digits["images"], digits["labels"], digits["Digits"]()
for batch in np.random.default_rng(0).integers(len(images), size=(300, 100)):
    trainer.update(images[batch], labels[batch])
network = nnx.merge(digits["graph"], trainer.params)


def probabilities(image):
    return jax.nn.softmax(network(image))


folder.mkdir(parents=True, exist_ok=True)
shutil.copy(here / "index.html", folder)
with tempfile.TemporaryDirectory() as scratch:
    path = Path(scratch, "digits")
    library = ij.export_c(probabilities, images[0], path=path, target="wasm32", self_test=True)
    exported = ("malloc", "digits_create", "digits_main", "digits_self_test")
    command = [sys.executable, "-m", "ziglang", "cc", "-target", "wasm32-wasi", "-O2", "-s"]
    command += ["-mexec-model=reactor", *(f"-Wl,--export={name}" for name in exported)]
    command += [library.source, library.kernels, "-o", folder / "digits.wasm"]
    subprocess.run(command, check=True)
print(f"Wrote {folder / 'index.html'} and {folder / 'digits.wasm'}")
