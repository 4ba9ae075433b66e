"""The DSPy engine for local transformers models."""

import gc
import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Reply
from backends.engine import Engine
from backends.errors import UserError
from backends.local import architectures, devices
from backends.local.settings import DECIDING, LocalSettings
from backends.local.weights import model_folder
from backends.redaction import describe_error

if TYPE_CHECKING:
    from backends.local.batcher import Batcher

logger = logging.getLogger(__name__)

_loaded: dict[str, "Batcher"] = {}
"""Weights outlive their engines, so that the runs of a sweep load each model once."""
_wanted: set[str] = set()
"""The weights of the engines that were opened since the last `unload`."""
_lock = threading.RLock()


class LocalEngine(Engine):
    """Batches the calls of all threads. The weights load at the first call that the cache cannot answer."""

    fills_forms = True

    def __init__(self, settings: LocalSettings, cache: ReplyCache | None, budget: Budget) -> None:
        self.settings = settings.pinned()
        identity = {name: getattr(self.settings, name) for name in DECIDING}
        padding = {"padded": True} if self.settings.padded_to() else {}
        super().__init__(identity | self.settings.additions() | padding, cache, budget)
        self._weights_key = json.dumps(asdict(self.settings), sort_keys=True)
        self._reply_prefix: str | None = None
        _wanted.add(self._weights_key)

    @cached_property
    def most_images(self) -> int | None:
        return architectures.most_images(self.settings.config())

    def reply(self, call: Call, usable: Callable[[Reply], bool] = lambda reply: True) -> Reply:
        if call.form and self._reply_prefix is None:
            with self._loading():
                from backends.local.chat_format import ChatFormat

                if self._reply_prefix is None:
                    loaded = _loaded.get(self._weights_key)
                    self._reply_prefix = (loaded.checkpoint if loaded else ChatFormat(self.settings)).reply_prefix()
        return super().reply(replace(call, reply_prefix=self._reply_prefix or "") if call.form else call, usable)

    def generate(self, call: Call) -> Reply:
        batcher = self.load()
        from backends.local.scheduler import SCHEDULER

        reply = SCHEDULER.run(batcher, call)
        return reply if reply.text else replace(reply, outcome="empty")

    def load(self) -> "Batcher":
        with _lock:
            self.check_running()
            _wanted.add(self._weights_key)
            if batcher := _loaded.get(self._weights_key):
                return batcher
            self.budget.run_checks()
            # A sweep over one model's settings, such as its precision, must not hold a copy for each.
            _drop([key for key in _loaded if key not in _wanted and _name(key) == self.settings.name])
            with self._loading():
                return _loaded.setdefault(self._weights_key, _load(self.settings))

    @contextmanager
    def _loading(self) -> Iterator[None]:
        with _lock:
            self.check_running()
            from backends.local.loading import check_format

            try:
                check_format(self.settings.config(), self.settings.trust_remote_code)
                yield
            except Exception as error:
                raise self.stop(f"{self.settings.name} could not be loaded: {describe_error(error)}") from error


def _load(settings: LocalSettings) -> "Batcher":
    from backends.local import cpu
    from backends.local.batcher import out_of_memory
    from backends.local.checkpoint import Checkpoint
    from backends.local.continuous import ContinuousBatcher
    from backends.local.padded import PaddedBatcher

    device = devices.choose_device(settings.device)
    if device == "cpu":
        cpu.keep_freed_memory()
    rounding = f", {settings.bits} bits" * bool(settings.bits)
    logger.info("Loading %s (%s, %s%s)", settings.name, device, settings.dtype, rounding)
    model_folder(settings.name, settings.revision, code=settings.trust_remote_code)  # Others work on meanwhile.
    try:
        with _cleared(device), cpu.releasing_threads():
            checkpoint = Checkpoint(settings, device)
            if settings.batches_continuously() and len({own.device for own in checkpoint.model.parameters()}) == 1:
                return ContinuousBatcher(checkpoint, settings.batch_size)
    except Exception as error:
        if not out_of_memory(error):
            raise
        beside = f" beside {', '.join(map(_name, _loaded))}" if _loaded else ""
        raise UserError(f"it does not fit into the memory of {device}{beside}. {devices.MEMORY_ADVICE}") from None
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
    with _lock:
        _wanted.clear()
        _drop([key for key in _loaded if _name(key) not in names])


def unload_idle() -> None:
    """Make way for a judge. A model that is asked again is loaded again."""
    with _lock:
        _drop([key for key, batcher in _loaded.items() if not batcher.load])


def _drop(keys: list[str]) -> None:
    if not keys:
        return
    from backends.local import cpu
    from backends.local.scheduler import SCHEDULER

    with SCHEDULER.paused():
        for key in keys:
            del _loaded[key]
        gc.collect()
        cpu.return_freed_memory()
        devices.return_memory()


def _name(key: str) -> str:
    return str(json.loads(key)["name"])
