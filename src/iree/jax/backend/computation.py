"""A compiled program, and how it is run on the storages of its arguments."""

import dataclasses
import hashlib
from collections.abc import Container, Sequence

import numpy as np

from iree.jax.backend import callbacks, incoming, serialized, storage
from iree.jax.backend.build import build
from iree.jax.backend.incoming import Port
from iree.jax.backend.storage import Storage
from iree.jax.errors import Error, first_line
from iree.jax.lowering import internals
from iree.jax.runtime import interrupts, weights
from iree.jax.runtime.binding import rt
from iree.jax.runtime.calls import invoker
from iree.jax.runtime.contexts import load_code
from iree.jax.runtime.device import IREE_ERRORS, open_device
from iree.jax.runtime.uploads import parameters_module


class Computation:
    def __init__(self, saved: serialized.Saved) -> None:
        artifact, devices = saved.artifact, len(saved.device_ids)
        program = incoming.read(artifact, devices)
        built = saved.built or build(program, may_overwrite=devices == 1)
        self._saved = None if program.callbacks else dataclasses.replace(saved, built=built)
        self.name, self.outline = program.name, program.outline
        self.fingerprint = hashlib.sha256(artifact).hexdigest()
        self.code_size = len(built.code)
        self.held_bytes = len(artifact) + self.code_size
        self.held_bytes += sum(array.nbytes for array in built.weights.values())
        self.shard_types = [port.shard for port in program.results]
        self.donated = list(program.donated)

        self._arguments, self._results = program.arguments, program.results
        self._passed, self._returned = (
            [index for index, port in enumerate(ports) if port.whole.nbytes]
            for ports in (program.arguments, program.results)
        )
        self._destinations = [
            (donor, program.results[result].whole.nbytes)
            for result, donor in built.destinations.items()
        ]
        self._overwritten = built.overwritten
        self._allocate = storage.device().allocate

        device = open_device(built.driver)
        modules = [rt.create_hal_module(device.instance, device.hal)]
        if built.weights:
            self._weights = weights.IndexInMemory(built.weights)
            modules.append(parameters_module(self._weights, device))
        if program.callbacks:
            modules.append(callbacks.as_module(program.callbacks))
        module, self._code = load_code(built.code)
        modules.append(module)
        self._device, self._modules = device, modules
        # A context serves one call at a time, and threads and callbacks may overlap calls.
        self._idle = [self._in_new_context()]

    def _in_new_context(self) -> interrupts.Invoke:
        device, module = self._device, self._modules[-1]
        context = rt.VmContext(device.instance, self._modules)
        flags = interrupts.Flags(context, module, device)
        return invoker(context, flags, module.lookup_function("main"), device)

    def serialize(self) -> bytes:
        if self._saved is None:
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
        inputs = rt.VmVariantList(len(self._passed) + len(self._destinations))
        for index in self._passed:
            inputs.push_ref(storages[index])
        outputs = rt.VmVariantList(len(self._returned))
        try:
            invoke = self._idle.pop()
        except IndexError:
            invoke = self._in_new_context()
        try:
            for donor, size in self._destinations:
                inputs.push_ref(
                    self._allocate(size) if donor is None else storage.buffer_of(storages[donor])
                )
            invoke(inputs, outputs)
        except IREE_ERRORS as error:
            callbacks.raise_failure()
            if isinstance(error, RecursionError):
                raise
            raise Error(f"{self.name} failed in IREE's runtime: {first_line(error)}") from None
        self._idle.append(invoke)
        results = [None] * len(self._results)
        for position, index in enumerate(self._returned):
            results[index] = outputs.get_as_ref(position)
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
