"""`steps.py FOLDER [STEP...]` uses the installed iree-jax as a user would, on an emulated host."""

import gc
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import iree.jax as ij
from iree.jax.cli import main as command
from iree.jax.models import lm

ROOT, HOME = Path(__file__).absolute().parents[2], Path(sys.argv[1]).absolute()
X = np.linspace(-1, 1, 3 * 16, dtype=np.float32).reshape(3, 16)
W = np.cos(np.arange(16 * 32, dtype=np.float32)).reshape(16, 32)


class Counter(ij.Program):
    total = jnp.zeros(2)

    def add(self, x=ij.like(total)):
        self.total += x
        return self.total


def assert_close(found, expected) -> None:
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def layer(scale: int, target: str = "host") -> ij.Artifact:
    w = scale * W
    return ij.export(lambda x: x @ w, X, weights="external", target=target)


def example_in(page: str, language: str) -> str:
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]


def run_example(page: str) -> None:
    Path("example.py").write_text(example_in(page, "python"), "utf-8")
    subprocess.run([sys.executable, "example.py"], check=True)


def readme() -> None:
    run_example("README.md")


def state() -> None:
    artifact, x = ij.export(Counter), np.float32([1, 2])
    first, second = artifact.load(), artifact.load()
    for count in (1, 2):
        first.add(x)
        ij.save_state(first, path := Path("state.safetensors").absolute())
        ij.load_state(second, path)
        assert_close(second.add(x), (count + 1) * x)


def weights() -> None:
    """Saves over modules that are still loaded, and leaves nothing behind once they are gone."""
    path, scales, modules = Path("m.vmfb").absolute(), (1, 2, 2, 3), []
    for scale in scales:
        layer(scale).save(path)
        modules.append(ij.load(path, threads=scale))
    for scale in scales:
        assert_close(modules.pop(0)(X), X @ (scale * W))
    for _ in range(2):
        time.sleep(0.1)  # A worker may still hold the weights.
        gc.collect()
    layer(1).save(path)
    assert (names := sorted(x.name for x in Path().iterdir())) == ["m.irpa", "m.vmfb"], names


def profile() -> None:
    for target in ("host", "vmvx"):
        layer(1, target).save(path := Path(f"{target}.vmfb").absolute())
        assert ij.profile(path, "main", {"x": X})


def doctor() -> None:
    assert command(["doctor"]) == 0


def features() -> None:
    layer(1).save("m.vmfb")
    found = ij.inspect("m.vmfb").cpu_features
    assert {"dotprod", "sse4.2"} & set(found), found


def c_library() -> None:
    run_example("docs/c.md")
    Path("main.c").write_text(example_in("docs/c.md", "c"))
    is_windows = sys.platform == "win32"
    assert ("__MINGW32__" in Path("out/model.c").read_text("utf-8")) == is_windows
    cc = shlex.split(os.environ["CC"])
    kernels = "out/model_kernels.obj" if is_windows else "out/model_kernels.o"
    subprocess.run([*cc, "-Iout", "main.c", "out/model.c", kernels, "-o", "main.exe"], check=True)
    program = ["main.exe"] if is_windows else ["qemu-aarch64", "main.exe"]
    assert subprocess.check_output(program).split() == [b"2", b"4"]


def backend() -> None:
    def f(x, w):
        return jax.lax.fori_loop(0, 3, lambda _, y: jnp.tanh(y) + 1, x @ w)

    (device, *_), expected = jax.devices("iree"), X @ W
    for _ in range(3):
        expected = np.tanh(expected) + 1
    x, w = jax.device_put((X, W), device)
    found = jax.jit(f)(x, w)
    assert found.device == device
    assert_close(found, expected)
    assert_close(x * 2 + 1, X * 2 + 1)


def language_model() -> None:
    checkpoint = HOME / "scratch/llama"
    expected = json.loads((checkpoint / "expected.json").read_bytes())
    for dtype, tokens in expected["tokens"].items():
        # The second export replaces a model that is loaded.
        lm.export(folder := Path("model").absolute(), checkpoint, weight_dtype=dtype)
        model = lm.load(folder)
        assert model.generate_tokens([expected["prompt"]], len(tokens)) == [tokens]
    assert isinstance(model.chat([{"role": "user", "content": "Hello"}], 4), str)


STEPS = readme, state, weights, profile, doctor, features, c_library, backend, language_model


def main() -> int:
    steps, failed = {step.__name__: step for step in STEPS}, []
    if unknown := set(sys.argv[2:]) - set(steps):
        sys.exit(f"There is no step {min(unknown)}. The steps are: {', '.join(steps)}.")
    # Windows's western code page has the first word, and lacks the second.
    user = HOME / "scratch" / "José 東京"
    (temporary := user / "tmp").mkdir(parents=True)
    tempfile.tempdir = os.environ["TMPDIR"] = str(temporary)
    os.environ["IREE_JAX_CACHE_DIR"] = str(HOME / "cache")
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for name in sys.argv[2:] or steps:
        (user / name).mkdir()
        os.chdir(user / name)
        start = time.monotonic()
        try:
            steps[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        outcome = "FAILED" if name in failed else "passed"
        print(f"{HOME.name}: {name} {outcome} in {time.monotonic() - start:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
