"""Continuous batching: calls join and leave the batch between any two tokens.

transformers has its own, but it takes no images and cannot dictate a form's labels in mid-reply. This one drives the
model's own decoder layers, and replaces only their attention function.

How long a reply gets is not known beforehand. So calls are admitted by the length that they are likely to reach. Where
that was too low, the youngest is preempted: it gives up its keys and values, and later reads its tokens again.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakSet

import torch

from backends.local import devices
from backends.local.attention import PACKED, UNFUSED, Packing
from backends.local.batcher import Batcher, Job
from backends.local.checkpoint import Checkpoint
from backends.local.constrained_decoding import ReplyDecoder
from backends.local.cpu import is_faster_unfused, speed_up
from backends.local.embedding import Embedder, EncodedPrompt
from backends.local.kv_cache import CacheEntry, CacheFull, KVCache
from backends.local.memory import machine_bytes
from backends.local.prefix_cache import PrefixCache, block_keys

_TOKENS_PER_PASS = 600
_LONGEST_READ = 2048
"""A longer prompt takes several passes. In one, its attention mask would grow with the square of its length."""
_CPU_STATE_BYTES, _CPU_STATE_SHARE = 3e9, 0.2
"""The most that all models together keep beside their weights in the machine's own memory."""
_LEAST_STATE_BYTES, _STATE_BYTES_PER_CALL = 1.2e9, 56e6
"""A few calls gain little from a large cache, so there it grows with the calls that have waited at once."""
_GPU_STATE_SHARE = 0.7
"""Of what the weights and other programs leave. The rest is for activations and images."""
_PREFIX_SHARE = 1 / 6
_PLANNED_SHARE = 0.85
"""Of the KV cache. The rest is for replies that are longer than expected."""
_BATCHERS: WeakSet["ContinuousBatcher"] = WeakSet()


@dataclass(eq=False)
class _Sequence:
    job: Job
    decoder: ReplyDecoder
    prompt: EncodedPrompt
    tokens: list[int]
    """The prompt's, and all that are written so far."""
    entry: CacheEntry = field(init=False)
    """Only while it runs."""
    prefix_keys: list[bytes] = field(default_factory=list)

    @property
    def written(self) -> int:
        return len(self.tokens) - len(self.prompt.tokens)

    @property
    def read_to(self) -> int:
        """Where the next pass stops reading. Tokens that see one another are read together."""
        end = min(len(self.tokens), self.entry.length + _LONGEST_READ)
        return next((run.stop for run in self.prompt.mutual if end in run), end)


class ContinuousBatcher(Batcher):
    def __init__(self, checkpoint: Checkpoint, batch_size: int) -> None:
        super().__init__(checkpoint, batch_size)
        model = checkpoint.model
        self._dtype, self._device = model.dtype, model.device
        if not getattr(model, "is_quantized", False):
            speed_up(model)
        self._layers, self._head = model.get_decoder(), model.get_output_embeddings()
        self._layers.config._attn_implementation = PACKED
        self._unfused = is_faster_unfused(checkpoint.text_config, model)
        if checkpoint.sees and is_faster_unfused(model.config.vision_config, model):
            model.config.vision_config._attn_implementation = UNFUSED
        self._cache = KVCache(checkpoint.text_config, self._dtype, self._device)
        self._prefixes = PrefixCache()
        self._embedder = Embedder(checkpoint)
        self._running: list[_Sequence] = []
        self._begun: dict[Job, _Sequence] = {}
        """Of the waiting jobs, those that are encoded or partly written."""
        self._admitting: list[Job] = []
        self._reply_lengths: deque[int] = deque(maxlen=64)
        self._most_calls = 0
        self._cpu_bytes = min(_CPU_STATE_BYTES, _CPU_STATE_SHARE * machine_bytes())
        _BATCHERS.add(self)

    @property
    def load(self) -> int:
        return len(self.waiting) + len(self._running)

    def step(self) -> None:
        try:
            self._measure()
            self._widen()
            self._admit()
            if self._running:
                self._advance(self._forward())
        except Exception as error:
            jobs = list(dict.fromkeys([*(sequence.job for sequence in self._running), *self._admitting]))
            self._running, self._admitting = [], []
            for job in jobs:
                self._begun.pop(job, None)
            self.release()
            self.recover(jobs, error)
        self.partly_done = sum(len(own.tokens) / length for own, length in self._likely_lengths(self._running))

    def release(self) -> None:
        while self._running:
            self._preempt(self._running.pop())
        self._cache.clear()
        self._prefixes.clear()
        self._embedder.clear()

    def _measure(self) -> None:
        """Again for each pass, since another model may have come to the same GPU."""
        free = devices.free_bytes(self._device)
        if free is None:
            self._most_calls = max(self._most_calls, self.load)
            others = sum(
                other._bytes_held() for other in _BATCHERS.copy() if other is not self and other._device == self._device
            )
            shared = min(self._cpu_bytes, max(_LEAST_STATE_BYTES, _STATE_BYTES_PER_CALL * self._most_calls))
            state_bytes = max(shared - others, shared / 4)
        else:
            state_bytes = _GPU_STATE_SHARE * (free + self._bytes_held())
        self._prefixes.limit(int(state_bytes * _PREFIX_SHARE))
        self._cache.max_bytes = state_bytes * (1 - _PREFIX_SHARE)

    def _bytes_held(self) -> int:
        return self._cache.bytes_held + self._prefixes.bytes_held

    def _widen(self) -> None:
        index = 0
        while index < len(self._running):
            try:
                self._cache.widen(self._running[index].entry, len(self._running[index].tokens))
                index += 1
            except CacheFull:
                self._cache.remove(self._running[-1].entry)
                self._preempt(self._running.pop())

    def _preempt(self, sequence: _Sequence) -> None:
        del sequence.entry
        self._begun[sequence.job] = sequence
        self.waiting.appendleft(sequence.job)

    def _admit(self) -> None:
        tokens = 0
        being_read: set[bytes] = set()
        postponed: list[Job] = []
        planned = self._likely_bytes(self._running) if self.waiting else 0
        while self.waiting and tokens < _TOKENS_PER_PASS and len(postponed) < 4 and self._may_join(self.waiting[0]):
            job = self.waiting.popleft()
            self._admitting = [*postponed, job]
            if not (sequence := self._begun.get(job) or self._begin(job)):
                continue
            needed = self._likely_bytes([sequence])
            if self._running and planned + needed > _PLANNED_SHARE * self._cache.usable:
                postponed.append(job)
                break
            keys = block_keys(sequence.tokens, {start: own.digest for start, own in sequence.prompt.images.items()})
            unknown = keys[self._prefixes.known(keys) :]
            if unknown and unknown[0] in being_read:
                postponed.append(job)  # After this pass its beginning is in the prefix cache.
                continue
            being_read.update(unknown[:1])
            sequence.entry, sequence.prefix_keys = self._cache.add(len(sequence.tokens) + 1), keys
            self._prefixes.restore(keys, sequence.entry)
            self._running.append(self._begun.pop(job))
            tokens += len(sequence.tokens) - sequence.entry.length
            planned += needed
        self._admitting = []
        self.waiting.extendleft(reversed(postponed))

    def _begin(self, job: Job) -> _Sequence | None:
        prompt = self._embedder.encode(job.call)
        try:
            decoder = ReplyDecoder(self.checkpoint, job.call, len(prompt.tokens))
        except Exception as error:
            job.future.set_exception(error)
            return None
        self._begun[job] = _Sequence(job, decoder, prompt, prompt.tokens + decoder.opening)
        return self._begun[job]

    def _may_join(self, job: Job) -> bool:
        if not self._running:
            return True
        return len(self._running) < self.batch_size and not job.alone and not self._running[0].job.alone

    def _likely_bytes(self, sequences: list[_Sequence]) -> int:
        return sum(self._cache.bytes_for(length) for _, length in self._likely_lengths(sequences))

    def _likely_lengths(self, sequences: list[_Sequence]) -> Iterator[tuple[_Sequence, int]]:
        """Their tokens at their ends. Until a reply has ended, each is expected to reach its limit."""
        lengths = self._reply_lengths
        usual = sum(lengths) // len(lengths) if lengths else self.checkpoint.context
        for sequence in sequences:
            reply = min(sequence.decoder.most_tokens, max(usual, sequence.written * 5 // 4))
            yield sequence, len(sequence.prompt.tokens) + max(reply, sequence.written + 1)

    def _forward(self) -> torch.Tensor:
        """Read every sequence's new tokens. Returns the logits after each."""
        running = self._running
        feeds = [(sequence.entry, sequence.read_to - sequence.entry.length) for sequence in running]
        mutual = {sequence.entry: sequence.prompt.mutual for sequence in running}
        hidden = self._layers(
            **self._embedder.inputs([(own.prompt, own.tokens[: own.read_to], own.entry.length) for own in running]),
            use_cache=False,
            packing=Packing(feeds, self._dtype, self._device, mutual, self._unfused),
        ).last_hidden_state[0]
        for entry, count in feeds:
            entry.length += count
        last = torch.tensor([count for _, count in feeds], device=self._device).cumsum(0) - 1
        logits: torch.Tensor = self._head(hidden[last]).float().cpu()
        return logits

    def _advance(self, logits: torch.Tensor) -> None:
        for sequence, row in zip(self._running, logits, strict=True):
            if sequence.entry.length < len(sequence.tokens):
                continue
            self._prefixes.keep(sequence.prefix_keys, sequence.entry)
            sequence.prefix_keys = []
            sequence.tokens += sequence.decoder.advance(row)
            if reply := sequence.decoder.reply:
                self._cache.remove(sequence.entry)
                self._reply_lengths.append(reply.output_tokens)
                self.finish(sequence.job, reply)
        self._running = [sequence for sequence in self._running if sequence.decoder.reply is None]
