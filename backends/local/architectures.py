"""What is known of a model from its config.json."""

from typing import Any

Config = dict[str, Any]

_DECODERS = {"llama", "mistral", "qwen2", "qwen3", "smollm3", "glm", "glm4", "gemma3_text"}
_DECODERS |= {"qwen2_5_vl", "qwen2_5_vl_text", "qwen3_vl_text"}
_VISION_MODELS = {"idefics3", "smolvlm", "llava", "deepseek_vl", "deepseek_vl_hybrid"}
_VISION_MODELS |= {"qwen2_5_vl", "qwen3_vl", "gemma3", "internvl"}
"""In these, an image's features do not depend on the other images of its call."""
_WITHIN_FLOAT16 = {"llama", "mistral", "smollm3", "qwen3", "qwen3_vl_text", "glm"}
"""Other decoders, such as those of Gemma, Qwen2.5-VL and GLM-4-0414, can reach values beyond its range."""


def _decoder(config: Config) -> Config:
    """Some files have its settings at the top, and some of LLaVA's leave out its type."""
    kind = config.get("model_type")
    return {"model_type": "llama" if kind == "llava" else kind, **(config.get("text_config") or config)}


def stored_dtype(config: Config) -> str | None:
    return next(
        (own[key] for own in (config, _decoder(config)) for key in ("dtype", "torch_dtype") if own.get(key)), None
    )


def may_overflow_in_float16(config: Config) -> bool:
    return _decoder(config).get("model_type") not in _WITHIN_FLOAT16


def batches_continuously(config: Config) -> bool:
    text = _decoder(config)
    rope = str([text.get("rope_parameters"), text.get("rope_scaling")])
    return (
        text.get("model_type") in _DECODERS
        and ("vision_config" not in config or config["model_type"] in _VISION_MODELS)
        and not any(kind in rope for kind in ("dynamic", "longrope"))  # These depend on the batch's longest sequence.
        and not any(text.get(name) for name in ("final_logit_softcapping", "use_bidirectional_attention"))
    )


def most_images(config: Config) -> int | None:
    """LLaVA-1.5, LLaVA-Med and LLaVA-NeXT never saw two. Pixtral has their model type, but not their CLIP."""
    tower = (config.get("vision_config") or {}).get("model_type", "clip_vision_model")
    return 1 if config.get("model_type") in ("llava", "llava_next") and tower == "clip_vision_model" else None
