import jax
import jax.numpy as jnp
import pytest
from jax.experimental import serialize_executable

import iree.jax as ij
from iree.jax.backend import computation, serialized
from iree.jax.backend.built import GpuCode

from helpers import assert_close, normal, on_iree, run_python

X, W = normal(64, 64), normal(64, 64, seed=1)


def layer(x):
    return jnp.tanh(x @ W), x.at[0].set(1)


def round_trip(function, between=lambda: None, donated=0):
    compiled = jax.jit(function, donate_argnums=donated).lower(on_iree(X)).compile()
    saved = serialize_executable.serialize(compiled)
    between()
    return serialize_executable.deserialize_and_load(
        *saved, backend="iree", execution_devices=jax.devices("iree")[:1]
    )


def test_an_executable_loads_without_compiling(monkeypatch):
    loaded = round_trip(layer, lambda: monkeypatch.delattr(computation, "build"))
    assert_close(loaded(on_iree(X)), jax.jit(layer)(X), 1e-4)


def test_common_kernels_are_serialized_too(monkeypatch):
    loaded = round_trip(jnp.tanh, lambda: monkeypatch.delattr(computation, "build"), donated=())
    assert_close(loaded(on_iree(X)), jnp.tanh(X))


def test_the_code_of_another_compiler_is_made_anew(monkeypatch):
    def change_the_compiler():
        monkeypatch.setattr(serialized, "_compiler", lambda: "another")
        monkeypatch.delattr(serialized, "_built")

    assert_close(round_trip(layer, change_the_compiler)(on_iree(X)), jax.jit(layer)(X), 1e-4)


def test_a_callback_is_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="calls back into Python"):
        round_trip(lambda x: jax.pure_callback(abs, x, x))


def test_damage_is_found():
    built = GpuCode(b"code", {"w": W}, "vulkan", [0])
    data = bytearray(serialized.dumps(serialized.Saved(b"program", [0], built)))
    assert serialized.loads(data).built.overwritten == [0]
    data[len(data) // 2] ^= 1
    for damaged in (data, data[:100], b""):
        with pytest.raises(ij.ArtifactError, match="damaged"):
            serialized.loads(damaged)


@pytest.mark.exotic
def test_jaxs_persistent_cache_serves_a_new_process(tmp_path):
    code = """
        import jax, numpy as np
        from iree.jax.backend import computation

        jax.config.update("jax_compilation_cache_dir", sys.argv[1])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if sys.argv[2] == "second":
            del computation.build
        x = jax.device_put(np.float32([1, 2]), jax.devices("iree")[1])
        y = jax.jit(lambda x: x * 3)(x)
        print(y, y.device == x.device)
    """
    for turn in ("first", "second"):
        done = run_python(code, tmp_path, turn)
        assert done.stdout == "[3. 6.] True\n", done.stderr
