"""Continuous batching: calls join and leave the batch between any two tokens.

transformers has its own, but it takes no images and cannot dictate a form's labels in mid-reply. This one drives the
model's own decoder layers, and replaces only their attention function.
"""

from dataclasses import dataclass

import torch

from backends.local.attention import IMPLEMENTATION, Packing, Place, Shelves
from backends.local.batcher import Batcher, Job
from backends.local.checkpoint import Checkpoint
from backends.local.embedding import Embedder
from backends.local.prefixes import PrefixCache, block_keys
from backends.local.prepack import prepack, release_files
from backends.local.writer import Writer

# Decoders with plain causal attention and positions, and vision models that only swap features in for placeholders.
_DECODERS = {"llama", "mistral", "qwen2", "qwen3", "smollm3", "glm", "glm4"}
_VISION_MODELS = {"idefics3", "smolvlm", "llava", "deepseek_vl", "deepseek_vl_hybrid"}
_TOKENS_PER_PASS = 600
_CPU_STATE_BYTES = 2 * 2**30


def supports(checkpoint: Checkpoint) -> bool:
    text = checkpoint.text_config
    rope = (getattr(text, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        text.model_type in _DECODERS
        and not getattr(text, "sliding_window", None)
        and rope not in ("dynamic", "longrope")  # These depend on the longest sequence in the batch.
        and (not checkpoint.sees or checkpoint.model.config.model_type in _VISION_MODELS)
    )


@dataclass(eq=False)
class _Sequence:
    job: Job
    writer: Writer
    place: Place
    feed: torch.Tensor
    """Embeddings that the next pass reads."""
    prefix_keys: list[bytes]


class ContinuousBatcher(Batcher):
    def __init__(self, checkpoint: Checkpoint, batch_size: int) -> None:
        super().__init__(checkpoint, batch_size)
        model = checkpoint.model
        self._dtype, self._device = model.dtype, model.device
        release_files(prepack(model))
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()
        model.get_decoder().config._attn_implementation = IMPLEMENTATION
        on_cuda = self._device.type == "cuda"
        self._state_bytes = torch.cuda.mem_get_info(self._device)[0] // 3 if on_cuda else _CPU_STATE_BYTES
        self._shelves = Shelves(checkpoint.text_config, self._dtype, self._device)
        self._prefixes = PrefixCache(self._state_bytes // 3)
        self._embedder = Embedder(checkpoint)
        self._running: list[_Sequence] = []
        self._admitting: list[Job] = []

    @property
    def load(self) -> int:
        return len(self.waiting) + len(self._running)

    def step(self) -> None:
        try:
            self._admit()
            if self._running:
                self._advance(self._forward())
        except Exception as error:
            jobs = [sequence.job for sequence in self._running] + self._admitting
            self._running, self._admitting = [], []
            self._shelves.clear()
            self._prefixes.clear()
            self.recover(jobs, error)

    def _admit(self) -> None:
        tokens = 0
        being_read: set[bytes] = set()
        postponed: list[Job] = []
        while self.waiting and tokens < _TOKENS_PER_PASS and len(postponed) < 4 and self._has_room(self.waiting[0]):
            job = self.waiting.popleft()
            self._admitting = [*postponed, job]
            prompt = self._embedder.encode(job.call)
            try:
                writer = Writer(self.checkpoint, job.call, len(prompt.tokens))
            except Exception as error:
                job.future.set_exception(error)
                continue
            ids = prompt.tokens + writer.opening
            keys = block_keys(ids, {position: image.digest for position, image in prompt.images.items()})
            unknown = keys[self._prefixes.known(keys) :]
            if unknown and unknown[0] in being_read:
                postponed.append(job)  # After this pass its beginning is in the prefix cache.
                continue
            being_read.update(unknown[:1])
            place = self._shelves.add(len(ids) + 1)
            self._prefixes.restore(keys, place)
            feed = self._embedder.embed(ids, prompt)[place.length :]
            self._running.append(_Sequence(job, writer, place, feed, keys))
            tokens += len(feed)
        self._admitting = []
        self.waiting.extendleft(reversed(postponed))

    def _has_room(self, job: Job) -> bool:
        if not self._running:
            return True
        if job.alone or self._running[0].job.alone:
            return False
        return len(self._running) < self.batch_size and self._shelves.bytes_in_use < self._state_bytes

    def _forward(self) -> torch.Tensor:
        """Read every sequence's feed. Returns the logits after each."""
        feeds = [(sequence.place, len(sequence.feed)) for sequence in self._running]
        for place, count in feeds:
            self._shelves.widen(place, place.length + count)
        positions = [position for place, count in feeds for position in range(place.length, place.length + count)]
        hidden = self._decoder(
            inputs_embeds=torch.cat([sequence.feed for sequence in self._running])[None],
            position_ids=torch.tensor([positions], device=self._device),
            use_cache=False,
            packing=Packing(feeds, self._dtype, self._device),
        ).last_hidden_state[0]
        for place, count in feeds:
            place.length += count
        last = torch.tensor([count for _, count in feeds], device=self._device).cumsum(0) - 1
        logits: torch.Tensor = self._head(hidden[last]).float().cpu()
        return logits

    def _advance(self, logits: torch.Tensor) -> None:
        for sequence, row in zip(self._running, logits, strict=True):
            self._prefixes.keep(sequence.prefix_keys, sequence.place)
            sequence.prefix_keys = []
            tokens = sequence.writer.advance(row)
            if sequence.writer.reply is None:
                sequence.feed = self._embedder.embed(tokens)
            else:
                sequence.place.shelf.vacate(sequence.place.row)
                sequence.job.future.set_result(sequence.writer.reply)
        self._running = [sequence for sequence in self._running if sequence.writer.reply is None]
