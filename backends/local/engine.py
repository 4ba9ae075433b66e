"""The DSPy engine for local transformers models."""

import gc
import json
import logging
import threading
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Reply
from backends.engine import Engine
from backends.errors import UserError
from backends.local.cores import borrowed_cores
from backends.local.settings import DECIDING, LocalSettings
from backends.local.weights import choose_device, model_folder
from backends.redaction import describe_error

if TYPE_CHECKING:
    from backends.local.batcher import Batcher

logger = logging.getLogger(__name__)

_loaded: dict[str, "Batcher"] = {}
"""Weights outlive their engines, so that the runs of a sweep load each model once."""
_loading = threading.Lock()


class LocalEngine(Engine):
    """Batches the calls of all threads. The weights load at the first call that the cache cannot answer."""

    fills_forms = True

    def __init__(self, settings: LocalSettings, cache: ReplyCache | None, budget: Budget) -> None:
        self.settings = settings.pinned()
        identity = {name: getattr(self.settings, name) for name in DECIDING}
        super().__init__(identity | self.settings.additions(), cache, budget)
        self._weights_key = json.dumps(asdict(self.settings), sort_keys=True)

    def generate(self, call: Call) -> Reply:
        batcher = self.load()
        from backends.local.scheduler import SCHEDULER

        reply = SCHEDULER.run(batcher, call)
        return reply if reply.text else replace(reply, outcome="empty")

    def load(self) -> "Batcher":
        with _loading:
            self.check_running()
            if self._weights_key not in _loaded:
                try:
                    with borrowed_cores():
                        _loaded[self._weights_key] = _load(self.settings)
                except Exception as error:
                    raise self.stop(f"{self.settings.name} could not be loaded: {describe_error(error)}") from error
            return _loaded[self._weights_key]


def _load(settings: LocalSettings) -> "Batcher":
    from backends.local import continuous
    from backends.local.checkpoint import Checkpoint
    from backends.local.plain import PlainBatcher

    if settings.batching not in ("auto", "plain"):
        raise UserError(f"batching={settings.batching} is unknown. Choose auto or plain.")
    device = choose_device(settings.device)
    logger.info("Loading %s (%s, %s)", settings.name, device, settings.dtype)
    checkpoint = Checkpoint(
        model_folder(settings.name, settings.revision),
        device,
        settings.dtype,
        context=settings.context,
        processor=settings.processor,
        trust_remote_code=settings.trust_remote_code,
        thinking=settings.thinking,
    )
    if settings.batching == "auto" and continuous.supports(checkpoint):
        return continuous.ContinuousBatcher(checkpoint, settings.batch_size)
    return PlainBatcher(checkpoint, min(settings.batch_size, 16))  # Padding wastes what a larger batch would gain.


def unload(keep: Iterable[str] = ()) -> None:
    """Free the weights of every model whose name is not in `keep`."""
    names = set(keep)
    with _loading:
        dropped = [_loaded.pop(key) for key in list(_loaded) if json.loads(key)["name"] not in names]
    if dropped:
        dropped.clear()
        gc.collect()
