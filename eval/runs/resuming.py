"""Which of a folder's answers still hold, and what is brought up to date in them at no call."""

import os
from collections.abc import Iterable, Iterator, Sequence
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
    """The questions with no answer, a failed one, or a redrawn mask. Raises UserError if an answered image changed."""
    by_id = {question.id: question for question in questions}
    last: dict[str, list[str | None] | None] = {}
    digest = cache(source_digest)
    for result, outdated in _with_outdated(folder):
        if question := by_id.get(result["id"]):
            if (mask := question.mask_path) and os.path.exists(mask):
                outdated = outdated or digest(mask) != (result["scan"] or {}).get("mask_sha256")
            last[question.id] = _digests(result) if _holds(result, question) and not outdated else None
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
                    unbilled = [{**step, "paid": 0.0} for step in result["steps"]]
                    folder.answers.append(cast(Result, {**result, "steps": unbilled}))
                    missing.remove(result["id"])


def _holds(result: Result, question: Question) -> bool:
    """A stored answer may rest on solved cases of its own patient, or on prompts that lacked the history."""
    if result["error"] or ("cases_left_out" in result and result.get("cluster") != question.cluster):
        return False
    history, prompts = question.context.strip()[:30], [step["prompt"] for step in result["steps"]]
    return not prompts or any(history in prompt or "Patient history:" in prompt for prompt in prompts)


def _with_outdated(folder: RunFolder) -> Iterator[tuple[Result, bool]]:
    """Each line, and whether a file that its method read has changed since.

    A method may read a file once for many questions, so a line that names none is judged as the last that did.
    """
    digest = cache(source_digest)

    def changed(result: Result) -> bool:
        return any(os.path.isfile(path) and digest(path) != before for path, before in result["files"].items())

    has_code = folder.exists and "code" in folder.manifest["identity"]
    outdated = has_code and next((changed(own) for _, own in folder.answers.entries() if "files" in own), False)
    for _, result in folder.answers.entries():
        outdated = changed(result) if "files" in result else outdated
        yield result, outdated


def _digests(result: Result) -> list[str | None]:
    return [(scan or {}).get("file_sha256") for scan in (result["scan"], *result.get("more_scans", ()))]
