"""Chooses the answers for a blind review, and keeps the key that says whose they are."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from backends.cache import cache_folder
from backends.errors import UserError
from eval.analysis.rows import StudyRow
from eval.analysis.scored import Group, Run
from eval.files import write_json, write_text
from eval.loaders.datasets import sample
from eval.questions import Question
from eval.records import fingerprint

KEY_VERSION = 1


@dataclass(frozen=True)
class Item:
    """One answer to one question, which several runs may have given."""

    code: str
    """Such as R1a2b3c4d-17, which no spreadsheet takes for a number or a date."""
    group: Group
    index: int
    answer: str


class KeyItem(TypedDict):
    question: dict[str, Any]
    answer: str
    cluster: str


class KeyAnswer(TypedDict):
    id: str
    """The question's id in its run."""
    place: int
    """The question's place in its dataset, which pairs the runs."""
    cluster: str
    item: str | None
    """None for a failed or empty answer, which nobody needs to grade."""
    grade: int | None


class KeyRun(TypedDict):
    label: str
    dataset: str
    folder: str
    id: str
    judge: str | None
    answers: list[KeyAnswer]


class Key(TypedDict):
    format_version: int
    review: str
    items: dict[str, KeyItem]
    runs: list[KeyRun]


def blind(groups: Sequence[Group], limit: int | None, seed: int) -> tuple[list[Item], Key]:
    """All runs' answers to `limit` questions of each dataset, in an order that owes nothing to the runs."""
    chosen = {group: _sampled(group, limit, seed) for group in groups}
    texts: dict[tuple[Group, int, str], str] = {}
    for group, indices in chosen.items():
        for index, run in ((index, run) for index in indices for run in group.every_run):
            if answer := shown_answer(run.rows[index]):
                entry = group, index, essence(answer)
                texts[entry] = min(answer, texts.get(entry, answer))  # Not the first run's spelling.
    lots = {entry: fingerprint([seed, entry[0].name, entry[0].questions[entry[1]].id, entry[2]]) for entry in texts}
    runs = sorted(run.folder.manifest["id"] for group in groups for run in group.every_run)
    review = f"R{fingerprint([runs, sorted(lots.values())])[:8]}"
    items = {
        entry: Item(f"{review}-{number}", entry[0], entry[1], texts[entry])
        for number, entry in enumerate(sorted(texts, key=lots.__getitem__), 1)
    }

    def answers(group: Group, run: Run) -> Iterator[KeyAnswer]:
        for index in chosen[group]:
            row = run.rows[index]
            item = items.get((group, index, essence(shown_answer(row)))) if shown_answer(row) else None
            code = item.code if item else None
            yield KeyAnswer(id=row["id"], place=index, cluster=_cluster(group, index), item=code, grade=row["grade"])

    key = Key(
        format_version=KEY_VERSION,
        review=review,
        items={item.code: _key_item(item) for item in items.values()},
        runs=[
            KeyRun(
                label=run.label,
                dataset=group.name,
                folder=str(run.folder.path.absolute()),
                id=run.folder.manifest["id"],
                judge=judge_name(run),
                answers=list(answers(group, run)),
            )
            for group in groups
            for run in group.every_run
        ],
    )
    return list(items.values()), key


def shown_answer(row: StudyRow) -> str:
    """What was scored, without the thinking and markers that betray a model. A choice goes by its text."""
    if letter := row.get("choice"):
        return Question.of(row).options[letter]
    return "" if row["error"] else row.get("scored_answer", row["answer"]).strip()


def essence(answer: str) -> str:
    """Equal for answers that differ only in case, spacing or a full stop."""
    return " ".join(answer.casefold().split()).rstrip(".。")


def judge_name(run: Run) -> str | None:
    return run.judge and f"{run.judge}, rules {run.rules}"


def _sampled(group: Group, limit: int | None, seed: int) -> list[int]:
    """Shuffled, so that any first few of them are a sample too."""
    places = {question.id: index for index, question in enumerate(group.questions)}
    return sorted(
        (places[own.id] for own in sample(group.questions, limit, seed)), key=lambda at: fingerprint([seed, at])
    )


def _cluster(group: Group, index: int) -> str:
    return fingerprint([group.name, group.clusters[index]])


def _key_item(item: Item) -> KeyItem:
    question = replace(item.group.questions[item.index], extra={}, path="", more_paths=(), cluster=None)
    return KeyItem(question=question.record(), answer=item.answer, cluster=_cluster(item.group, item.index))


def write_key(key: Key, page: Path) -> Path:
    """Beside the page, under a name of its own: grades may come back after the page has been written anew."""
    file = page.with_name(f"{page.stem}-{key['review']}.key.json")
    write_json(file, key)
    with suppress(UserError):  # `key=` still finds it.
        write_text(_pointer(key["review"]), str(file.absolute()))
    return file


def find_key(review: str, near: Sequence[Path], named: str | None = None) -> Key:
    """In the file or folder `named`, beside the files `near`, in the working directory, or where it was written."""
    pattern, given = f"*{review}.key.json", Path(named).expanduser() if named else None
    if given and not given.exists():
        raise UserError(f"key={named} does not exist.")
    files = [] if given is None else sorted(given.rglob(pattern)) if given.is_dir() else [given]
    files += [file for folder in (*(own.parent for own in near), Path()) for file in sorted(folder.glob(pattern))]
    with suppress(OSError):
        files.append(Path(_pointer(review).read_text(encoding="utf-8")))
    for file in filter(Path.is_file, [*files, *sorted(Path().glob(f"*/{pattern}"))]):
        try:
            key: Key = json.loads(file.read_bytes())
            if key["format_version"] != KEY_VERSION:
                raise UserError(f"{file} has format version {key['format_version']}. Upgrade MC-CoT.")
            if key["review"] == review:
                return key
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is not the key of a review, or is damaged. Restore it from a copy.") from error
    raise UserError(
        f"The key of the review {review} is not here. mccot review wrote it beside its page, as {pattern}. Name it "
        "with key=FILE, or repeat that command to write it again."
    )


def _pointer(review: str) -> Path:
    return cache_folder() / "reviews" / review
