"""Finds a model's files, and chooses the device and precision to run them with."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from backends.errors import UserError
from backends.redaction import describe_error

PRECISIONS = ("float32", "bfloat16", "float16")
_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]


def model_folder(name: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """A folder, or the snapshot of a hub model. The hub is contacted only for files that are not here yet."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} holds no config.json. Name the folder that save_pretrained() wrote.")
        return folder
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    with suppress(ValueError):  # A name that is no hub id is reported below.
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_complete(Path(config).parent, weights):
            return Path(config).parent
    try:
        # Subfolders hold exports for other runtimes. Pickled weights are fetched only where there are no others.
        for wanted in (["*.safetensors"], ["pytorch_model*.bin"]) if weights else ([],):
            patterns = _SMALL_FILES + wanted
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]))
            if _is_complete(folder, weights):
                break
    except Exception as error:
        raise UserError(
            f"The model {name} is not a folder, and could not be downloaded from huggingface.co "
            f"({describe_error(error, 200)}). Check the name and the network; a gated model also needs HF_TOKEN."
        ) from error
    return folder


def _is_complete(folder: Path, weights: bool) -> bool:
    if not any((folder / name).exists() for name in ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")):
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


def resolve_revision(name: str, revision: str | None = None) -> str:
    """The hub commit or, for a folder, a hash that changes when one of its files does."""
    folder = model_folder(name, revision, weights=False)
    if not Path(name).expanduser().is_dir():
        return folder.name
    files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in folder.iterdir() if f.is_file())
    return "folder-" + hashlib.sha256(repr(files).encode()).hexdigest()[:16]


def choose_device(wanted: str = "auto") -> str:
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted == "auto":
        return next(device for device, available in present.items() if available)
    if not present.get(wanted.split(":")[0]):
        usable = ", ".join(device for device, available in present.items() if available)
        raise UserError(f"device={wanted} is not available to torch here. Choose auto or one of: {usable}.")
    return wanted


def choose_precision(wanted: str, device: str, on_gpu: str | None = None) -> str:
    """Half precision wherever the hardware computes it natively. Emulated, it is slower than float32."""
    import torch

    if wanted != "auto":
        if wanted not in PRECISIONS:
            raise UserError(f"dtype={wanted} is unknown. Choose auto or one of: {', '.join(PRECISIONS)}.")
        return wanted
    if device.startswith("cuda"):
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
        return on_gpu or ("bfloat16" if native else "float16")
    if device == "mps":
        return on_gpu or "float16"
    features = torch.cpu.get_capabilities()
    return "bfloat16" if features.get("avx512_bf16") or features.get("amx_bf16") else "float32"
