import os

import jax
import pytest

import iree.jax as ij
from iree.jax.compiler import choices, pipeline
from iree.jax.compiler.planner import planning
from iree.jax.compiler.toolchain import sources
from iree.jax.program import build

import programs
from helpers import slow

# Before JAX starts its backends.
os.environ |= {"IREE_JAX_DEVICE_COUNT": "4", "JAX_NUM_CPU_DEVICES": "4"}
# JAX has read its variables already, so that one only serves the processes that tests start.
jax.config.update("jax_num_cpu_devices", 4)
HAS_VULKAN = "vulkan" in ij.devices()


def pytest_addoption(parser):
    parser.addoption("--part", default="1/1", help="run only part K of N of the tests, as K/N")
    parser.addoption("--gpu", default="vmvx", help="the target that runs a GPU's kernels in tests")


def pytest_itemcollected(item):
    if item.get_closest_marker("needs") or item.get_closest_marker("vulkan"):
        item.add_marker("exotic")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    part, parts = map(int, config.getoption("--part").split("/"))
    items[:] = items[part - 1 :: parts]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    programs.hide()
    for mark in item.iter_markers("needs"):
        programs.require(*mark.args)
    if item.get_closest_marker("vulkan") and not HAS_VULKAN:
        pytest.skip("there is no Vulkan device: install mesa-vulkan-drivers")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory, worker_id):
    """No test reads or fills the user's cache. Workers share one, and runs may be given one."""
    base = tmp_path_factory.getbasetemp()
    fresh = (base if worker_id == "master" else base.parent) / "cache"
    os.environ["IREE_JAX_CACHE_DIR"] = os.environ.get("TEST_CACHE_DIR") or str(fresh)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_JAX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def patch_compiler(monkeypatch):
    """`monkeypatch.setattr` for a part of a pass. The cache must know of the change."""

    def patch(owner, name, value):
        before = sources.digest()
        monkeypatch.setattr(sources, "digest", lambda: before + f"{name}={value}".encode())
        monkeypatch.setattr(owner, name, value)

    return patch


@pytest.fixture
def plans(monkeypatch):
    """The plan of each procedure that the test has exported, by its name. The passes always run."""
    found = {}

    def planned(*args, original=planning.planned, **options):
        plan = original(*args, **options)
        found[plan.name] = plan
        return plan

    monkeypatch.setattr(planning, "planned", planned)
    monkeypatch.setattr(pipeline, "run", lambda unit, use_cache, run=pipeline.run: run(unit))
    return found


@pytest.fixture
def as_if_large(patch_compiler):
    """Small arrays take the way of large ones."""
    patch_compiler(choices, "LONGEST_JOINED", 0)


@pytest.fixture
def for_a_gpu(monkeypatch, request):
    """What is exported for the host is exported for the target of `--gpu` instead."""

    def options(target="host", *rest, original=build.options, **named):
        return original(
            request.config.getoption("--gpu") if target == "host" else target, *rest, **named
        )

    monkeypatch.setattr(build, "options", options)


@pytest.fixture(params=["as_if_large", *slow(None)])
def at_either_size(request):
    if request.param:
        request.getfixturevalue(request.param)


@pytest.fixture(params=["as_if_large", *slow("for_a_gpu", None)])
def on_either_route(request):
    if request.param:
        request.getfixturevalue(request.param)
