"""The settings of a local model. conf/backend/local.yaml explains each."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from backends.errors import UserError
from backends.identity import hashed_fields
from backends.local import architectures
from backends.local.devices import ALL_GPUS, choose_device, choose_precision
from backends.local.weights import crop_size, read_config, resolve_revision, stored_bytes
from backends.validation import Count, Name, Switch

DECIDING = ("name", "revision", "dtype", "context", "processor")
_NOT_DECIDING = ("device", "gpu_dtype", "batch_size", "batching", "trust_remote_code", "crop")
_SMALL_BYTES = 8e8
"""Smaller weights are copied to float32, which is a little faster."""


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
    chat_template: str | None = None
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
        dtype = self.precision(choose_device(self.device))
        return replace(self, revision=resolve_revision(self.name, self.revision), dtype=dtype)

    def precision(self, device: str) -> str:
        dtype = choose_precision(self.dtype, device, self.gpu_dtype)
        unasked = dtype == "float16" and dtype not in (self.dtype, self.gpu_dtype)
        return "float32" if unasked and architectures.may_overflow_in_float16(self.config()) else dtype

    def config(self) -> architectures.Config:
        return read_config(self.name, self.revision)

    def batches_continuously(self) -> bool:
        own_code = self.trust_remote_code and "auto_map" in self.config()
        return self.batching == "auto" and not own_code and architectures.batches_continuously(self.config())

    def keeps_16_bits(self) -> bool:
        """Whether the weights stay as they are stored where the arithmetic is float32."""
        is_narrow = architectures.stored_dtype(self.config()) in ("bfloat16", "float16") and self.device != ALL_GPUS
        return is_narrow and self.batches_continuously() and stored_bytes(self.name, self.revision) > _SMALL_BYTES

    def loader_arguments(self) -> dict[str, Any]:
        """A model's own code may name modules in other repositories."""
        return {"trust_remote_code": self.trust_remote_code, "local_files_only": not self.trust_remote_code}

    def padded_to(self) -> dict[str, int] | None:
        """The height and width of a processor that would crop images unasked."""
        if self.crop or "do_center_crop" in self.processor:
            return None
        return crop_size(self.name, self.revision)

    def additions(self) -> dict[str, Any]:
        """What decides replies besides `DECIDING`. See `backends.identity`."""
        return hashed_fields(self, never=DECIDING + _NOT_DECIDING)
