"""The DSPy engine for local transformers models."""

import gc
import json
import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Reply
from backends.engine import Engine
from backends.errors import UserError
from backends.local import devices
from backends.local.settings import DECIDING, LocalSettings
from backends.local.weights import model_folder, read_config
from backends.redaction import describe_error

if TYPE_CHECKING:
    from backends.local.batcher import Batcher

logger = logging.getLogger(__name__)

_loaded: dict[str, "Batcher"] = {}
"""Weights outlive their engines, so that the runs of a sweep load each model once."""
_wanted: set[str] = set()
"""The weights of the engines that were opened since the last `unload`."""
_loading = threading.Lock()


class LocalEngine(Engine):
    """Batches the calls of all threads. The weights load at the first call that the cache cannot answer."""

    fills_forms = True

    def __init__(self, settings: LocalSettings, cache: ReplyCache | None, budget: Budget) -> None:
        self.settings = settings.pinned()
        identity = {name: getattr(self.settings, name) for name in DECIDING}
        padding = {"padded": True} if self.settings.padded_to() else {}
        super().__init__(identity | self.settings.additions() | padding, cache, budget)
        self._weights_key = json.dumps(asdict(self.settings), sort_keys=True)
        _wanted.add(self._weights_key)

    @cached_property
    def most_images(self) -> int | None:
        """LLaVA-1.5, LLaVA-Med and LLaVA-NeXT never saw two. Pixtral has their model type, but not their CLIP."""
        config = read_config(self.settings.name, self.settings.revision)
        tower = (config.get("vision_config") or {}).get("model_type", "clip_vision_model")
        return 1 if config.get("model_type") in ("llava", "llava_next") and tower == "clip_vision_model" else None

    def generate(self, call: Call) -> Reply:
        batcher = self.load()
        from backends.local.scheduler import SCHEDULER

        reply = SCHEDULER.run(batcher, call)
        return reply if reply.text else replace(reply, outcome="empty")

    def load(self) -> "Batcher":
        with _loading:
            self.check_running()
            _wanted.add(self._weights_key)
            if self._weights_key not in _loaded:
                self.budget.run_checks()
                # A sweep over one model's settings, such as its precision, must not hold a copy for each.
                _drop([key for key in _loaded if key not in _wanted and _name(key) == self.settings.name])
                try:
                    _loaded[self._weights_key] = _load(self.settings)
                except Exception as error:
                    raise self.stop(f"{self.settings.name} could not be loaded: {describe_error(error)}") from error
            return _loaded[self._weights_key]


def _load(settings: LocalSettings) -> "Batcher":
    from backends.local import continuous, cpu
    from backends.local.batcher import MEMORY_ADVICE, out_of_memory
    from backends.local.checkpoint import Checkpoint
    from backends.local.loading import check_format
    from backends.local.padded import PaddedBatcher

    device = devices.choose_device(settings.device)
    if device == "cpu":
        cpu.keep_freed_memory()
    check_format(read_config(settings.name, settings.revision), settings.trust_remote_code)
    rounding = f", {settings.bits} bits" * bool(settings.bits)
    logger.info("Loading %s (%s, %s%s)", settings.name, device, settings.dtype, rounding)
    folder = model_folder(settings.name, settings.revision, code=settings.trust_remote_code)
    try:
        with _cleared(device), cpu.releasing_threads():
            checkpoint = Checkpoint(folder, settings, device)
            if settings.batching == "auto" and continuous.supports(checkpoint):
                return continuous.ContinuousBatcher(checkpoint, settings.batch_size)
    except Exception as error:
        if not out_of_memory(error):
            raise
        beside = f" beside {', '.join(map(_name, _loaded))}" if _loaded else ""
        raise UserError(f"it does not fit into the memory of {device}{beside}. {MEMORY_ADVICE}") from None
    staged = settings.batching == "staged"
    # Unless a stage is sorted by length, padding wastes what a batch of more than 16 would gain.
    return PaddedBatcher(checkpoint, settings.batch_size if staged else min(settings.batch_size, 16), staged)


@contextmanager
def _cleared(device: str) -> Iterator[None]:
    """Models that are at work fill a GPU with keys and values. They give those up while another's weights arrive."""
    from backends.local.scheduler import SCHEDULER

    if device == "cpu":
        yield
        return
    with SCHEDULER.paused():
        for batcher in _loaded.values():
            batcher.release()
        devices.return_memory()
        yield


def partly_done() -> float:
    """How many calls' worth of work has gone into those that the local models have not finished."""
    return sum(batcher.partly_done for batcher in _loaded.copy().values())


def unload(keep: Iterable[str] = ()) -> None:
    """Free the weights of every model whose name is not in `keep`."""
    names = set(keep)
    with _loading:
        _wanted.clear()
        _drop([key for key in _loaded if _name(key) not in names])


def _drop(keys: list[str]) -> None:
    if not keys:
        return
    from backends.local.scheduler import SCHEDULER

    with SCHEDULER.paused():
        for key in keys:
            del _loaded[key]
        gc.collect()
        devices.return_memory()


def _name(key: str) -> str:
    return str(json.loads(key)["name"])
