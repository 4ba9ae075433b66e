"""Finds a model's files."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.local.devices import PRECISIONS as PRECISIONS
from backends.local.devices import choose_device as choose_device
from backends.local.devices import choose_precision as choose_precision
from backends.redaction import describe_error

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_TOKENIZER_FILES = ("tokenizer.json", "tekken.json", "*.model", "*.tiktoken", "vocab.json", "vocab.txt")
_OWN_MODULE = re.compile(r'"(\w+)\.\w+"')
_RELATIVE_IMPORT = re.compile(r"^\s*from \.(\w+) import", re.MULTILINE)


def model_folder(name: str, revision: str | None = None, *, weights: bool = True, code: bool = False) -> Path:
    """A folder, or the snapshot of a hub model. The hub is contacted only for files that are not here yet.

    A model's own Python files are fetched only with `code`.
    """
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} holds no config.json. Name the folder that save_pretrained() wrote.")
        return folder
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    with suppress(ValueError):  # A name that is no hub id is reported below.
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_complete(folder := Path(config).parent, weights):
            if not code or _has_code(folder):
                return folder
    try:
        # The other files come from the commit that config.json came from. A mirror may list a newer one than it serves.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        # Subfolders hold exports for other runtimes. Pickled weights are fetched only where there are no others.
        for wanted in (["*.safetensors"], ["pytorch_model*.bin"]) if weights else ([],):
            patterns = _SMALL_FILES + ["*.py"] * code + wanted
            folder = Path(snapshot_download(name, revision=commit, allow_patterns=patterns, ignore_patterns=["*/*"]))
            if _is_complete(folder, weights):
                break
    except Exception as error:
        raise UserError(
            f"The model {name} is not a folder, and could not be downloaded from huggingface.co "
            f"({describe_error(error, 200)}). Check the name and the network; a gated model also needs HF_TOKEN."
        ) from error
    return folder


def _is_complete(folder: Path, weights: bool) -> bool:
    if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES) and not _reads_only_images(folder):
        return False
    if not weights:
        return True
    for single in ("model.safetensors", "pytorch_model.bin"):
        if (folder / single).exists():
            return True
        if (index := folder / f"{single}.index.json").exists():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            if all((folder / shard).exists() for shard in set(shards)):
                return True
    return False


def _reads_only_images(folder: Path) -> bool:
    if not all((folder / name).exists() for name in ("config.json", "preprocessor_config.json")):
        return False
    config = json.loads((folder / "config.json").read_bytes())
    return not {"vocab_size", "text_config", "vision_config"} & config.keys()


def _has_code(folder: Path) -> bool:
    """Whether the modules that its configs name are here, and those that they import from beside them."""
    named = set()
    for file in folder.glob("*config.json"):
        named |= set(_OWN_MODULE.findall(json.dumps(json.loads(file.read_bytes()).get("auto_map", {}))))
    for file in folder.glob("*.py"):
        named |= set(_RELATIVE_IMPORT.findall(file.read_text("utf-8")))
    return all((folder / f"{module}.py").exists() for module in named)


def resolve_revision(name: str, revision: str | None = None) -> str:
    """The hub commit or, for a folder, a hash that changes when one of its files does."""
    folder = model_folder(name, revision, weights=False)
    if not Path(name).expanduser().is_dir():
        return folder.name
    files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in folder.iterdir() if f.is_file())
    return "folder-" + hashlib.sha256(repr(files).encode()).hexdigest()[:16]


def read_config(name: str, revision: str | None = None) -> dict[str, Any]:
    """The model's config.json. No weights are fetched for it."""
    file = model_folder(name, revision, weights=False) / "config.json"
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"The config.json of {name} cannot be read: {describe_error(error)}") from error
