"""Entries that hold their questions in a list: a conversation, or the questions about one image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from backends.errors import UserError
from eval.loaders.question_file.columns import Headings
from eval.loaders.tables.cells import Nested, plain, structure, text_of
from eval.loaders.tables.table import Table, from_objects

Entry = dict[str, Any]

_SPEAKERS = {"human": "question", "user": "question", "gpt": "answer", "assistant": "answer", "model": "answer"}
_PLURALS = {"questions": "question", "answers": "answer", "preds": "pred", "predictions": "pred", "ids": "id"}
_LISTS_THEMSELVES = ("image", "options", "alternatives")


def unfold(table: Table, headings: Headings) -> tuple[Table, set[str]]:
    """A row for each question, and the plain headings of the lists that they stood in."""
    at = headings.layout(table.header).single.get("question")
    if "question" not in headings.required:
        return table, set()
    if at is not None and all(at < len(row) and row[at] and _parts(row[at]) is None for _, row in table.rows):
        return table, set()
    unfolder, entries, problems = _Unfolder(headings), [], []
    for number, row in table.rows:
        try:
            entry = {
                heading: cell for heading, cell in zip(table.header, row, strict=False) if heading and _is_given(cell)
            }
            entries += [(number, own) for own in unfolder.questions(entry)]
        except UserError as error:
            problems.append((number, str(error)))
    if not unfolder.holders:
        return table, set()
    flat = from_objects((number, entry) for number, entry in entries if not unfolder.holds_none(entry))
    return replace(flat, problems=[*table.problems, *problems], notes=table.notes), unfolder.holders


def is_conversation(cell: Any) -> bool:
    turns = _parts(cell)
    return isinstance(turns, list) and bool(turns) and all(_turn(turn) for turn in turns)


def _is_given(cell: str) -> bool:
    return bool(cell) or isinstance(cell, Nested)


def _parts(cell: Any) -> list[Any] | dict[Any, Any] | None:
    """As `structure`, but text such as [1, 2] stays text."""
    if type(cell) is str and not cell[1:].lstrip().startswith(("{", "'", '"')):
        return None
    return structure(cell)


def _turn(turn: Any) -> tuple[str, Any] | None:
    fields = {str(key).lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
    for speaker, said in (("from", "value"), ("role", "content"), ("from", "content"), ("role", "value")):
        if speaker in fields and said in fields:
            return text_of(fields[speaker]).lower(), fields[said]
    return None


class _Unfolder:
    def __init__(self, headings: Headings) -> None:
        self.holders: set[str] = set()
        self._name = cache(lambda key: headings.name_of(str(key)) or _usual(plain(str(key))))

    def questions(self, entry: Entry) -> list[Entry]:
        asked = {key: value for key, value in entry.items() if self._name(key) == "question" and value}
        if any(_parts(value) is None for value in asked.values()):
            return [entry]
        holders = list(asked) or [key for key, value in entry.items() if self._holds_questions(_parts(value))]
        if not holders:
            return [entry]
        self.holders |= set(map(plain, holders))
        if len(holders) > 1:
            raise UserError(f"has several lists of questions ({', '.join(holders[:5])}). Keep one.")
        shared = {key: value for key, value in entry.items() if key != holders[0]}
        inner = _parts(entry[holders[0]]) or []
        if is_conversation(inner):
            children = list(_exchanges(inner))
        elif isinstance(inner, list) and not any(isinstance(item, (list, dict)) for item in inner):
            children = self._side_by_side(inner, shared)
        else:
            children = [own for item in _objects(inner) for own in self.questions(item)]
        return [self._joined(shared, child, several=len(children) > 1) for child in children]

    def holds_none(self, entry: Entry) -> bool:
        """An image whose list of questions is empty is no mistake."""
        asked = any(self._name(key) == "question" and value for key, value in entry.items())
        return not asked and any(plain(key) in self.holders and structure(own) == [] for key, own in entry.items())

    def _holds_questions(self, value: Any) -> bool:
        if isinstance(value, dict):
            return any(self._name(key) == "question" or self._holds_questions(own) for key, own in value.items())
        return isinstance(value, list) and (is_conversation(value) or any(map(self._holds_questions, value)))

    def _side_by_side(self, questions: list[Any], shared: Entry) -> list[Entry]:
        """A list of questions, beside lists of their answers and so on. Those are taken out of `shared`."""
        children = [{"question": question} for question in questions]
        for key, values in [(key, _parts(value)) for key, value in shared.items()]:
            if not isinstance(values, list):
                continue
            name, fits = self._name(key), len(values) == len(questions)
            if name in _LISTS_THEMSELVES and not all(isinstance(own, (list, dict)) for own in values):
                if fits and len(values) > 1:
                    raise UserError(
                        f"has as many {key} as questions, so they may be shared or one for each. Give each "
                        "question an entry of its own."
                    )
            elif fits:
                del shared[key]
                for child, value in zip(children, values, strict=True):
                    child[_PLURALS.get(plain(key), key)] = value
            elif name in ("answer", "pred", "id"):
                raise UserError(f"has {len(questions)} questions and {len(values)} {key}.")
        return children

    def _joined(self, shared: Entry, child: Entry, *, several: bool) -> Entry:
        own = {self._name(key) for key in child}
        joined = {}
        for key, value in shared.items():
            name = self._name(key)
            if several and name in ("answer", "pred") and name not in own:
                raise UserError(f"has several questions and one {key}.")
            joined[f"entry_{key}" if name and name in own else key] = value
        return joined | child


def _usual(heading: str) -> str | None:
    return heading if heading in ("question", "answer") else _PLURALS.get(heading)


def _objects(inner: list[Any] | dict[Any, Any]) -> list[Entry]:
    """A list of objects, one object, or objects under their ids."""
    if isinstance(inner, dict):
        keyed = all(isinstance(value, dict) for value in inner.values())
        inner = [{"id": key, **value} for key, value in inner.items()] if keyed else [inner]
    if not all(isinstance(item, dict) for item in inner):
        raise UserError("has a list of questions whose items are not all objects with named fields.")
    return [{str(key): value for key, value in item.items()} for item in inner]


def _exchanges(turns: Any) -> Iterator[Entry]:
    """Each of the user's turns is a question of its own, and the reply to it is its reference."""
    exchange: Entry = {}
    images: list[str] = []
    for speaker, said in filter(None, map(_turn, turns)):
        if speaker == "system":
            continue
        name = _SPEAKERS.get(speaker)
        if not name or (name == "answer" and (not exchange or "answer" in exchange)):
            raise UserError(f"has a turn from {speaker!r} that neither asks nor answers a question.")
        text, shown = _content(said)
        if name == "answer":
            exchange["answer"] = text
            continue
        if exchange:
            yield exchange
        images = shown or images
        exchange = {"question": text, **({"image": images} if images else {})}
    yield exchange or {"question": ""}


def _content(said: Any) -> tuple[str, list[str]]:
    """The text of a turn, and its images where it is a list of parts."""
    texts, images = [], []
    for part in said if isinstance(said, list) else [said]:
        if not isinstance(part, dict) or part.get("text"):
            texts.append(text_of(part["text"] if isinstance(part, dict) else part))
        elif image := next(filter(None, map(part.get, ("image", "image_url", "path", "url"))), None):
            images.append(text_of(image.get("url") if isinstance(image, dict) else image))
    return "\n".join(texts), images
