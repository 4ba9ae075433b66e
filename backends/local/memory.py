"""Whether models fit the machine, which is known before their weights are downloaded."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from backends.errors import UserError
from backends.local import architectures, devices
from backends.local.settings import LocalSettings
from backends.local.weights import read_config, stored_bytes

_BESIDE_WEIGHTS = 2.2e9
"""The libraries, activations, and the keys and values of a few calls."""
_SMALLER = {4.7e9: "model=smolvlm llm=smollm_small judge=nli", 3.8e9: "model=smolvlm_tiny llm=smollm_tiny judge=none"}
"""Settings, by the memory that they need in float32."""


def machine_bytes() -> int:
    """The machine's memory, or what a container or a cluster's job may use of it."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2])
            for own in (group, *group.parents):
                for file in (f"{own}/memory.max", f"/memory{own}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int(Path(f"/sys/fs/cgroup{file}").read_text()))
    return min(limits)


def check_memory(models: Iterable[LocalSettings]) -> None:
    """Raise UserError if these models cannot be loaded together, or if a device of theirs is not there."""
    import torch

    by_device: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for settings, device in [(own, devices.choose_device(own.device)) for own in models]:
        shared = {"mps": "cpu", "cuda": "cuda:0"}.get(device, device)
        by_device[shared].append((settings.name, _weight_bytes(settings, device)))
    for device, weights in by_device.items():
        needed = sum(size for _, size in set(weights)) + _BESIDE_WEIGHTS
        if device == "cpu":
            present, place = machine_bytes(), "this machine has"
            fitting = [f"Try {words}, or use" for size, words in _SMALLER.items() if size < min(present, needed)]
            advice = f"{[*fitting, 'Use'][0]} served or hosted models (docs/providers.md)"
        else:
            cards = range(torch.cuda.device_count()) if device == devices.ALL_GPUS else [device]
            present = sum(torch.cuda.get_device_properties(card).total_memory for card in cards)
            place, advice = f"device={device} has", devices.MEMORY_ADVICE
        if needed > present:
            names = " and ".join(dict(weights))
            raise UserError(f"{names} would need {needed / 1e9:.1f} GB, and {place} {present / 1e9:.1f}. {advice}.")


def _weight_bytes(settings: LocalSettings, device: str) -> float:
    config, size = read_config(settings.name, settings.revision), stored_bytes(settings.name, settings.revision)
    if "quantization_config" in config:
        return size
    parameters = size / (4 if architectures.stored_dtype(config) == "float32" else 2)
    if settings.bits:
        return parameters * settings.bits / 8
    is_wide = settings.precision(device) == "float32" and not settings.keeps_16_bits()
    return parameters * (4 if is_wide else 2)
