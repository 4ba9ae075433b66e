"""What the local and the routed DSPy engine have in common: the reply cache, merging of equal calls, the budget."""

import hashlib
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

from dspy.lm15 import ImagePart, Message, Request, Response, TextPart, Usage

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Picture, Reply, Token, Turn
from backends.errors import StopRun
from backends.identity import hashed_fields
from backends.imaging.view import View

DEFAULT_MAX_TOKENS = 1024
_HASHED_OF_CALL = ("max_tokens", "temperature", "seed", "wants_confidence")
_HASHED_OF_SLOT = ("name", "label", "kind", "max_tokens", "choices", "max_items", "lead", "ranking", "shortlist")


class Engine(ABC):
    """A DSPy engine. DSPy's own cache stays off: it ignores the server's address and keeps failed replies."""

    fills_forms = False
    """Whether replies can be constrained to a `Call.form`."""

    def __init__(self, identity: dict[str, Any], cache: ReplyCache | None, budget: Budget) -> None:
        self.name: str = identity["name"]
        self._identity = identity
        self.cache = cache
        self.budget = budget
        self._stopped: str | None = None
        self._woken = threading.Event()
        self._in_flight: dict[tuple[str, int], Future[Reply]] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def generate(self, call: Call) -> Reply:
        """Ask the model."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides this engine's reply besides the call itself."""
        return self._identity

    @property
    def most_images(self) -> int | None:
        """How many images the model is known to take in one call. None: any number."""
        return None

    @property
    def destination(self) -> str | None:
        """Where calls go, or None if they stay on this machine."""
        return None

    @property
    def end_notice(self) -> str | None:
        """What to say of a model that its provider is about to retire."""
        return None

    def check(self) -> None:  # noqa: B027
        """Raise UserError if a key is missing, or if the model does not take what it is to be sent."""

    def check_images(self, paths: Iterable[str], view: View | None = None) -> None:  # noqa: B027
        """Raise UserError if the pixels of one of these files must not be sent to the model."""

    def check_model(self, returned: str | None) -> None:  # noqa: B027
        """Raise StopRun if a step's `model` is not that of the steps before it."""

    def load(self) -> object:  # noqa: B027
        """Do now what would delay the first call."""

    @property
    def follows_layouts(self) -> bool:
        """False if the model is known to be too small to give several outputs in one reply."""
        return True

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """US dollars for a call of that size, or None if unknown."""
        return 0.0

    def cost_of(self, cached: Reply) -> float | None:
        return cached.cost

    def stop(self, reason: str) -> StopRun:
        """Refuse every call from now on. Returns the error to raise."""
        self._stopped = self._stopped or reason
        self._woken.set()
        return StopRun(self._stopped)

    @property
    def stopped(self) -> bool:
        return self._stopped is not None

    def restart(self) -> None:
        """Take calls again after `stop`, since the cause may have passed."""
        self._stopped = None
        self._woken.clear()

    def sleep(self, seconds: float) -> None:
        """Wait, but no longer than the engine runs."""
        self._woken.wait(seconds)

    def check_running(self) -> None:
        if self._stopped:
            raise StopRun(self._stopped)

    def complete(self, request: Request) -> Response:
        reply = self.reply(to_call(request))
        return Response(
            id=None,
            model=request.model,
            message=Message.assistant(reply.text),
            # DSPy logs a warning for each reply that ends in "length". The step is marked instead.
            finish_reason="stop",
            usage=Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
        )

    def reply(self, call: Call, usable: Callable[[Reply], bool] = lambda reply: True) -> Reply:
        """The reply from the cache, from an equal call in flight, or from the model. Only a `usable` one is cached."""
        if call.temperature > 0 and call.seed is None:
            return self._paid(call)
        key = self._key(call)
        mine: Future[Reply] = Future()
        with self._lock:
            first = self._in_flight.setdefault((key, call.top_logprobs), mine)
        if first is not mine:
            return replace(first.result(), cached=True, paid=0.0)
        try:
            reply = self._cached_or_paid(key, call, usable)
            mine.set_result(reply)
            return reply
        except BaseException as error:
            mine.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._in_flight[key, call.top_logprobs]

    def _cached_or_paid(self, key: str, call: Call, usable: Callable[[Reply], bool]) -> Reply:
        if not self.cache:
            return self._paid(call)
        self.budget.log(key=key)
        stored = self.cache.get(key)
        # A call that asked for no token probabilities is made again for them. One of an earlier release, which could
        # not ask, is not paid for twice.
        if stored and stored.pop("top_logprobs", call.top_logprobs) >= call.top_logprobs:
            tokens = tuple(Token(*token) for token in stored.get("tokens", ()))
            reply = replace(Reply(**stored), tokens=tokens, cached=True, paid=0.0)
            self.check_model(reply.model)
            return replace(reply, cost=self.cost_of(reply), cache_key=key)
        reply = self._paid(call)
        if reply.outcome == "ok" and usable(reply):
            self.cache.put(key, asdict(reply) | {"top_logprobs": call.top_logprobs})
        return replace(reply, cache_key=key)

    def _paid(self, call: Call) -> Reply:
        self.check_running()
        self.budget.reserve(0)
        try:
            return self.generate(call)
        finally:
            self.budget.settle(0, 0)

    def _key(self, call: Call) -> str:
        turns = [
            (turn.role, turn.text, [picture.digest for picture in turn.pictures], *turn.places) for turn in call.turns
        ]
        parts = [self.identity, turns, _hashed(call)]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Optimisers copy whatever they can reach.


def _hashed(call: Call) -> dict[str, Any]:
    form = [hashed_fields(slot, _HASHED_OF_SLOT) for slot in call.form]
    return hashed_fields(call, _HASHED_OF_CALL, never=["top_logprobs"]) | {"turns": [], "form": form}


def _to_turn(message: Message) -> Turn:
    text, pictures, places = "", [], []
    for part in message.parts:
        if isinstance(part, TextPart):
            text += part.text
        elif isinstance(part, ImagePart):
            pictures.append(Picture(part.data, part.media_type))
            places.append(len(text))
    return Turn(message.role, text, tuple(pictures), tuple(places) if any(places) else ())


def to_call(request: Request) -> Call:
    turns = [Turn("system", request.system)] if isinstance(request.system, str) else []
    turns += map(_to_turn, request.messages)
    config = request.config
    return Call(
        turns=tuple(turns),
        max_tokens=config.max_tokens or DEFAULT_MAX_TOKENS,
        temperature=config.temperature or 0.0,
        seed=config.seed,
    )
