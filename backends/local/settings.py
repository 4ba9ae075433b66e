"""The settings of a local model. conf/backend/local.yaml explains each."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from backends.errors import UserError
from backends.identity import hashed_fields
from backends.local.devices import choose_device, choose_precision
from backends.local.weights import crop_size, read_config, resolve_revision
from backends.validation import Count, Name, Switch

DECIDING = ("name", "revision", "dtype", "context", "processor")
_NOT_DECIDING = ("device", "gpu_dtype", "batch_size", "batching", "trust_remote_code", "crop")
_OVERFLOW_IN_FLOAT16 = ("gemma3", "gemma3_text", "gemma3n", "gemma3n_text")


@dataclass(frozen=True)
class LocalSettings:
    name: str
    revision: Name | None = None
    device: str = "auto"
    dtype: str = "auto"
    gpu_dtype: str | None = None
    context: Count | None = None
    batch_size: Count = 128
    batching: Literal["auto", "plain", "staged"] = "auto"
    processor: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: Switch = False
    thinking: Switch = False
    bits: Literal[8, 4] | None = None
    crop: Switch = True
    """The default is for stored settings that lack it. conf/backend/local.yaml has false."""
    int8: Switch = False
    """Only stored settings have it."""

    def pinned(self) -> "LocalSettings":
        """With the revision and precision that `auto` stands for on this machine."""
        if self.int8:
            raise UserError("int8 is gone. For 8 bits on a CPU, serve a Q8_0 file with llama.cpp: llm=llamacpp.")
        dtype = choose_precision(self.dtype, choose_device(self.device), self.gpu_dtype)
        if dtype == "float16" and self.dtype == "auto" and not self.gpu_dtype and self.overflows_in_float16():
            dtype = "float32"
        return replace(self, revision=resolve_revision(self.name, self.revision), dtype=dtype)

    def overflows_in_float16(self) -> bool:
        return read_config(self.name, self.revision).get("model_type") in _OVERFLOW_IN_FLOAT16

    def padded_to(self) -> dict[str, int] | None:
        """The height and width of a processor that would crop images unasked."""
        if self.crop or "do_center_crop" in self.processor:
            return None
        return crop_size(self.name, self.revision)

    def additions(self) -> dict[str, Any]:
        """What decides replies besides `DECIDING`. See `backends.identity`."""
        return hashed_fields(self, never=DECIDING + _NOT_DECIDING)
