"""Loading a model, and starting its engine."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ._errors import Error
from ._hub import Download, fetch, is_hub_name
from ._library import WHAT_FITS, CData, call, ffi, lib, owned, pass_on_log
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
    """On a thread of its own, so that the caller's can take a Ctrl-C and cancel it."""
    is_wanted = True
    options.progress.report = memory.keep(ffi.callback(ffi.typeof(options.progress.report), lambda *_: is_wanted))

    def run() -> CData:
        if download:
            projector = memory.string(download.projector) if download.projector else ffi.NULL
            model = call(lib.cria_python_load_cached, "cria_model *", memory.string(download.path), projector, options)
        else:
            model = call(lib.cria_model_load, "cria_model *", memory.string(os.path.expanduser(source)), options)
        return owned(model, lib.cria_model_destroy)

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
        engine = call(lib.cria_engine_create, "cria_engine *", model, running)
        return Engine(model, owned(engine, lib.cria_engine_destroy, model), list(adapters))
    finally:
        pass_on_log()
