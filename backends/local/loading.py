"""Loads a checkpoint's weights and processor through transformers, and says why where that cannot work."""

import logging
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from backends.errors import UserError
from backends.local.devices import ALL_GPUS
from backends.local.settings import LocalSettings
from backends.local.weights import model_folder
from backends.local.widening import widened

logger = logging.getLogger(__name__)

# Rounding these costs accuracy, and saves little.
_NEVER_QUANTIZED = ["lm_head", ".*(vision|visual|projector|connector|aligner).*"]


def check_format(config: dict[str, Any], trust_remote_code: bool) -> None:
    """Refuse, from its config.json, a checkpoint that no version of transformers reads by itself."""
    kind, own_code = config.get("model_type", ""), "auto_map" in config
    if "mm_vision_tower" in config and "text_config" not in config and not (own_code and trust_remote_code):
        raise UserError(
            "it is in the format of LLaVA's own code, which transformers does not read. Choose a converted checkpoint, "
            "whose name usually ends in -hf: model=llava_med for LLaVA-Med, and model=llava for LLaVA-1.5"
        )
    if kind == "internvl_chat":
        raise UserError(
            "it is in the format of InternVL's own code. Choose the converted checkpoint, whose name ends in -HF, as "
            "model=internvl does"
        )
    if own_code and not trust_remote_code and kind not in transformers.CONFIG_MAPPING:
        raise UserError(
            "it brings code of its own. If you trust its authors to run that on this machine, set "
            "trust_remote_code=true for it, and pin its revision"
        )


def load_processor(folder: Path, sees: bool, arguments: dict[str, Any]) -> Any:
    if not sees:
        return transformers.AutoTokenizer.from_pretrained(folder, **arguments)
    # A copy, since processors write into their arguments, and these are part of the model's identity.
    others = deepcopy({name: value for name, value in arguments.items() if name != "backend"})
    processor = transformers.AutoProcessor.from_pretrained(folder, **others)
    if type(getattr(processor, "image_processor", None)).__module__.startswith("transformers."):
        # torchvision resizes to other pixels than Pillow, and transformers would choose by what is installed.
        # The whole processor cannot be asked for Pillow, since its part for videos has no such version.
        defaults: dict[str, Any] = {"backend": "pil"}
        if "size" in arguments:
            # In Qwen2.5-VL's files these two overrule it, even in the copy that the tokenizer keeps for each call.
            defaults |= {"min_pixels": None, "max_pixels": None}
            processor.tokenizer.init_kwargs["size"] = deepcopy(arguments["size"])
        images = transformers.AutoImageProcessor.from_pretrained(folder, **deepcopy(defaults | arguments))
        processor.image_processor = images
    return processor


def load_model(settings: LocalSettings, config: Any, device: str) -> Any:
    folder = model_folder(settings.name, settings.revision, code=settings.trust_remote_code)
    sees, offered = hasattr(config, "vision_config"), getattr(config, "auto_map", {})
    foreign = not type(config).__module__.startswith("transformers.")
    as_text = not sees or (foreign and "AutoModelForImageTextToText" not in offered)
    loader: Any = transformers.AutoModelForCausalLM if as_text else transformers.AutoModelForImageTextToText
    placement = _placement(config, device, settings.dtype, settings.bits)
    widens = settings.dtype == "float32" and not placement and settings.keeps_16_bits()
    dtype = config.dtype or config.get_text_config().dtype if widens else getattr(torch, settings.dtype)
    model = load_whole(loader, folder, dtype=dtype, **placement, **settings.loader_arguments())
    if device == ALL_GPUS and {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        logger.warning("The GPUs hold only a part of this model, which makes it very slow. Try bits=8 or bits=4.")
    model = model if placement else model.to(device)
    return widened(model) if widens else model


def load_whole(loader: Any, folder: Path, **arguments: Any) -> Any:
    """transformers would draw the weights that a checkpoint lacks at random. No result here uses a pooler's."""
    model, report = loader.from_pretrained(folder, output_loading_info=True, **arguments)
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise UserError(
            f"its files lack {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}. Save or "
            "download the whole model again, with any adapter merged into it"
        )
    return model


def _placement(config: Any, device: str, dtype: str, bits: int | None) -> dict[str, Any]:
    """Arguments for a model that cannot be moved once it is loaded."""
    quantized = getattr(config, "quantization_config", None)
    if bits and quantized:
        raise UserError("its weights are quantized already. Drop the setting bits")
    if not (bits or quantized or device == ALL_GPUS):
        return {}
    if lacking := [name for name in ("accelerate", *["bitsandbytes"] * bool(bits)) if not find_spec(name)]:
        raise UserError(f"these settings need the extra `gpu`. Run make setup, or pip install {' '.join(lacking)}")
    placement: dict[str, Any] = {"device_map": "auto" if device == ALL_GPUS else {"": device}}
    if bits:
        placement["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_8bit=bits == 8,
            load_in_4bit=bits == 4,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=getattr(torch, dtype),
            llm_int8_skip_modules=_NEVER_QUANTIZED,
        )
    return placement
