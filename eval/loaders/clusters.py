"""Groups questions by a column, such as a patient's id."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from backends.errors import UserError
from eval.loaders.columns import Headings, plain
from eval.records import Question


def with_clusters(
    questions: Sequence[Question], column: str | None, setting: str = "dataset.cluster"
) -> list[Question]:
    """Values that differ only in case or spacing are one cluster, under the spelling that comes first."""
    value = _reader(questions, column, setting) if column and questions else None
    if value is None:
        return list(questions)
    if empty := [question.id for question in questions if not value(question)]:
        raise UserError(
            f"{setting}={column} is empty for {len(empty)} question(s), such as {', '.join(empty[:5])}. "
            "Fill it in, since they could belong to any group."
        )
    first: dict[str, str] = {}
    return [
        replace(question, cluster=first.setdefault(" ".join(value(question).casefold().split()), value(question)))
        for question in questions
    ]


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
