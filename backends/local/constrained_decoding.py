"""Chooses a reply's tokens: prose, or a form whose labels are dictated so that the reply is always readable."""

import hashlib
import math
import re
from collections.abc import Generator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import torch

from backends.calls import Call, Reply, Slot, Token
from backends.errors import CallFailed, PromptTooLong
from backends.local import thinking
from backends.local.checkpoint import Checkpoint

Value = TypeVar("Value")
Steps: TypeAlias = Generator[list[int], torch.Tensor, Value]
"""Yields the tokens to append, and is sent the logits that follow them."""

_LABEL_TOKENS = 24
"""Room that is kept for the dictated text of each slot."""
_TAG_TOKENS = 16
"""The most tokens that a tag which ends thinking is spelled with."""
_SENTENCE_END = re.compile(r'(?:[^\W\d]{2}[)"]?[.!?]|[。！？])\s*$')


class ReplyDecoder:
    """Writes one reply. It knows nothing of batches, so every way of running the model gives the same text."""

    def __init__(self, checkpoint: Checkpoint, call: Call, prompt_tokens: int) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._ends = checkpoint.end_tokens
        self._defuse, self._decode = checkpoint.defuse, checkpoint.text_of
        self._prompt_tokens = prompt_tokens
        self._form, self._max_tokens = _fit(call, prompt_tokens, checkpoint.context)
        prompt = checkpoint.render(call)
        self._opened, self._closing = thinking.left_open(prompt) or ("", "")
        self._openers = {} if thinking.is_over(prompt) else checkpoint.thinking_openers
        self._barred = checkpoint.thinking_tokens if self._form else []
        self.most_tokens = most_tokens(replace(call, form=self._form, max_tokens=self._max_tokens))
        """The longest that the reply can get."""
        if self._form and (self._closing or self._openers):
            # Thinking before a form gets the call's limit, or what the form leaves of the context.
            left = checkpoint.context - prompt_tokens - self.most_tokens - _TAG_TOKENS
            self._max_tokens = max(0, min(self._max_tokens, left))
            self.most_tokens += self._max_tokens + _TAG_TOKENS
        self._written: list[int] = []
        self._latest: torch.Tensor | None = None
        self._unsent: list[int] = []
        self._call, self._random = call, _generator(call)
        self._tokens: list[Token] = []
        """Those that the model chose for the latest output."""
        self._cut: list[str] = []
        """The outputs that reached their limit. Prose and thinking have an empty name."""
        self._shortlisted: list[Slot] = []
        self._steps = self._write()
        self.reply: Reply | None = None
        self.opening = next(self._steps)
        """Dictated tokens that follow the prompt."""

    def advance(self, logits: torch.Tensor) -> list[int]:
        """The next tokens, given the logits after the last. Empty once `reply` is set."""
        try:
            return self._steps.send(logits)
        except StopIteration as finished:
            self.reply = finished.value
            return []

    def _write(self) -> Steps[Reply]:
        values: dict[str, Any] | None = None
        answer: list[Token] = []
        still_thinking = yield from self._think()
        if self._form:
            if still_thinking:
                self._append(self._encode(f"\n{self._closing}"))
            if self._closing:
                self._dictate("\n\n")
            values = {}
            count = None
            for slot in self._form:
                values[slot.name] = yield from self._fill(slot, count)
                # A list that follows a list answers it item by item.
                count = len(values[slot.name]) if slot.kind == "list" else None
                answer = self._tokens if slot.name == "answer" else answer
        elif not still_thinking:
            yield from self._text("", self._max_tokens - len(self._written))
        logprobs = [token.logprob for token in self._tokens]
        return Reply(
            text=(self._opened + self._decode(self._written)).strip(),
            input_tokens=self._prompt_tokens,
            output_tokens=len(self._written),
            truncated=bool(self._cut),
            values=values,
            confidence=math.exp(sum(logprobs) / len(logprobs)) if logprobs else None,
            tokens=tuple(answer or self._tokens) if self._call.top_logprobs else (),
            cut=[name for name in dict.fromkeys(self._cut) if name] if self._form else None,
        )

    def _think(self) -> Steps[bool]:
        """Let the model think, if its template or its first token says so. True if it stops without closing."""
        if not self._closing and self._openers and self._max_tokens:
            first = int((yield from self._logits()).argmax())
            if first in self._openers:
                self._closing = self._openers[first]
                self._append([first])
        if not self._closing:
            return False
        while len(self._written) < self._max_tokens:
            token = self._pick((yield from self._logits()))
            if token in self._ends:
                return True
            self._append([token])
            if self._closing in self._decode(self._written[-_TAG_TOKENS:]):
                return False
        self._cut.append("")
        return True

    def _fill(self, slot: Slot, count: int | None) -> Steps[Any]:
        if slot.kind == "optional":
            if not (yield from self._is_needed(slot)):
                return None
        label = f"{slot.label} task" if slot.kind == "optional" else slot.label
        self._start_line(f"{label}: {slot.lead}".strip())
        if slot.kind == "choice":
            choice, logprob = yield from self._choice(slot.choices)
            self._tokens = [Token(choice, logprob, {})]
            return choice
        if slot.kind == "list":
            return (yield from self._list(slot, count))
        text = yield from self._text(slot.name, slot.max_tokens)
        return f"{slot.lead}{text}".strip()

    def _is_needed(self, slot: Slot) -> Steps[bool]:
        if slot.shortlist is None:
            self._start_line(f"Is {slot.label.lower()} needed to answer this question?")
            return (yield from self._choice(("Yes", "No")))[0] == "Yes"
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

    def _list(self, slot: Slot, count: int | None) -> Steps[list[str]]:
        items: list[str] = []
        for number in range(1, (count or slot.max_items) + 1):
            if items and count is None:
                self._dictate("\n")
                upcoming = self._decode([int((yield from self._logits()).argmax())])
                if upcoming.strip() != str(number):
                    break
            self._start_line(f"{number}.")
            item = (yield from self._text(slot.name, slot.max_tokens)).strip()
            if count is None and item in items:
                break  # A model that repeats itself has run out of items.
            items.append(item)
        return items

    def _choice(self, choices: tuple[str, ...]) -> Steps[tuple[str, float]]:
        """Pick token by token for as long as more than one choice is left. With the log of its share among them."""
        left = {tuple(self._encode(f" {choice}")): choice for choice in choices}
        if len(left) < len(set(choices)):
            raise CallFailed("error", f"the model's tokenizer cannot tell these choices apart: {', '.join(choices)}")
        chosen: tuple[int, ...] = ()
        logprob = 0.0
        while len(left) > 1:
            options = sorted({tokens[len(chosen)] for tokens in left if tokens != chosen})
            index = 0
            if len(options) > 1 or chosen in left:
                logits = yield from self._logits()
                scores = logits[options]
                if chosen in left:  # "1" stands, and not "10", if anything else follows.
                    others = logits.index_fill(0, torch.tensor(options), -math.inf)
                    scores = torch.cat([scores, others.logsumexp(0, keepdim=True)])
                index = self._pick(scores)
                logprob += float(scores.log_softmax(0)[index])
            if index == len(options):
                return left[chosen], logprob
            chosen += (options[index],)
            self._append([options[index]])
            left = {tokens: choice for tokens, choice in left.items() if tokens[: len(chosen)] == chosen}
        ((tokens, choice),) = left.items()
        self._append(list(tokens[len(chosen) :]))
        return choice, logprob

    def _text(self, name: str, limit: int) -> Steps[str]:
        """Prose, or the line of the output `name`."""
        stop_after = (name != "answer" and self._call.stop_after) or math.inf
        tokens: list[int] = []
        before = self._written[-1:]
        self._tokens = []
        started = False
        for _ in range(limit):
            logits = yield from self._logits()
            # A field is no place to start thinking: its line would end before its value.
            if barred := [*self._barred, *(() if started else self._ends)]:
                logits = logits.index_fill(0, torch.tensor(barred), -math.inf)
            token = self._pick(logits)
            piece = self._decode([token])
            # An introduction such as "The steps are:" does not end a field.
            by_line = bool(name) or len(tokens) >= stop_after
            ends_line = by_line and started and "\n" in piece and not self._decode(tokens).rstrip().endswith(":")
            if token in self._ends or (ends_line and piece.isspace()):
                break
            self._tokens.append(self._scored(token, logits))
            tokens.append(token)
            self._append([token])
            started = started or bool(piece.strip())
            if ends_line or (len(tokens) >= stop_after and _SENTENCE_END.search(self._decode(tokens))):
                break
        else:
            self._cut.append(name)
        return self._after(before, tokens).rstrip()

    def _pick(self, logits: torch.Tensor) -> int:
        if self._call.temperature <= 0:
            return int(logits.numpy().argmax())
        shares = ((logits - logits.max()) / self._call.temperature).softmax(0)
        return int(torch.multinomial(shares, 1, generator=self._random))

    def _scored(self, token: int, logits: torch.Tensor) -> Token:
        logprobs, before = logits.log_softmax(0), self._written[-1:]
        if not self._call.top_logprobs:
            return Token("", float(logprobs[token]), {})
        top = logprobs.topk(self._call.top_logprobs).indices.tolist()
        others = {self._after(before, [other]): float(logprobs[other]) for other in reversed(top)}
        return Token(self._after(before, [token]), float(logprobs[token]), others)

    def _after(self, before: list[int], tokens: list[int]) -> str:
        """SentencePiece drops a leading space unless a token comes before it."""
        return self._decode(before + tokens).removeprefix(self._decode(before))

    def _logits(self) -> Steps[torch.Tensor]:
        if self._unsent or self._latest is None:
            tokens, self._unsent, self._latest = self._unsent, [], None
            self._latest = yield tokens
            if math.isnan(self._latest[0]):
                raise CallFailed("error", "the model computed NaN. Set its dtype to bfloat16 or float32")
        return self._latest

    def _start_line(self, text: str) -> None:
        mid_line = self._written and not self._decode(self._written[-1:]).endswith("\n")
        self._dictate(("\n" if mid_line else "" if self._written else self._call.reply_prefix) + text)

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


def _generator(call: Call) -> torch.Generator:
    """A call's draws depend on its seed and its prompt, and not on its batch."""
    # With the seed alone, all questions of a run would get the same luck, such as a liking for option B.
    seed = torch.Generator().seed() if call.seed is None else call.seed
    asked = [seed, *((turn.text, [image.digest for image in turn.pictures]) for turn in call.turns)]
    return torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(ascii(asked).encode()).digest()[:8]))


def most_tokens(call: Call) -> int:
    """The longest that the call's reply can be, apart from any thinking before a form."""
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
