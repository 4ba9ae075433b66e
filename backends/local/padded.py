"""Padded batches through `generate`, for any architecture. With batches of one it is the benchmark's baseline."""

import math
import time
from collections import deque

import torch
from transformers import GenerationConfig, LogitsProcessorList

from backends.calls import Call
from backends.errors import CallFailed
from backends.local.batcher import Batcher, Job
from backends.local.checkpoint import Checkpoint
from backends.local.constrained_decoding import ReplyDecoder, most_tokens

_QUIET_SECONDS = 0.1
"""A stage is complete once no call has come for this long."""


class PaddedBatcher(Batcher):
    """As evaluation kits do it, the waiting calls are sorted by length and cut into batches."""

    def __init__(self, checkpoint: Checkpoint, batch_size: int, staged: bool = False) -> None:
        super().__init__(checkpoint, batch_size)
        self._staged = staged

    def step(self) -> None:
        count = 0
        while count < (count := len(self.waiting)) and self._staged:
            time.sleep(_QUIET_SECONDS)
        stage = sorted((self.waiting.popleft() for _ in range(count)), key=lambda job: -_length(job.call))
        while stage:
            alike = [job for job in stage if _shape(job.call) == _shape(stage[0].call) and not job.alone]
            jobs = stage[:1] if stage[0].alone else alike[: self.batch_size]
            stage = [job for job in stage if job not in jobs]
            try:
                self._generate(jobs)
            except Exception as error:
                self.recover(jobs, error)

    def _generate(self, jobs: list[Job]) -> None:
        checkpoint = self.checkpoint
        inputs = checkpoint.tensors([job.call for job in jobs])
        decoders = []
        for job, length in zip(jobs, inputs["attention_mask"].sum(1).tolist(), strict=True):
            try:
                decoders.append(ReplyDecoder(checkpoint, job.call, length))
            except CallFailed as error:
                job.future.set_exception(error)
        if len(decoders) < len(jobs):
            self.waiting.extendleft(job for job in jobs if not job.future.done())
            return
        end = min(checkpoint.end_tokens)
        unsent = [deque(decoder.opening) for decoder in decoders]

        def dictate(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            forced = torch.full_like(scores, -math.inf)
            for row, (job, decoder, tokens) in enumerate(zip(jobs, decoders, unsent, strict=True)):
                if not tokens and decoder.reply is None:
                    tokens.extend(decoder.advance(scores[row].float().cpu()))
                    if decoder.reply is not None:
                        self.finish(job, decoder.reply)
                forced[row, tokens.popleft() if tokens else end] = 0
            return forced

        # A checkpoint's own sampling defaults, such as a repetition penalty, must not bend greedy decoding.
        checkpoint.model.generation_config = GenerationConfig(
            do_sample=False, use_cache=True, eos_token_id=end, pad_token_id=checkpoint.tokenizer.pad_token_id
        )
        checkpoint.model.generate(
            **inputs,
            max_new_tokens=2 * max(decoder.most_tokens for decoder in decoders) + 1,
            logits_processor=LogitsProcessorList([dictate]),
        )
        if not all(job.future.done() for job in jobs):
            raise CallFailed("error", "generation ended before the reply was complete")


def _shape(call: Call) -> tuple[int, int]:
    return len(call.pictures), most_tokens(call)


def _length(call: Call) -> int:
    return sum(len(turn.text) for turn in call.turns)
