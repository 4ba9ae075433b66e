"""The settings of a local model. conf/backend/local.yaml explains each."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from backends.identity import hashed_fields
from backends.local.devices import choose_device, choose_precision
from backends.local.weights import read_config, resolve_revision
from backends.validation import Count, Name, Switch

DECIDING = ("name", "revision", "dtype", "context", "processor")
_NOT_DECIDING = ("device", "gpu_dtype", "batch_size", "batching", "trust_remote_code")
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
    batching: str = "auto"
    processor: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: Switch = False
    thinking: Switch = False
    bits: Literal[8, 4] | None = None
    int8: Switch = False

    def pinned(self) -> "LocalSettings":
        """With the revision and precision that `auto` stands for on this machine."""
        dtype = choose_precision(self.dtype, choose_device(self.device), self.gpu_dtype)
        if dtype == "float16" and self.dtype == "auto" and not self.gpu_dtype and self.overflows_in_float16():
            dtype = "float32"
        return replace(self, revision=resolve_revision(self.name, self.revision), dtype=dtype)

    def overflows_in_float16(self) -> bool:
        return read_config(self.name, self.revision).get("model_type") in _OVERFLOW_IN_FLOAT16

    def additions(self) -> dict[str, Any]:
        """What decides replies besides `DECIDING`. See `backends.identity`."""
        return hashed_fields(self, never=DECIDING + _NOT_DECIDING)
