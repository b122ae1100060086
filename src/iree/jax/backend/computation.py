"""A compiled program, and how it is run on the storages of its arguments."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Container, Sequence

import numpy as np

from iree.jax.backend import incoming, serialized, storage
from iree.jax.backend.build import build
from iree.jax.backend.built import Built, CpuCode, GpuCode
from iree.jax.backend.cpu_calls import CpuCaller
from iree.jax.backend.gpu_calls import GpuModule
from iree.jax.backend.incoming import Incoming, Port
from iree.jax.backend.storage import Storage
from iree.jax.errors import Error, first_line
from iree.jax.lowering import internals
from iree.jax.runtime.callbacks import raise_failure
from iree.jax.runtime.device import IREE_ERRORS

Caller = Callable[[list[Storage]], list[Storage]]


class Computation:
    def __init__(self, saved: serialized.Saved) -> None:
        artifact, devices = saved.artifact, len(saved.device_ids)
        program = incoming.read(artifact, devices)
        built = saved.built or build(program, may_overwrite=devices == 1)
        self._saved, self._has_callbacks = saved, bool(program.callbacks)
        self.name, self.outline = program.name, program.outline
        self.fingerprint = hashlib.sha256(artifact).hexdigest()
        self.code_size = len(built.code)
        self.held_bytes = len(artifact) + self.code_size
        self.held_bytes += sum(array.nbytes for array in built.weights.values())
        self.shard_types = [port.shard for port in program.results]
        self.donated = list(program.donated)
        self._arguments, self._results = program.arguments, program.results
        self._overwritten = built.overwritten
        self._load(program, built)

    def _load(self, program: Incoming, built: Built) -> None:
        self._new_caller: Callable[[], Caller]
        if isinstance(built, CpuCode):
            self._new_caller = functools.partial(CpuCaller, built, program.callbacks)
            self._calls_until_hot = built.calls_until_hot
        else:
            assert isinstance(built, GpuCode)
            self._new_caller, self._calls_until_hot = GpuModule(built, program).new_caller, None
        # A caller serves one call at a time, and threads and callbacks may overlap calls.
        self._idle = [self._new_caller()]
        self._saved = dataclasses.replace(self._saved, built=built)

    def serialize(self) -> bytes:
        if self._has_callbacks:
            raise Error(f"{self.name} {internals.HAS_CALLBACKS}.")
        return serialized.dumps(self._saved)

    def protect(self, storages: list[Storage], owned: Container[int]) -> None:
        """Puts a copy in place of each storage that the code overwrites and others can see."""
        for index in self._overwritten:
            if index not in owned:
                storages[index] = storage.put(
                    storage.read(storages[index], self._arguments[index].whole)
                )

    def run(self, arguments: Sequence[list[Storage]]) -> list[list[Storage]]:
        """Takes and gives a list for each device."""
        if len(arguments) == 1:
            return [self._call(arguments[0])]
        wholes = self._call(list(map(_joined, self._arguments, zip(*arguments, strict=True))))
        shards = list(map(_shards, self._results, wholes))
        return [[result[device] for result in shards] for device in range(len(arguments))]

    def _call(self, storages: list[Storage]) -> list[Storage]:
        if (calls := self._calls_until_hot) is not None:
            self._calls_until_hot = calls - 1 if calls else None
            if not calls:
                program = incoming.read(self._saved.artifact, len(self._saved.device_ids))
                self._load(program, build(program, may_overwrite=False, is_hot=True))
        idle = self._idle
        try:
            caller = idle.pop()
        except IndexError:
            caller = self._new_caller()
        try:
            results = caller(storages)
        except IREE_ERRORS as error:
            raise_failure()
            if isinstance(error, RecursionError):
                raise
            raise Error(f"{self.name} failed in IREE's runtime: {first_line(error)}") from None
        idle.append(caller)
        return results


def _joined(port: Port, shards: Sequence[Storage]) -> Storage:
    if port.tiling.is_replicated or not port.whole.nbytes:
        return shards[0]
    whole = np.empty(port.whole.shape, port.whole.dtype)
    for device, shard in enumerate(shards):
        whole[port.tiling.slices(device)] = storage.read(shard, port.shard)
    return storage.put(whole)


def _shards(port: Port, whole: Storage) -> list[Storage]:
    devices = range(len(port.tiling.places))
    if not port.whole.nbytes:
        return [None for _ in devices]
    array = storage.read(whole, port.whole)
    return [storage.put(np.asarray(array[port.tiling.slices(device)])) for device in devices]
