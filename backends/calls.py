"""A call and its reply in plain terms, which both kinds of backend share."""

import base64
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

NEXT_REPLY = "\n\n[next reply]\n"
"""Between the replies of one step."""


@dataclass(frozen=True)
class Picture:
    """An encoded image."""

    data: str = field(repr=False)
    """Base64."""
    media_type: str = "image/png"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data.encode()).hexdigest()

    def to_bytes(self) -> bytes:
        return base64.b64decode(self.data)


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    pictures: tuple[Picture, ...] = ()
    places: tuple[int, ...] = ()
    """Where in the text each picture stands. Empty if all come before it."""

    @property
    def parts(self) -> list[str | Picture]:
        """Pictures and pieces of text, in the order in which a model reads them."""
        parts: list[str | Picture] = []
        start = 0
        for picture, place in zip(self.pictures, self.places or [0] * len(self.pictures), strict=True):
            parts += [self.text[start:place], picture]
            start = place
        return [part for part in (*parts, self.text[start:]) if part] or [""]


@dataclass(frozen=True)
class Slot:
    """One output of a stage that has several."""

    name: str
    label: str
    kind: Literal["text", "optional", "choice", "list"] = "text"
    max_tokens: int = 0
    """For a list, the limit of each item."""
    choices: tuple[str, ...] = ()
    max_items: int = 0
    """Only a local model is held to this."""
    lead: str = ""
    """The text's opening words, which are put in a local model's mouth."""
    ranking: str = ""
    """A sentence that the names of the needed optional outputs would complete."""
    shortlist: float | None = None
    """An optional output is filled if, after `ranking`, its name is at least this share as likely as the likeliest."""


@dataclass(frozen=True)
class Call:
    turns: tuple[Turn, ...]
    max_tokens: int
    temperature: float = 0.0
    seed: int | None = None
    form: tuple[Slot, ...] = ()
    """The outputs that a local model is constrained to fill. Empty for prose."""
    wants_confidence: bool = False
    top_logprobs: int = 0
    """Above 0, asks for `Reply.tokens`, each with this many alternatives."""
    reply_prefix: str = ""
    """What the chat template puts between its generation prompt and a reply. A local engine sets it for a form."""
    stop_after: int = 0
    """A local model ends its text at the first sentence end after this many tokens. 0: never."""

    @property
    def pictures(self) -> list[Picture]:
        return [picture for turn in self.turns for picture in turn.pictures]


class Token(NamedTuple):
    text: str
    logprob: float
    top: dict[str, float]
    """The log-probabilities of the likeliest tokens in its place, by their text."""


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    truncated: bool = False
    outcome: str = "ok"
    """`ok`, `refusal`, `content_filter` or `empty`."""
    values: dict[str, Any] | None = None
    """The filled form, where the call had one."""
    confidence: float | None = None
    """The geometric mean of the token probabilities of the reply's last field."""
    cost: float | None = 0.0
    """Its price in US dollars, also if it came from the cache. None if that is unknown."""
    paid: float | None = 0.0
    """What was billed for it now, with the tries that failed."""
    cached: bool = False
    cache_key: str | None = None
    sampled: bool = False
    """The model would not take the temperature, and sampled at its own."""
    model: str | None = None
    """The model that the provider says has answered."""
    fingerprint: str | None = None
    """The provider's `system_fingerprint`."""
    tokens: tuple[Token, ...] = ()
    """Empty unless the call asked for them and the engine gives them."""
    cut: list[str] | None = None
    """Of a form: the names of the slots that reached their limit."""
