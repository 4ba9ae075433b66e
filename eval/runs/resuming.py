"""Which of a folder's answers still hold, and what is brought up to date in them at no call."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from backends.errors import UserError
from backends.imaging.images import source_digest
from eval.files import write_lines
from eval.records import Question, Result
from eval.runs.store import RunFolder


def unanswered(folder: RunFolder, questions: Sequence[Question]) -> list[Question]:
    """The questions with no answer yet, or with a failed one. Raises UserError if an answered one's image changed."""
    by_id = {question.id: question for question in questions}
    last = {
        result["id"]: _digests(result) if _holds(result, by_id[result["id"]]) else None
        for _, result in folder.answers.entries()
        if result["id"] in by_id
    }
    done = {id_: digests for id_, digests in last.items() if digests is not None}
    seen = {pair for id_, digests in done.items() for pair in zip(by_id[id_].paths, digests, strict=False)}
    if changed := sorted(path for path, digest in seen if os.path.exists(path) and source_digest(path) != digest):
        raise UserError(
            f"{folder.path} cannot be resumed, because these images changed: {', '.join(changed[:5])}. "
            "Restore them, or choose another folder with out=."
        )
    return [question for question in questions if question.id not in done]


def refresh(folder: RunFolder, questions: Sequence[Question]) -> None:
    """Give stored answers what their questions say today of things that no model saw, such as extra columns."""
    by_id, exists = {question.id: question for question in questions}, cache(os.path.exists)

    def updated(result: Result) -> Result:
        question = by_id.get(result["id"])
        if question is None or not _holds(result, question):
            return result
        before = Question.of(result)
        after = replace(before, **question.notes())
        if before.paths != question.paths and not exists(before.path) and exists(question.path):
            after = replace(after, path=question.path, more_paths=question.more_paths)
        if after == before:
            return result
        return cast(Result, after.record() | {key: own for key, own in result.items() if key not in before.record()})

    if any(updated(result) is not result for _, result in folder.answers.entries()):
        folder.forget_scores()
        write_lines(folder.answers.file, (updated(result) for _, result in folder.answers.entries()))


def adopt(folder: RunFolder, others: Iterable[Path], identity: dict[str, Any], wanted: Sequence[Question]) -> None:
    """Copy the answers to `wanted` from the other folders, where those have the same identity."""
    missing = {question.id for question in wanted}
    for other in map(RunFolder, others):
        if other.exists and not other.differences(identity):
            last = {result["id"]: offset for offset, result in other.answers.entries() if result["id"] in missing}
            for result in other.answers.at(last.values()):
                if not result["error"]:
                    folder.answers.append(result)
                    missing.remove(result["id"])


def _holds(result: Result, question: Question) -> bool:
    """The cluster decides which solved cases an answer may rest on."""
    return not result["error"] and ("cases_left_out" not in result or result.get("cluster") == question.cluster)


def _digests(result: Result) -> list[str | None]:
    return [(scan or {}).get("file_sha256") for scan in (result["scan"], *result.get("more_scans", ()))]
