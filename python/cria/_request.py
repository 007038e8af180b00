"""A request that the engine is running."""

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from ._engine import Engine, check_process
from ._errors import Error, InvalidError
from ._library import CData, call, exception_of, ffi, lib, owned
from ._options import scales_of
from ._structs import Memory

Result = TypeVar("Result")

# Not a WeakSet, which cannot be read while other threads add to it.
living: dict[int, "weakref.ref[Request[Any]]"] = {}


def request_options(memory: Memory, engine: Engine, options: Mapping[str, Any]) -> CData:
    """With what every kind of request may set."""
    struct = memory.options("cria_request_options", lib.cria_request_options_init, engine.model)
    memory.fill(struct, options, ["cache_salt", "reuse_prefix", "group"])
    if "adapters" in options:
        scales = scales_of(options["adapters"])
        if unknown := scales.keys() - engine.adapters:
            raise InvalidError(f"{min(unknown)} is not among the adapters that the model was loaded with")
        struct.adapter_scales = memory.span("float", [scales.get(path, 0) for path in engine.adapters])
    return struct


class Request(Generic[Result]):
    """A subclass says what its events and its result are. Any thread may close it, at any time."""

    def __init__(self, engine: Engine, options: CData, parser: CData = None) -> None:
        pointer = call(lib.cria_request_submit, "cria_request *", engine.handle, options)
        self.handles: tuple[CData, CData] | None = owned(pointer, lib.cria_request_destroy, engine.handle), parser
        self.event, self.error = ffi.new("cria_event **"), ffi.new("cria_error *")
        self.polling = threading.Lock()
        self.process, self.is_done = engine.process, False
        self.owner, key = engine.identity, id(self)
        living[key] = weakref.ref(self, functools.partial(living.pop, key))

    def take(self, event: CData, parser: CData) -> None:
        pass

    def conclude(self, request: CData, parser: CData) -> Result:
        raise NotImplementedError

    def open_handles(self) -> tuple[CData, CData]:
        check_process(self.process)
        if (handles := self.handles) is None:
            raise Error("the request was cancelled, or its model was closed")
        return handles

    def advance(self, timeout_ms: int) -> bool:
        """Waits so long for an event, takes all that there are, and says whether there were any."""
        request, parser = self.open_handles()
        has_news = False
        with self.polling:
            while (status := lib.cria_request_poll(request, timeout_ms, self.event, self.error)) == lib.CRIA_OK:
                self.take(self.event[0], parser)
                has_news, timeout_ms = True, 0
        self.open_handles()  # A cancelled request also ends in the ordinary way.
        if status not in (lib.CRIA_DONE, lib.CRIA_TIMEOUT):
            raise exception_of(status, self.error)
        self.is_done = status == lib.CRIA_DONE
        return has_news or self.is_done

    def result(self) -> Result:
        return self.conclude(*self.open_handles())

    def close(self) -> None:
        handles, self.handles = self.handles, None
        if handles and self.process == os.getpid():
            lib.cria_request_cancel(handles[0])


@atexit.register
def close_requests(engine: Engine | None = None) -> None:
    """Those of one engine, or all: no step may run while the process takes its libraries down."""
    for reference in living.copy().values():
        if (request := reference()) and (engine is None or request.owner is engine.identity):
            request.close()
