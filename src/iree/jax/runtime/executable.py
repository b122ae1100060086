"""One loaded copy of a module, with its own state, called with flat lists of arrays."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from iree.jax.errors import ArtifactError, Error, OptionError
from iree.jax.format.arrays import Array
from iree.jax.format.manifest import GET_STATE_FUNCTION, SET_STATE_FUNCTION, Manifest, Signature
from iree.jax.runtime import callbacks, cpu, forks, threads
from iree.jax.runtime.arguments import chooser
from iree.jax.runtime.binding import rt
from iree.jax.runtime.calls import Call
from iree.jax.runtime.contexts import Code, Context
from iree.jax.runtime.device import open_device


@dataclass
class _Replica:
    """A further context for calls that write no state, with a copy of the state after `writes`."""

    context: Context | None = None
    writes: int = 0


class Executable:
    """Calls take turns in one context. One that only reads, and finds a reader there, overlaps."""

    def __init__(
        self,
        data: bytes,
        manifest: Manifest,
        weights: rt.ParameterIndex | None,
        device: str | None,
        source: str,
        workers: int | None = None,
        functions: callbacks.Functions | None = None,
        originals: Mapping[int, callbacks.Handler] = {},
    ) -> None:
        """`source` names the module in errors. The last two serve its callbacks."""
        target = manifest.target
        cpu.check_can_run(target, source)
        if device is not None and not str(device).startswith(target.driver.partition("-")[0]):
            raise OptionError(
                f"{source} was compiled for {target.name}, which the device {device!r} cannot "
                f"run. Its default device is {target.driver!r}."
            )
        self.manifest, self.state_specs = manifest, manifest.state
        self._uri, self._source = str(device or target.driver), source
        self._workers = None if workers is None else threads.count(workers)
        handlers = callbacks.bind(manifest.imports, functions or {}, source, originals)
        self._code = Code(data, manifest, weights, source, handlers)
        self._turn = self._new_turn()
        self._writes, self._is_writing = 0, False
        self._context: Context | None = None
        self._start()
        forks.notify(self)

    def _new_turn(self) -> "callbacks.Turn | threading.Lock":
        return callbacks.Turn(self._source) if self.manifest.imports else threading.Lock()

    def _start(self) -> Context:
        try:
            self.device = open_device(self._uri, self._workers)
        except ArtifactError as error:
            target = self.manifest.target.name
            raise ArtifactError(f"{self._source} was compiled for {target}. {error}") from None
        # On a GPU, each would upload weights of its own.
        count = (os.cpu_count() or 1) * self.device.shares_host_memory
        self._replicas = [_Replica() for _ in range(count)]
        self._context = self._code.start(self.device)
        return self._context

    @property
    def context(self) -> Context:
        """Whoever uses it must be the only one to call the module."""
        return self._context or self._restart()

    def after_fork(self) -> None:
        """Gives up a context that needs the parent's threads, or is in the middle of a call."""
        if self.device.has_workers or self._turn.locked():
            forks.abandon((self._context, self._replicas))
            self._context, self._replicas = None, []
        self._turn, self._is_writing = self._new_turn(), False

    def _restart(self, *, needs_state: bool = True) -> Context:
        if needs_state and self.manifest.state and self._writes:
            raise Error(
                f"The state of {self._source} did not survive fork(): it was with the parent's "
                "threads. Start afresh in the child, or set a state with load_state()."
            )
        return self._start()

    def _writer(self, name: str) -> Call:
        def write(arrays: Sequence[Array]) -> list[Array]:
            with self._turn:
                context = self._context or self._restart(needs_state=name != SET_STATE_FUNCTION)
                try:
                    self._is_writing = True
                    self._writes += 1
                    return context.callers[name].call(arrays)
                finally:
                    self._is_writing = False

        return write

    def _reader(self, name: str) -> Call:
        def read(arrays: Sequence[Array]) -> list[Array]:
            if self._turn.locked() and not self._is_writing and (replica := self._idle_replica()):
                try:
                    return self._updated(replica).callers[name].call(arrays)
                finally:
                    self._replicas.append(replica)
            with self._turn:
                return (self._context or self._restart()).callers[name].call(arrays)

        return read

    def _idle_replica(self) -> _Replica | None:
        try:
            return self._replicas.pop()
        except IndexError:
            return None

    def _updated(self, replica: _Replica) -> Context:
        context = replica.context = replica.context or self._code.start(self.device)
        if replica.writes != self._writes:
            # If a write comes in between, the state is newer than its number says.
            writes, state = self._writes, self.get_state()
            context.callers[SET_STATE_FUNCTION].call(list(state.values()))
            replica.writes = writes
        return context

    def procedure(self, signature: Signature) -> Call:
        make = self._writer if self.manifest.writes_state(signature.name) else self._reader
        if not signature.variants:
            return make(signature.name)
        calls = {function.name: make(function.name) for function in signature.functions}
        choose = chooser(signature)
        return lambda arrays: calls[choose(arrays)](arrays)

    def bound_module(self) -> Any:
        """The same context behind IREE's own Python interface, which checks nothing."""
        from iree.runtime.system_api import BoundModule

        with self._turn:
            vm = (self._context or self._restart()).vm
            # Its writes will go unseen.
            self._writes, self._replicas = self._writes + 1, []
        config = SimpleNamespace(device=self.device.hal)
        context = SimpleNamespace(vm_context=vm, config=config, code=self._code)
        return BoundModule(context, self._code.module)

    def get_state(self) -> dict[str, Array]:
        """The mutable globals, by path."""
        with self._turn:
            values = (self._context or self._restart()).callers[GET_STATE_FUNCTION].call([])
        return dict(zip(self.manifest.state, values, strict=True))

    def set_state(self, values: dict[str, Array]) -> None:
        self._writer(SET_STATE_FUNCTION)([values[path] for path in self.manifest.state])
