"""The real batcher on a simulated GPU, whose sizes are scaled from a tiny model to LLaVA-7B."""

import random
import threading
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from backends.calls import Call, Turn
from backends.errors import CallFailed, StopRun
from backends.local import devices
from backends.local import engine as engines
from backends.local.batcher import Job
from backends.local.engine import unload
from backends.local.kv_cache import Bucket, CacheFull, KVCache
from backends.local.scheduler import SCHEDULER
from tests.local_calls import at_once, calls, engine
from tests.tiny_current import save_current, small_tokenizer

pytestmark = pytest.mark.slow
BYTES_PER_TOKEN = 4 * 2**19
"""Each token stands for four of LLaVA-7B's, which take half a mebibyte each."""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_current("qwen3", tmp_path_factory.mktemp("memory"), tokenizer=small_tokenizer())


@pytest.fixture(autouse=True)
def fresh():
    unload()


@pytest.fixture
def card(monkeypatch):
    """Counts every bucket's tensor for as long as anything refers to it, so also both copies of one that grows."""
    card = SimpleNamespace(held=0, peak=0, caches=[])
    resize = Bucket.resize

    def used():
        return card.held + sum(cache.bytes_held for cache in card.caches)

    def count(change):
        card.held += change
        card.peak = max(card.peak, used())

    def counted(bucket, rows):
        old = bucket.states
        resize(bucket, rows)
        count(bucket.states.nbytes)
        weakref.finalize(bucket.states, count, -bucket.states.nbytes)
        del old

    monkeypatch.setattr(Bucket, "resize", counted)
    monkeypatch.setattr(devices, "free_bytes", lambda device: card.size - used())
    return card


def scaled(card, batcher, gibibytes):
    card.size = gibibytes * 2**30 // BYTES_PER_TOKEN * batcher._cache.bytes_per_token
    card.caches.append(batcher._prefixes)
    batcher.checkpoint.end_tokens = {batcher.checkpoint.tokenizer.pad_token_id}
    batcher._head.register_forward_hook(lambda _, __, logits: logits.index_fill(1, ends(batcher), -99))


def ends(batcher):
    return torch.tensor(list(batcher.checkpoint.end_tokens))


def batch_sizes(batcher, monkeypatch, fails=lambda size: False):
    sizes, forward = [], batcher._forward

    def watched():
        sizes.append(len(batcher._running))
        if fails(sizes[-1]):
            raise torch.OutOfMemoryError
        return forward()

    monkeypatch.setattr(batcher, "_forward", watched)
    return sizes


def test_long_replies_stay_within_ten_gibibytes(tiny, card, monkeypatch):
    batcher = engine(tiny).load()
    scaled(card, batcher, 10)
    sizes = batch_sizes(batcher, monkeypatch)
    at_once(batcher, [Call((Turn("user", "Short?"),), 2)])  # The long replies then come as a surprise.
    batch = [Call((Turn("user", f"Case {n}. " + "lung " * 160),), 450 // 4) for n in range(16)]
    assert [reply.output_tokens for reply in at_once(batcher, batch)] == [450 // 4] * 16
    assert 0.5 * card.size < card.peak <= 0.7 * card.size and max(sizes) >= 8
    assert card.held == 0


def test_a_reply_that_was_preempted_goes_on_unchanged(tiny, card, monkeypatch):
    batcher = engine(tiny).load()
    scaled(card, batcher, 100)
    batch = [Call((Turn("user", f"Case {n}. " + "lung " * (100 + n)),), 30, 1.0, n) for n in range(6)]
    expected = [reply.text for reply in at_once(batcher, batch)]
    batcher._reply_lengths.extend([1] * 64)
    batcher.release()
    card.size //= 30
    set_aside, aside = batcher._preempt, []
    monkeypatch.setattr(batcher, "_preempt", lambda sequence: aside.append(sequence.written) or set_aside(sequence))
    assert [reply.text for reply in at_once(batcher, batch)] == expected
    assert aside and min(aside) > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_keeps_its_contents_and_its_limit(card, seed):
    config = SimpleNamespace(num_attention_heads=1, hidden_size=1, num_hidden_layers=1)
    cache, luck, entries = KVCache(config, torch.float32, torch.device("cpu")), random.Random(seed), {}
    cache.max_bytes = 20_000 * cache.bytes_per_token
    refused = 0
    for name in range(1, 1500):
        entry = luck.choice(list(entries)) if entries and luck.random() < 0.55 else None
        try:
            if entry and (luck.random() < 0.5 or entry.length > 1500):
                cache.remove(entry)
                del entries[entry]
                continue
            length = (entry.length if entry else 0) + luck.randrange(1, 400)
            if entry:
                assert (entry.span(0, entry.length) == entries[entry]).all()
                cache.widen(entry, length)
                assert (entry.span(0, entry.length) == entries[entry]).all()
            entry = entry or cache.add(length)
            entry.length, entries[entry] = length, name
            entry.span(0, length).fill_(name)
        except CacheFull:
            refused += 1
            assert cache.bytes_in_use + cache.bytes_for(length) > cache.usable
    assert refused and card.peak <= cache.max_bytes


def test_the_batch_is_halved_while_memory_is_short_and_grows_back(tiny, monkeypatch):
    batcher = engine(tiny, batch_size=8).load()
    batch = [Call((Turn("user", f"{n} lungs?"),), 2) for n in range(8)]
    expected = [reply.text for reply in at_once(batcher, batch)]
    most = [1]
    sizes = batch_sizes(batcher, monkeypatch, lambda size: size > most[0])
    assert [reply.text for reply in at_once(batcher, batch * 4)] == expected * 4
    assert sum(size > 1 for size in sizes) <= 6  # It tries again ever more rarely.
    most[0] = 8
    at_once(batcher, batch * 22)
    assert batcher.batch_size == 8 and 8 in sizes[-6:]


@pytest.mark.parametrize("batching", ["auto", "plain"])
def test_a_call_that_is_too_large_fails_alone_and_leaves_the_batch_size(tiny, batching):
    batcher = engine(tiny, batch_size=4, batching=batching).load()

    def cramped(_, inputs):
        if inputs[0].numel() > 300:
            raise torch.OutOfMemoryError

    batcher.checkpoint.model.get_input_embeddings().register_forward_pre_hook(cramped)
    small = [Call((Turn("user", f"{n} lungs?"),), 2) for n in range(3)]
    with pytest.raises(CallFailed, match="OutOfMemoryError.*bits"):
        at_once(batcher, [*small, Call((Turn("user", "lung " * 400),), 2)])
    assert batcher.batch_size == 4


@pytest.mark.parametrize(
    "words",
    [
        "MPS backend out of memory (MPS allocated: 9.0 GB)",
        "Invalid buffer size: 14.39 GB",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
    ],
)
def test_each_librarys_words_for_a_lack_of_memory_halve_the_batch(tiny, words):
    batcher = engine(tiny).load()
    batcher.recover([Job(call) for call in calls(False)], RuntimeError(words))
    assert batcher.batch_size == 3


def test_a_working_model_makes_way_while_another_loads(tiny, card, monkeypatch):
    first = engine(tiny)
    batcher, (call,) = first.load(), [replace(own, max_tokens=40) for own in calls(False)[:1]]
    scaled(card, batcher, 10)
    expected, begun, held = first.reply(call).text, threading.Event(), []
    forward = batcher._forward

    def slowly():
        if not begun.is_set():
            begun.set()
            while not SCHEDULER._queue.locked():
                pass
        return forward()

    monkeypatch.setattr(batcher, "_forward", slowly)
    replies = []
    worker = threading.Thread(target=lambda: replies.append(first.reply(call).text))
    worker.start()
    begun.wait()
    with engines._cleared("cuda"):
        held.append((batcher.load, card.held, batcher._prefixes.bytes_held))
    worker.join()
    assert held == [(1, 0, 0)] and replies == [expected]


def test_unloading_frees_the_weights_and_hands_the_card_back(tiny, monkeypatch):
    model = engine(tiny)
    model.reply(calls(False)[0])
    weights, alive = weakref.ref(model.load().checkpoint.model), []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: alive.append(weights() is not None))
    unload(keep=[tiny])
    assert weights() is not None
    unload()
    assert alive == [False]


def test_a_sweep_over_one_models_settings_holds_one_copy(tiny):
    weights = weakref.ref(engine(tiny).load().checkpoint.model)
    engine(tiny, context=99).load()
    assert weights() is not None  # Both belong to one run.
    unload(keep=[tiny])
    engine(tiny, context=98).load()
    assert weights() is None


def test_weights_that_do_not_fit_get_advice(tiny, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("backends.local.checkpoint.load_model", full)
    with pytest.raises(StopRun, match="does not fit.*bits to 8 or 4"):
        engine(tiny).load()
