"""Chooses the device and the precision to run a model with, and knows the device's memory."""

import logging
import os
import subprocess
from functools import cache
from typing import Any

from backends.errors import UserError

logger = logging.getLogger(__name__)

PRECISIONS = ("float32", "bfloat16", "float16")
ALL_GPUS = "all"
MEMORY_ADVICE = "Choose a smaller model, or set its bits to 8 or 4, or its device to all"


def choose_device(wanted: str = "auto") -> str:
    import torch

    if wanted == "cpu":
        return wanted
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count() or 1)] * torch.cuda.is_available()
    present = ["cuda"] * bool(gpus) + ["mps"] * torch.backends.mps.is_available() + ["cpu", *gpus]
    if wanted == "auto":
        if present[0] == "cpu":
            _warn_of_idle_gpu()
        return present[0]
    if {ALL_GPUS: "cuda", "mps:0": "mps"}.get(wanted, wanted) not in present:
        raise UserError(f"device={wanted} is not available to torch here. Choose auto or one of: {', '.join(present)}.")
    return wanted


@cache
def _warn_of_idle_gpu() -> None:
    import torch

    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (torch.cuda.device_count() or _driver_lists_gpu()):
        return
    build = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
    logger.warning(
        "This machine has a GPU that torch cannot use, so local models run on the CPU, which is far slower. torch %s "
        "%s. Update the driver, or install the build of torch that suits it. device=cpu silences this.",
        torch.__version__,
        build,
    )


def _driver_lists_gpu() -> bool:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    # After an update of the driver, and until the next boot, it reports a mismatch instead.
    return b"GPU 0" in listed or b"version mismatch" in listed


def choose_precision(wanted: str, device: str, on_gpu: str | None = None) -> str:
    """Half precision wherever it is faster than float32."""
    import torch

    if wanted != "auto":
        if wanted not in PRECISIONS:
            raise UserError(f"dtype={wanted} is unknown. Choose auto or one of: {', '.join(PRECISIONS)}.")
        return wanted
    if device.startswith("cuda") or device == ALL_GPUS:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
        return on_gpu or ("bfloat16" if native else "float16")
    if device.startswith("mps"):
        return on_gpu or "bfloat16"
    # Without AMX, Intel's bfloat16 instructions are slower than its float32 ones.
    return "bfloat16" if is_amd_with_bfloat16() or torch.cpu.get_capabilities().get("amx_bf16") else "float32"


def is_amd_with_bfloat16() -> bool:
    import torch

    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") and features.get("sse4a"))  # Only AMD has SSE4a.


def free_bytes(device: Any) -> int | None:
    """What torch can still allocate on a CUDA device. None for others, which share the machine's memory."""
    import torch

    if torch.device(device).type != "cuda":
        return None
    kept_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept_for_reuse


def return_memory() -> None:
    """torch keeps freed GPU memory for itself, where accelerate and other processes take it to be in use."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
