"""Every target compiles a training Program, and those that this machine can emulate run it."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import iree.jax as ij
from iree.jax.runtime import cpu

from helpers import ROOT, assert_close, needs_vulkan, normal, on_aarch64, run_python, slow
from programs import require

XS, YS = normal(10, 8, 16), normal(10, 8, 1, seed=1)
OPTIMIZER = optax.adam(0.02)
AARCH64_TOOL = ROOT / "build/aarch64/iree/_runtime_libs/iree-run-module"


class Trainer(ij.Program):
    frozen = normal(16, 24) / 4
    params = {"w": normal(24, 1), "b": jnp.zeros(1)}
    opt_state = OPTIMIZER.init(params)

    def fit(self, xs=ij.like(XS, shape="steps, ..."), ys=ij.like(YS, shape="steps, ...")):
        return jax.lax.map(lambda batch: self._step(*batch), (xs, ys))

    def _step(self, x, y):
        self.params, self.opt_state, loss = step(self.frozen, self.params, self.opt_state, x, y)
        return loss


def step(frozen, params, opt_state, x, y):
    def loss_of(params):
        return jnp.mean((jnp.tanh(x @ frozen) @ params["w"] + params["b"] - y) ** 2)

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, opt_state = OPTIMIZER.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


@pytest.fixture(scope="module")
def losses():
    """JAX's, for two passes over the data."""
    frozen, *state = (m.captured_value for m in (Trainer.frozen, Trainer.params, Trainer.opt_state))
    found = []
    for x, y in [*zip(XS, YS, strict=True)] * 2:
        *state, loss = jax.jit(step)(frozen, *state, x, y)
        found.append(loss)
    return np.array(found)


def exported(target, folder):
    ij.export(Trainer, target=target, weights="external").save(folder / "trainer.vmfb")
    return folder / "trainer.vmfb"


def train_elsewhere(path):
    """In a process of its own, since an open device of Mesa's would keep two cores busy."""
    np.savez(path.with_name("data.npz"), xs=XS, ys=YS)
    code = """
        import numpy as np, iree.jax as ij
        xs, ys = np.load("data.npz").values()
        first, second = ij.load(sys.argv[1]), ij.load(sys.argv[1])
        losses = first.fit(xs, ys)
        ij.save_state(first, "state")
        ij.load_state(second, "state")
        np.save("losses.npy", np.append(losses, second.fit(xs[:7], ys[:7])))
    """
    run = run_python(code, path, cwd=path.parent)
    assert run.returncode == 0, run.stderr
    return np.load(path.with_name("losses.npy"))


@pytest.mark.parametrize("target", ij.targets())
@pytest.mark.exotic
def test_a_target_compiles_and_then_runs_or_is_refused(target, tmp_path, losses):
    path = exported(target, tmp_path)
    info = ij.inspect(path)
    assert info.target == target
    if info.architecture in (None, cpu.architecture()) and info.device in ij.devices():
        assert_close(train_elsewhere(path), losses[:17], 1e-4)
    else:
        with pytest.raises(ij.ArtifactError, match=f"trainer.vmfb was compiled for .*{target}"):
            ij.load(path)


@needs_vulkan
def test_training_on_vulkan(tmp_path, losses):
    assert_close(train_elsewhere(exported("vulkan", tmp_path)), losses[:17], 1e-4)


@needs_vulkan
def test_external_weights_of_any_size_reach_vulkan_every_time(tmp_path):
    code = """
        import numpy as np, iree.jax as ij
        weights = [np.arange(size, dtype=np.int8) for size in (0, 1, 3, 1001, 3_000_001)]
        weights += [np.arange(size, dtype=np.float32) for size in range(100, 120)]
        artifact = ij.export(
            lambda i: [i + w for w in weights], np.int32(0), target="vulkan", weights="external"
        )
        artifact.save("m.vmfb")
        for module in [artifact.load(), *(ij.load("m.vmfb") for _ in range(10))]:
            for result, weight in zip(module(np.int32(0)), weights, strict=True):
                np.testing.assert_array_equal(result, weight)
    """
    run = run_python(code, cwd=tmp_path)
    assert run.returncode == 0, run.stderr


@needs_vulkan
def test_narrow_types_on_vulkan():
    code = """
        import jax, numpy as np, iree.jax as ij
        types = ("bool", "int8", "uint16", "float16")
        xs = [np.arange(1, size + 1).astype(dtype) for size in (3, 8) for dtype in types]
        def widen_and_reverse(xs):
            return [(x.astype(np.float32), x[::-1]) for x in xs]
        report = ij.verify(widen_and_reverse, xs, target="vulkan")
        assert report.ok, report
    """
    run = run_python(code)
    assert run.returncode == 0, run.stderr


@needs_vulkan
def test_convolutions_and_widened_products_on_vulkan():
    code = """
        import numpy as np, iree.jax as ij
        from jax import lax
        def products(pixels, w):
            x = pixels.astype(np.float32) / 256
            return (
                lax.conv(x, w, (1, 1), "VALID"),
                lax.conv_general_dilated(x, w[:, :2], (2, 1), "SAME", None, (1, 2), None, 2),
                lax.dot(pixels[0, 0], pixels[0, 1].T, preferred_element_type=np.int32),
                (pixels[0, 0, :, :3] > 99).astype(np.float32) @ w[0, 0],
            )
        rng = np.random.default_rng(0)
        pixels, w = rng.integers(0, 256, (2, 4, 4, 8), np.uint8), rng.random((6, 4, 3, 3), "f4")
        report = ij.verify(products, pixels, w, target="vulkan")
        assert report.ok, report
    """
    run = run_python(code)
    assert run.returncode == 0, run.stderr


@needs_vulkan
def test_the_host_reads_fresh_values_in_each_iteration_on_vulkan():
    code = """
        import jax.numpy as jnp, numpy as np, iree.jax as ij
        from jax import lax
        def body(i, x):
            a, b = x[0] - 9 > i, x[1] * 9 > i
            x = lax.while_loop(lambda x: x.sum() > 99, lambda x: x / 2, x)
            return jnp.where(a, x + 1, jnp.where(b, 4 * x, -x))
        report = ij.verify(
            lambda x: lax.fori_loop(0, 4, body, x), np.float32([1, 2, 3]), target="vulkan"
        )
        assert report.ok, report
    """
    run = run_python(code)
    assert run.returncode == 0, run.stderr


def running_sums(x):
    return x[::-1] * 2, (x + 1).cumsum(), jax.lax.cumsum(x + 1, reverse=True), x + 1


def test_loops_and_nans_on_vmvx():
    assert ij.verify(running_sums, normal(6), target="vmvx").ok
    assert ij.verify(jnp.isnan, np.float32([1, np.nan]), target="vmvx").ok


def call_on_aarch64(path, procedure, *arrays, cpu="cortex-a53"):
    require("qemu-aarch64")
    if not AARCH64_TOOL.exists():
        pytest.skip("needs libstdc++6-arm64-cross and `make aarch64-runtime`")
    flags = [f"--module={path}", f"--parameters=model={path.with_suffix('.irpa')}"]
    flags += [f"--function={procedure}", "--output=@result.npy", "--device=local-task"]
    for index, array in enumerate(arrays):
        np.save(path.with_name(f"{index}.npy"), array)
        flags.append(f"--input=@{index}.npy")
    emulator = on_aarch64(cpu)
    subprocess.run([*emulator, AARCH64_TOOL, *flags], cwd=path.parent, check=True)
    return np.load(path.with_name("result.npy"))


@pytest.mark.exotic
def test_training_on_aarch64(tmp_path, losses):
    found = call_on_aarch64(exported("aarch64-linux", tmp_path), "fit", XS, YS)
    assert_close(found, losses[:10], 1e-4)


@pytest.mark.parametrize(("dtype", "extreme"), [("int8", 127), ("int4", 8)])
@pytest.mark.exotic
def test_integer_dot_products_on_aarch64(dtype, extreme, tmp_path):
    x, w = 127 * np.sign(normal(5, 70)), extreme * np.float32(normal(70, 37) > -1)
    path, target = tmp_path / "m.vmfb", ij.Target("aarch64-linux", cpu="cortex-a76")
    options = {"weights": "external", "weight_dtype": dtype, "activation_dtype": "int8"}
    ij.export(lambda x: x @ w, x, target=target, **options).save(path)
    assert_close(call_on_aarch64(path, "main", x, cpu="cortex-a76"), x @ w)


@pytest.mark.parametrize("target", ["aarch64-linux", *slow("riscv64-linux", "wasm32")])
@pytest.mark.exotic
def test_gathers_and_fourier_transforms_on_other_cpus(target, tmp_path):
    table, path = jnp.asarray(normal(5000)), tmp_path / "m.vmfb"

    def model(indices):
        return jnp.fft.fft2(table[indices]).real / 100

    indices = np.random.default_rng(0).integers(0, 5000, (100, 90), np.int32)
    ij.export(model, indices, target=target, weights="external").save(path)
    assert ij.inspect(path).target == target
    if target == "aarch64-linux":
        assert_close(call_on_aarch64(path, "main", indices), model(indices))


@pytest.mark.parametrize("dtype", ["int8", *slow("float16", "bfloat16")])
@pytest.mark.exotic
def test_narrow_weights_and_rows_on_aarch64(dtype, tmp_path):
    # Exact in all three types.
    kernel, w = (127 * np.sign(normal(*shape)) for shape in ((70, 3, 2, 2), (70, 37)))

    def model(image):
        features = jax.lax.conv(image, kernel, (1, 1), "SAME").reshape(70, -1).T
        return jax.nn.softmax(features @ w / 2**20)

    image, path = np.round(normal(1, 3, 5, 7)), tmp_path / "m.vmfb"
    options = {"target": "aarch64-linux", "weights": "external", "weight_dtype": dtype}
    ij.export(model, image, **options).save(path)
    assert_close(call_on_aarch64(path, "main", image), model(image))


@pytest.mark.parametrize(
    ("target", "needed", "absent"),
    [
        (ij.Target("x86_64-linux"), "sse4.2", "avx"),
        (ij.Target("x86_64-linux", cpu="x86-64-v4"), "avx512vl", "avx512bf16"),
        (ij.Target("x86_64-linux", features="avx2"), "avx2", "avx512f"),
        (ij.Target("x86_64-linux", flags="--iree-llvmcpu-target-cpu=haswell"), "fma", "avx512f"),
        (ij.Target("aarch64-linux", cpu="cortex-a76", features=["+i8mm"]), "dotprod", "sve"),
        (ij.Target("aarch64-macos", features="-dotprod"), "lse", "dotprod"),
    ],
)
def test_the_manifest_has_the_features_of_the_chosen_cpu(target, needed, absent, tmp_path):
    ij.export(jnp.negative, XS, target=target).save(tmp_path / "m.vmfb")
    features = ij.inspect(tmp_path / "m.vmfb").cpu_features
    assert needed in features and absent not in features


@pytest.mark.parametrize("cpu_name", ["x86-64", "x86-64-v2", "sandybridge", "x86-64-v3"])
@pytest.mark.exotic
def test_packed_products_on_older_cpus(cpu_name):
    w, rows = normal(16, 24), [normal(count, 16) for count in (1, 2, 3, 4, 8, 21)]
    target = ij.Target("x86_64-linux", cpu=cpu_name)
    assert ij.verify(lambda rows: [x @ w for x in rows], rows, target=target).ok


@pytest.mark.exotic
def test_a_gpus_architecture_reaches_the_code(tmp_path):
    ij.export(jnp.negative, XS, target=ij.Target("cuda", architecture="sm_89")).save(tmp_path / "m")
    assert b".target sm_89" in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("arm", {}, "no target 'arm'.*aarch64-linux"),
        ("host", {"cpu": "pentium9"}, "pentium9"),
        ("aarch64-linux", {"cpu": "cortex-z1"}, "cortex-z1"),
        ("host", {"features": "+warp"}, "warp"),
        ("host", {"architecture": "sm_89"}, "no GPU architecture"),
        ("cuda", {"cpu": "znver3"}, "no CPU code"),
        ("hip", {"architecture": "gfx0"}, "gfx0"),
        ("host", {"flags": ["--no-such; rm x"]}, "Unknown command line argument '--no-such; rm x'"),
        ("host", {"flags": ["O3"]}, "--name=value"),
        (
            "host",
            {"flags": ["--iree-vm-bytecode-module-output-format=mlir-text"]},
            "does not write an iree-jax module",
        ),
    ],
)
def test_a_target_that_is_wrong(name, options, message):
    with pytest.raises(ij.Error, match=message):
        ij.export(jnp.negative, XS, target=ij.Target(name, **options))
