"""Makes calls whose answers JAX has given, and reports where a module's differ."""

from collections.abc import Iterable

from iree.jax.errors import ArtifactError, CheckError, ChecksumError
from iree.jax.format import envelope, files, trees
from iree.jax.format.answers import Answer, Call, Report
from iree.jax.format.arrays import Array
from iree.jax.runtime import pairs, weights
from iree.jax.runtime.callbacks import Functions
from iree.jax.runtime.executable import Executable


def self_test(
    path: files.StrPath, device: str | None = None, *, callbacks: Functions | None = None
) -> Report:
    """Tests a module that was exported with `self_test=True`, on this machine and without JAX.

    It checks every byte of the module and its weights. Then it makes the stored calls on a copy of
    its own, and compares the results with JAX's. The other arguments are as for `load`.
    """
    path = files.as_path(path)
    try:
        data, manifest, index = pairs.read(path, weights.open_beside)
    except ChecksumError as error:
        return Report(0, (str(error),))
    with envelope.trailer_of(data, str(path)) as trailer:
        calls = trailer.calls()
    if not calls:
        raise ArtifactError(f"{path} has no self-test. Export it with self_test=True.")
    executable = Executable(data, manifest, index, device, str(path), None, callbacks)
    return replay(executable, calls, len(calls))


def replay(executable: Executable, calls: Iterable[Call], count: int) -> Report:
    manifest = executable.manifest
    signatures = {signature.name: signature for signature in manifest.procedures}
    compared, differences = 0, []
    for number, (name, arguments, theirs, state) in enumerate(calls, 1):
        prefix = "" if manifest.is_function and count == 1 else f"call {number}, {name}(): "
        try:
            ours: list[Array] | str = executable.procedure(signatures[name])(arguments)
        except CheckError as error:
            ours = str(error)
        found: list[tuple[str, Array, Answer]] = []
        if not isinstance(ours, str) and not isinstance(theirs, str):
            paths = (path for path, _ in trees.paths(signatures[name].result, "result"))
            found += zip(paths, ours, theirs, strict=True)
        else:
            compared += 1
            if not (isinstance(ours, str) and isinstance(theirs, str) and ours in theirs):
                side, message = ("IREE", ours) if isinstance(ours, str) else ("JAX", theirs)
                differences.append(f"{prefix}only in {side} a check fails with: {message}")
        if state:
            found += [(path, x, state[path]) for path, x in executable.get_state().items()]
        compared += len(found)
        for path, actual, answer in found:
            if difference := answer.difference(actual):
                differences.append(f"{prefix}{path}: {difference}")
    return Report(compared, tuple(differences))
