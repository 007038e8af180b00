"""Loading a model, and starting its engine."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ._errors import Error
from ._hub import Download, fetch, is_hub_name
from ._library import WHAT_FITS, CData, create, ffi, lib, pass_on_log
from ._options import EngineOptions, LoadOptions, StrPath, scales_of
from ._structs import Memory

N_SEQUENCES = 16  # Scripts run lists of prompts, for which the library's 4 leave most of the speed unused.


@dataclass(frozen=True)
class Engine:
    model: CData
    handle: CData
    adapters: list[str]
    process: int = field(default_factory=os.getpid)
    identity: object = field(default_factory=object)  # Stands for it without keeping it alive.


def check_process(process: int) -> None:
    if process != os.getpid():
        raise Error("a model does not survive a fork; load it in this process, or use threads")


def find(source: StrPath, options: Mapping[str, Any]) -> Download | None:
    if not isinstance(source, str) or not is_hub_name(source):
        return None
    return fetch(
        source,
        wants_projector="projector_path" not in options and not options.get("no_projector"),
        wants_drafter="spec_type" not in options and "draft_path" not in options,
    )


def load(memory: Memory, source: StrPath, download: Download | None, options: CData) -> CData:
    """The main thread leaves this to another, so that it can take a Ctrl-C and cancel it."""
    is_wanted = True
    options.progress.report = memory.keep(ffi.callback(ffi.typeof(options.progress.report), lambda *_: is_wanted))

    def run() -> CData:
        if not download:
            path = memory.string(os.path.expanduser(source))
            return create(lib.cria_model_load, lib.cria_model_destroy, path, options)
        paths = memory.string(download.path), memory.string(download.projector) if download.projector else ffi.NULL
        return create(lib.cria_python_load_cached, lib.cria_model_destroy, *paths, options)

    if threading.current_thread() is not threading.main_thread():  # Once that has ended, no pool takes work.
        return run()
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        finally:
            is_wanted = False


def start(source: StrPath, options: Mapping[str, Any]) -> Engine:
    memory = Memory()
    if options.get("n_gpu_layers") == "auto":
        options = {**options, "n_gpu_layers": WHAT_FITS}
    running = memory.options("cria_engine_options", lib.cria_engine_options_init)
    memory.fill(running, {"n_sequences": N_SEQUENCES, **options}, EngineOptions.__annotations__)
    loading = memory.options("cria_model_options", lib.cria_model_options_init)
    memory.fill(loading, options, [*LoadOptions.__annotations__, "n_threads"])
    loading.engine = running
    adapters = scales_of(options.get("adapters", []))
    loading.adapters = memory.span("cria_adapter", [(memory.string(path), scale) for path, scale in adapters.items()])

    download = find(source, options)
    if download and download.quant and "quant" not in options:
        loading.quant = memory.string(download.quant)
    if download and download.drafter:
        running.default_draft_path = memory.string(download.drafter)
    try:
        model = load(memory, source, download, loading)
        engine = create(lib.cria_engine_create, lib.cria_engine_destroy, model, running, needs=model)
        return Engine(model, engine, list(adapters))
    finally:
        pass_on_log()
