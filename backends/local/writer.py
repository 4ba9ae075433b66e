"""Chooses a reply's tokens: prose, or a form whose labels are dictated so that the reply is always readable."""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import torch

from backends.calls import Call, Reply, Slot
from backends.errors import CallFailed, PromptTooLong
from backends.local.checkpoint import Checkpoint

Value = TypeVar("Value")
Script: TypeAlias = Generator[list[int], torch.Tensor, Value]
"""Yields the tokens to append, and is sent the logits that follow them."""

_LABEL_TOKENS = 24
"""Room that is kept for the dictated text of each slot."""


class Writer:
    """Writes one reply. It knows nothing of batches, so every way of running the model gives the same text."""

    def __init__(self, checkpoint: Checkpoint, call: Call, prompt_tokens: int) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._ends = checkpoint.end_tokens
        self._defuse = checkpoint.defuse
        self._call = call
        self._prompt_tokens = prompt_tokens
        self._form, self._max_tokens = _fit(call, prompt_tokens, checkpoint.context)
        self._written: list[int] = []
        self._unsent: list[int] = []
        self._logprobs: list[float] = []
        self._truncated = False
        self._shortlisted: list[Slot] = []
        self._random = torch.Generator()
        self._random.manual_seed(self._random.seed() if call.seed is None else call.seed)
        self._script = self._write()
        self.reply: Reply | None = None
        self.opening = next(self._script)
        """Dictated tokens that follow the prompt."""

    def advance(self, logits: torch.Tensor) -> list[int]:
        """The next tokens, given the logits after the last. Empty once `reply` is set."""
        try:
            return self._script.send(logits)
        except StopIteration as finished:
            self.reply = finished.value
            return []

    def _write(self) -> Script[Reply]:
        values: dict[str, Any] | None = None
        if self._form:
            values = {}
            count = None
            for slot in self._form:
                values[slot.name] = yield from self._fill(slot, count)
                # A list that follows a list answers it item by item.
                count = len(values[slot.name]) if slot.kind == "list" else None
        else:
            yield from self._text(self._max_tokens, one_line=False)
        return Reply(
            text=self._decode(self._written).strip(),
            input_tokens=self._prompt_tokens,
            output_tokens=len(self._written),
            truncated=self._truncated,
            values=values,
            confidence=math.exp(sum(self._logprobs) / len(self._logprobs)) if self._logprobs else None,
        )

    def _fill(self, slot: Slot, count: int | None) -> Script[Any]:
        if slot.kind == "optional":
            if not (yield from self._is_needed(slot)):
                return None
        label = f"{slot.label} task" if slot.kind == "optional" else slot.label
        self._start_line(f"{label}: {slot.lead}".strip())
        if slot.kind == "choice":
            return (yield from self._choice(slot.choices))
        if slot.kind == "list":
            return (yield from self._list(slot, count))
        text = yield from self._text(slot.max_tokens, one_line=True)
        return f"{slot.lead}{text}".strip()

    def _is_needed(self, slot: Slot) -> Script[bool]:
        if slot.shortlist is None:
            self._start_line(f"Is {slot.label.lower()} needed to answer this question?")
            return (yield from self._choice(("Yes", "No"))) == "Yes"
        # A small model says yes to all options or to none, but it can rank their names.
        if not self._shortlisted:
            self._start_line(slot.ranking)
            options = [option for option in self._form if option.kind == "optional"]
            scores = (yield from self._logits())[[self._encode(f" {option.label.lower()}")[0] for option in options]]
            shares = (scores - scores.max()).exp().tolist()
            self._shortlisted = [
                option for option, share in zip(options, shares, strict=True) if share >= slot.shortlist
            ]
            self._dictate(f" {' and '.join(option.label.lower() for option in self._shortlisted)}.")
        return slot in self._shortlisted

    def _list(self, slot: Slot, count: int | None) -> Script[list[str]]:
        items: list[str] = []
        for number in range(1, (count or slot.max_items) + 1):
            if items and count is None:
                self._dictate("\n")
                upcoming = self._decode([int((yield from self._logits()).argmax())])
                if upcoming.strip() != str(number):
                    break
            self._start_line(f"{number}.")
            item = (yield from self._text(slot.max_tokens, one_line=True)).strip()
            if count is None and item in items:
                break  # A model that repeats itself has run out of items.
            items.append(item)
        return items

    def _choice(self, choices: tuple[str, ...]) -> Script[str]:
        """Pick one of `choices`, token by token for as long as more than one is left."""
        left = {choice: self._encode(f" {choice}") for choice in choices}
        depth = 0
        while len(left) > 1 and all(len(tokens) > depth for tokens in left.values()):
            options = sorted({tokens[depth] for tokens in left.values()})
            token = options[0]
            if len(options) > 1:
                token = options[int((yield from self._logits())[options].argmax())]
            self._append([token])
            left = {choice: tokens for choice, tokens in left.items() if tokens[depth] == token}
            depth += 1
        choice = min(left, key=len)
        self._append(left[choice][depth:])
        return choice

    def _text(self, limit: int, *, one_line: bool) -> Script[str]:
        tokens: list[int] = []
        before = self._written[-1:]
        self._logprobs = []
        started = False
        for _ in range(limit):
            logits = yield from self._logits()
            if not started:
                logits = logits.index_fill(0, torch.tensor(sorted(self._ends)), -math.inf)
            token = self._pick(logits)
            piece = self._decode([token])
            # An introduction such as "The steps are:" does not end a field.
            ends_line = one_line and started and "\n" in piece and not self._decode(tokens).rstrip().endswith(":")
            if token in self._ends or (ends_line and piece.isspace()):
                break
            self._logprobs.append(float(logits[token] - logits.logsumexp(0)))
            tokens.append(token)
            self._append([token])
            started = started or bool(piece.strip())
            if ends_line:
                break
        else:
            self._truncated = True
        # SentencePiece drops a leading space unless a token comes before it.
        return self._decode(before + tokens).removeprefix(self._decode(before)).rstrip()

    def _pick(self, logits: torch.Tensor) -> int:
        if self._call.temperature <= 0:
            return int(logits.numpy().argmax())
        return int(torch.multinomial((logits / self._call.temperature).softmax(0), 1, generator=self._random))

    def _logits(self) -> Script[torch.Tensor]:
        tokens, self._unsent = self._unsent, []
        logits = yield tokens
        if math.isnan(logits[0]):
            raise CallFailed("error", "the model computed NaN. Set its dtype to bfloat16 or float32")
        return logits

    def _start_line(self, text: str) -> None:
        mid_line = self._written and not self._decode(self._written[-1:]).endswith("\n")
        self._dictate(f"\n{text}" if mid_line else text)

    def _dictate(self, text: str) -> None:
        self._append(self._encode(self._defuse(text)))

    def _append(self, tokens: list[int]) -> None:
        self._written += tokens
        self._unsent += tokens

    def _encode(self, text: str) -> list[int]:
        """Tokens of `text` in mid-reply. Alone, SentencePiece would put a space before it."""
        anchor = self._tokenizer.encode("0", add_special_tokens=False)
        tokens: list[int] = self._tokenizer.encode(f"0{text}", add_special_tokens=False)
        if tokens[: len(anchor)] == anchor:
            return tokens[len(anchor) :]
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))


def most_tokens(call: Call) -> int:
    """The longest that the call's reply can be."""
    written = sum(slot.max_tokens * max(slot.max_items, 1) for slot in call.form)
    return written + _dictated_tokens(call) or call.max_tokens


def _dictated_tokens(call: Call) -> int:
    leads = [*(slot.lead for slot in call.form), *{slot.ranking for slot in call.form}]
    return sum(_LABEL_TOKENS * max(slot.max_items, 1) for slot in call.form) + sum(len(lead.encode()) for lead in leads)


def _fit(call: Call, prompt_tokens: int, context: int) -> tuple[tuple[Slot, ...], int]:
    """Lower the token limits to what the context leaves, so that the last field always gets its share."""
    wanted, room = most_tokens(call), context - prompt_tokens
    labels = _dictated_tokens(call)
    if room < min(wanted, max(context // 4, 2 * labels)):
        raise PromptTooLong(f"a prompt of {prompt_tokens} tokens leaves no room for a reply in a context of {context}")
    share = min(1.0, (room - labels) / max(wanted - labels, 1))
    form = tuple(replace(slot, max_tokens=max(1, int(slot.max_tokens * share))) for slot in call.form)
    return form, min(call.max_tokens, room)
