"""Images and sentences as vectors of length 1, under small encoders."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from backends.errors import StopRun, UserError
from backends.local.cores import borrowed_cores
from backends.local.weights import choose_device, model_folder
from backends.redaction import describe_error

_lock = threading.Lock()


def embed_images(encoder: str, images: Sequence[Image.Image]) -> NDArray[np.float32]:
    """A vision transformer's class token joined to its mean patch, or a convolutional network's mean feature."""
    with _lock, borrowed_cores(), torch.inference_mode():
        processor, model = _load(encoder, sees=True)
        pixels = processor(images=[image.convert("RGB") for image in images], return_tensors="pt")["pixel_values"]
        tower = getattr(model, "vision_model", model)  # CLIP and SigLIP also hold a text model.
        states = tower(pixel_values=pixels.to(model.device)).last_hidden_state
        if states.ndim == 4:
            return _unit(states.mean((2, 3)))
        return _unit(torch.cat([states[:, 0], states[:, 1:].mean(1)], 1))


def embed_texts(encoder: str, texts: Sequence[str]) -> NDArray[np.float32]:
    with _lock, borrowed_cores(), torch.inference_mode():
        tokenizer, model = _load(encoder, sees=False)
        inputs = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(model.device)
        return _unit((model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))


@cache
def _load(encoder: str, sees: bool) -> tuple[Any, Any]:
    transformers.utils.logging.disable_progress_bar()
    reader = transformers.AutoImageProcessor if sees else transformers.AutoTokenizer
    try:
        folder = model_folder(encoder)
        model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(choose_device("auto"))
        return reader.from_pretrained(folder), model
    except (OSError, ValueError, UserError) as error:
        kind = "images" if sees else "text"
        raise StopRun(f"{encoder} cannot be loaded as an encoder of {kind}: {describe_error(error)}") from error


def _unit(vectors: torch.Tensor) -> NDArray[np.float32]:
    unit: NDArray[np.float32] = torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()
    return unit
