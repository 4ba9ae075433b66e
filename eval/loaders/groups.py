"""Groups questions by a column, such as a patient's id."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from backends.errors import UserError
from eval.loaders.columns import Headings, plain
from eval.records import Question


def with_clusters(
    questions: Sequence[Question], column: str | None, setting: str = "dataset.cluster"
) -> list[Question]:
    """A cluster goes by the spelling that comes first."""
    value = _reader(questions, column, setting) if column and questions else None
    if value is None:
        return list(questions)
    if empty := [question.id for question in questions if not value(question)]:
        raise UserError(
            f"{setting}={column} is empty for {len(empty)} question(s), such as {', '.join(empty[:5])}. "
            "Fill it in, since they could belong to any group."
        )
    first: dict[str, str] = {}
    return [replace(own, cluster=first.setdefault(cluster_key(value(own)), value(own))) for own in questions]


def cluster_key(value: str) -> str:
    """What two spellings of one group share, also between files: P1 and p1, or 7 and 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(value.casefold().split()))


def _reader(questions: Sequence[Question], column: str, setting: str) -> Callable[[Question], str] | None:
    """None for the image, which groups questions anyway."""
    headings = list(dict.fromkeys(heading for question in questions for heading in question.extra))
    if own := [heading for heading in headings if heading == column] or [
        heading for heading in headings if plain(heading) == plain(column)
    ]:
        return lambda question: question.extra.get(own[0], "")
    name = Headings((), {}).name_of(column)
    if name == "image":
        return None
    if name in ("id", "context", "question"):
        return lambda question: getattr(question, name)
    raise UserError(
        f"{setting}={column} is not a column. Choose one of: {', '.join(['image', 'id', *headings])[:400]}."
    )
