"""Finds a model's files."""

import fnmatch
import hashlib
import json
import re
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import diskcache

from backends.cache import cache_folder
from backends.errors import UserError
from backends.redaction import describe_error

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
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
        for wanted in ([own] for own in _WEIGHTS) if weights else ([],):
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
    by_dates = _hash(files)
    # Archives and copies can bring other weights with the same sizes and dates. The first contents keep this name.
    with suppress(OSError, sqlite3.Error), diskcache.Cache(str(cache_folder() / "weights")) as known:
        read = {file for pattern in (*_SMALL_FILES, *_WEIGHTS, "*.py") for file in folder.glob(pattern)}
        contents = _hash([_digest(file, known) for file in sorted(read)])
        known.add(by_dates, contents)
        return f"folder-{by_dates if known[by_dates] == contents else contents}"
    return f"folder-{by_dates}"  # No reply is cached either.


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _digest(file: Path, known: diskcache.Cache) -> str:
    """A file is read again only when its ctime has changed, which no program can set back."""
    state = file.stat()
    if (key := repr((str(file.resolve()), state.st_ino, state.st_size, state.st_ctime_ns))) not in known:
        with file.open("rb") as stream:
            known[key] = hashlib.file_digest(stream, "sha256").hexdigest()
    return str(known[key])


def stored_bytes(name: str, revision: str | None = None) -> int:
    """The size of the model's weights. Where they are not here yet, the hub is asked. 0 if it does not say."""
    from huggingface_hub import list_repo_tree

    folder = model_folder(name, revision, weights=False)
    sizes = {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}
    if not Path(name).expanduser().is_dir() and not _is_complete(folder, weights=True):
        with suppress(Exception):  # The download will report it.
            sizes = {file.path: getattr(file, "size", 0) for file in list_repo_tree(name, revision=folder.name)}
    # Mistral's repositories hold the same weights again, for its own code.
    totals = (sum(sizes[file] for file in fnmatch.filter(sizes, own) if "consolidated" not in file) for own in _WEIGHTS)
    return next(filter(None, totals), 0)


def crop_size(name: str, revision: str | None = None) -> dict[str, int] | None:
    """The height and width to which the model's processor crops an image. None if it keeps the whole."""
    folder = model_folder(name, revision, weights=False)
    images: dict[str, Any] = {}
    for file in (folder / "preprocessor_config.json", folder / "processor_config.json"):
        if file.is_file():
            stored = json.loads(file.read_bytes())
            images |= stored.get("image_processor", stored)
    # LLaVA-NeXT crops only tiles that have that size already.
    if not images.get("do_center_crop") or "image_grid_pinpoints" in images:
        return None
    size = images["crop_size"]
    return size if isinstance(size, dict) else {"height": size, "width": size}


def read_config(name: str, revision: str | None = None) -> dict[str, Any]:
    """The model's config.json. No weights are fetched for it."""
    file = model_folder(name, revision, weights=False) / "config.json"
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"The config.json of {name} cannot be read: {describe_error(error)}") from error
