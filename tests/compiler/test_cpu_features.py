import pytest

import iree.jax as ij
from iree.jax.compiler import machines
from iree.jax.compiler.toolchain import library
from iree.jax.runtime import cpu


@pytest.mark.parametrize(
    ("name", "processor", "features", "present", "absent"),
    [
        ("aarch64-linux", "neoverse-v2", "+i8mm,-sve", {"i8mm", "fullfp16"}, {"sve", "sve2"}),
        ("aarch64-linux", "neoverse-v2", "-fullfp16", {"dotprod"}, {"fp16fml", "sve", "sve2"}),
        ("aarch64-linux", "neoverse-v2", "-sve,+sve2", {"sve", "sve2"}, set()),
        ("aarch64-linux", None, "+sve2", {"sve", "fullfp16"}, {"dotprod"}),
        ("x86_64-linux", "x86-64-v4", "-avx2", {"avx", "fma"}, {"avx512f", "avx512bw"}),
        ("x86_64-linux", None, "+avx512bw", {"avx", "fma", "avx512f"}, {"avx512vl"}),
    ],
)
def test_a_feature_comes_and_goes_with_those_around_it(name, processor, features, present, absent):
    machine = machines.resolve(ij.Target(name, cpu=processor, features=features))
    assert present <= set(machine.platform.cpu_features) and not absent & machine.features
    # LLVM applies them in order.
    assert f'{features.split(",")[-1]}"' in machine.code_options


@pytest.mark.parametrize("processor", ["generic", "neoverse-v2"])
def test_an_arm_host_has_the_features_that_load_finds(processor, monkeypatch):
    found, probe = ("lse", "fullfp16", "dotprod", "i8mm"), machines._probe
    flags = [f"{machines._CPU}={processor}", "--iree-llvmcpu-target-triple=aarch64-linux-gnu"]
    monkeypatch.setattr(cpu, "features", lambda: found)
    monkeypatch.setattr(
        machines, "_probe", lambda x, own: probe(x, machines.merge_flags(own, flags))
    )
    assert machines.resolve.__wrapped__(ij.Target()).platform.cpu_features == found


@pytest.mark.parametrize("system", ["pc-windows-msvc", "linux-gnu", "apple-macosx"])
def test_a_c_library_is_for_windows_by_its_triple_and_not_its_name(system):
    target = ij.Target(cpu="x86-64", flags=[f"--iree-llvmcpu-target-triple=x86_64-{system}"])
    assert machines.resolve(library.for_system_linker(target)).is_windows == ("windows" in system)
