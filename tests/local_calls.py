"""Calls to local models, and what transformers' own `generate` makes of them."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from backends.budget import Budget
from backends.calls import Call, Picture, Turn
from backends.imaging.images import png_url
from backends.local.batcher import Job
from backends.local.engine import LocalEngine, LocalSettings


def engine(name, **settings):
    return LocalEngine(
        LocalSettings(name, **{"dtype": "float32", "device": "cpu", "crop": False, **settings}), None, Budget()
    )


def picture(seed):
    pixels = np.random.default_rng(seed).integers(0, 255, (4, 5, 3), dtype=np.uint8)
    return Picture(png_url(Image.fromarray(pixels).resize((50 + 30 * seed, 40))).partition(",")[2])


def calls(sees, images=((0,), (1,), (0,), (), (1, 0), (2,))):
    """Of unequal length, with shared beginnings and mixed images."""
    text = "Say what you know about the {} in this picture. "
    turns = [
        Turn("user", text.format("lung") * 2 + text.format(n) * (n * n), tuple(map(picture, own)) if sees else ())
        for n, own in enumerate(images)
    ]
    return [Call((turn,), 5 + n) for n, turn in enumerate(turns)]


def together(model, batch):
    with ThreadPoolExecutor(len(batch)) as pool:
        return list(pool.map(model.reply, batch))


def at_once(batcher, batch):
    """With no threads, so that the batches are the same every time."""
    jobs = [Job(call) for call in batch]
    batcher.waiting.extend(jobs)
    with torch.inference_mode():
        while batcher.load:
            batcher.step()
    return [job.future.result() for job in jobs]


def by_generate(checkpoint, call):
    """The text and the confidence that `generate` gives, unbatched."""
    inputs = checkpoint.tensors([call])

    def no_blank_reply(ids, scores):
        blank = not checkpoint.text_of(ids[0, inputs["input_ids"].shape[1] :].tolist()).strip()
        return scores.index_fill(1, torch.tensor(sorted(checkpoint.end_tokens)), -math.inf) if blank else scores

    found = checkpoint.model.generate(
        **inputs,
        max_new_tokens=call.max_tokens,
        logits_processor=[no_blank_reply],
        do_sample=False,
        eos_token_id=sorted(checkpoint.end_tokens),
        output_scores=True,
        return_dict_in_generate=True,
    )
    tokens = found.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    logprobs = [
        float(scores[0].log_softmax(0)[token])
        for token, scores in zip(tokens, found.scores, strict=True)
        if token not in checkpoint.end_tokens
    ]
    return checkpoint.tokenizer.decode(tokens, skip_special_tokens=True).strip(), math.exp(np.mean(logprobs))
