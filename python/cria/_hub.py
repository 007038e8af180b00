"""Downloading through huggingface_hub. The library chooses the files, so a name means what it does to the program."""

import glob
import json
import re
from dataclasses import dataclass
from pathlib import Path

from ._errors import Error, NotFoundError
from ._library import call, lib, logger, take_text
from ._structs import Memory

WEIGHTS, WEIGHT_INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass(frozen=True)
class Download:
    path: Path
    quant: str | None  # To be applied while loading.
    projector: Path | None
    drafter: Path | None


def is_hub_name(text: str) -> bool:
    """A mistyped path must not start a download, nor run another model."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)(:[^/]+)?", text)) and not Path(text).exists()


class Repository:
    """One revision: the hub's latest, or the cache's if the hub cannot be asked."""

    def __init__(self, name: str) -> None:
        import huggingface_hub  # It takes longer to import than all the rest.

        self.hub, self.name, self.is_offline = huggingface_hub, name, False
        try:
            entries = huggingface_hub.list_repo_tree(name, recursive=True)
            self.sizes = {entry.path: size for entry in entries if (size := getattr(entry, "size", None)) is not None}
        except Exception as failure:  # Its HTTP client's errors have no other base in common.
            self.is_offline = True
            self.sizes = self.cached_sizes(failure)

    def cached_sizes(self, failure: Exception) -> dict[str, int]:
        try:
            folder = self.download([])
        except Error:
            raise self.error_for(failure) from failure
        logger.info("using the cached %s, as the hub cannot be asked: %s", self.name, failure)
        return {str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*") if file.is_file()}

    def error_for(self, failure: Exception) -> Error:
        is_missing = getattr(getattr(failure, "response", None), "status_code", None) in (401, 403, 404)
        return (NotFoundError if is_missing else Error)(f"{self.name} cannot be downloaded: {failure}")

    def download(self, files: list[str]) -> Path:
        patterns = [glob.escape(file) for file in files]
        try:
            folder = self.hub.snapshot_download(self.name, allow_patterns=patterns, local_files_only=self.is_offline)
        except Exception as failure:
            raise self.error_for(failure) from failure
        return Path(folder)

    def choose(self, quant: str) -> dict[str, list[str]]:
        memory = Memory()
        files = memory.json({name: {"size": size} for name, size in self.sizes.items()})
        names = memory.string(self.name), memory.string(quant)
        choice: dict[str, list[str]] = json.loads(take_text(call(lib.cria_python_choose_files, *names, files)))
        return choice

    def shards(self) -> list[str]:
        if WEIGHTS in self.sizes:
            return [WEIGHTS]
        index = json.loads((self.download([WEIGHT_INDEX]) / WEIGHT_INDEX).read_bytes())
        return [WEIGHT_INDEX, *sorted(set(index["weight_map"].values()))]


def fetch(name: str, *, wants_projector: bool, wants_drafter: bool) -> Download:
    repository_name, _, quant = name.partition(":")
    repository = Repository(repository_name)
    choice = repository.choose(quant)
    gguf = choice["model"]
    projector, drafter = choice["projector"] * wants_projector, choice["drafter"] * wants_drafter
    folder = repository.download([*(gguf or repository.shards()), *choice["settings"], *projector, *drafter])
    return Download(
        path=folder / gguf[0] if gguf else folder,
        quant=None if gguf else quant or None,
        projector=folder / projector[0] if projector else None,
        drafter=folder / drafter[0] if drafter else None,
    )
