"""Compiles a module into an object file of kernels, and the schedule that calls them."""

import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler.ir import ops
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import driver, machines
from iree.jax.compiler.toolchain.driver import Repair
from iree.jax.compiler.unit import Unit
from iree.jax.errors import CompileError
from iree.jax.format import files

# Stands in for a driver, since IREE's runtime will not run the code.
DRIVER = "local-inline"
_OUTPUT = "--iree-llvmcpu-static-library-output-path"
_FLAGS = (
    "--iree-execution-model=inline-dynamic",
    "--iree-llvmcpu-link-embedded=false",
    "--iree-llvmcpu-link-static",
    f"{_OUTPUT}=kernels.o",
    # A buffer for each constant, so that the code of several levels can share it.
    "--iree-stream-resource-max-allocation-size=1",
    "--compile-to=hal",
    "--emit-mlir-bytecode",
)


@dataclass(frozen=True)
class Library:
    """`query` is the object file's only symbol. `schedule` is MLIR's bytecode."""

    query: str
    kernels: bytes
    schedule: bytes


def compile_library(unit: Unit, repairs: Sequence[Repair]) -> Library:
    def name(job: driver.Job) -> str:
        return f"{unit.module.operation.attributes['sym_name'].value}_{job.key[:12]}"

    own = (
        Repair.of("stream", "keep-constants", _keep_constants),
        Repair("stream", "name-library", lambda module, job: _name_library(module, name(job))),
    )
    job = driver.Job(unit, [*repairs, *own], _FLAGS)

    def work(folder: Path) -> bytes:
        kernels = folder / "kernels.o"
        schedule = job.compile(f"{_OUTPUT}={kernels}")
        return b"%d\n%b%b" % (len(schedule), schedule, kernels.read_bytes())

    size, _, data = job.cached(work).partition(b"\n")
    query = f"{name(job)}_linked_library_query"
    # A Windows program should not export it, and MinGW cannot read the request.
    request = f"/EXPORT:{query}".encode()
    return Library(
        query, data[int(size) :].replace(request, b" " * len(request)), data[: int(size)]
    )


def joined(objects: Sequence[bytes], is_windows: bool) -> bytes:
    """One file to link. Windows has no linker that joins objects, but all take an archive."""
    if len(objects) == 1:
        return objects[0]
    with files.temporary_folder() as folder:
        names = [f"kernels{number}.o" for number in range(len(objects))]
        for name, data in zip(names, objects, strict=True):
            Path(folder, name).write_bytes(data)
        flags = ("link", "/lib", "/out:all") if is_windows else ("gnu", "-r", "-o", "all")
        command = [find_tool("iree-lld"), "-flavor", *flags, *names]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            files.require_room(folder)
            raise CompileError(f"iree-lld cannot join the kernels: {done.stderr.strip()}")
        return Path(folder, "all").read_bytes()


@functools.cache
def abi_version() -> int | None:
    """How this IREE's kernels are called. Only the code that it generates tells."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        _name_library(module, "probe")
        job = driver.Job(Unit(module, {}, machines.resolve(Target())), (), _FLAGS)

        def work(folder: Path) -> bytes:
            dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
            job.compile(dump, f"{_OUTPUT}={folder / 'kernels.o'}")
            return b"".join(path.read_bytes() for path in folder.glob("*.codegen.ll"))

        found = re.search(rb"%iree_hal_executable_library_header_t \{ i32 (\d+),", job.cached(work))
    return int(found[1]) if found else None


def _keep_constants(module: ir.Module) -> None:
    """IREE would make a constant the initial value of its global, and lose it on the way."""
    for constant in ops.find(module.operation, "util.buffer.constant"):
        with ir.InsertionPoint.after(constant), constant.location:
            hidden = ops.build("util.optimization_barrier", constant.result.type, constant.result)
        constant.result.replace_all_uses_except(hidden, hidden.owner.operation)


def _name_library(module: ir.Module, name: str) -> None:
    """IREE names its library after the module only if it links two kernels or more into it."""
    module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
    for index, parameters in enumerate(("", "%unused: i32")):
        kernel = f"iree_jax_nothing_{index}"
        parsed = ir.Module.parse(f"""stream.executable public @{kernel}$kernel {{
            stream.executable.export public @{kernel} workgroups() -> (index, index, index) {{
                %one = arith.constant 1 : index
                stream.return %one, %one, %one : index, index, index
            }}
            builtin.module {{ func.func @{kernel}({parameters}) {{ return }} }}
        }}""")
        module.body.append(parsed.body.operations[0])
