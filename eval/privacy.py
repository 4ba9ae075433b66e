"""Keeps what `keep_out` names from MLflow and from pages. The run folder and the export hold everything."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from backends.errors import UserError
from eval.records import Question, Result, fingerprint

ALL_COLUMNS = "columns"
IMAGE_NAMES = "image"


class Screen:
    """`keep_out` holds headings, `columns` for every further column, and `image` for images' names and paths.

    What groups questions is replaced by a code, so that groups stay. `salt` keeps a guess from being checked.
    """

    def __init__(self, keep_out: Collection[str] | str | None, salt: str) -> None:
        self._names = {_plain(name) for name in ([keep_out] if isinstance(keep_out, str) else keep_out or ())}
        self._salt = salt
        self.hides_images = IMAGE_NAMES in self._names

    def question(self, question: Question) -> Question:
        if not self._names:
            return question
        extra = {name: text for name, text in question.extra.items() if not self._names & {ALL_COLUMNS, _plain(name)}}
        question = replace(question, extra=extra, cluster=question.cluster and self._code("group", question.cluster))
        if not self.hides_images:
            return question
        first, *more = (name and self._code("image", name) for name in question.images)
        shown = question.shown and self._code("image", question.shown)
        return replace(question, image=first, more_images=tuple(more), path="", more_paths=(), shown=shown)

    def result(self, result: Result) -> Result:
        """An error can name the image's file too."""
        if not self._names:
            return result
        question, error = Question.of(result), result["error"]
        if error and self.hides_images:
            for name in filter(None, (*question.paths, *question.images, *map(os.path.basename, question.paths))):
                error = error.replace(name, "[image]")
        asked = question.record()
        own = {key: value for key, value in result.items() if key not in asked}
        if self.hides_images and "cases" in result:
            own["cases"] = [
                {**case, "image": self._code("image", case["image"]), "path": ""} for case in result["cases"]
            ]
        return cast(Result, {**own, **self.question(question).record(), "error": error})

    def _code(self, kind: str, name: str) -> str:
        return f"{kind}-{fingerprint([self._salt, name])[:8]}"


def check_keep_out(keep_out: Collection[str] | str | None, questions: Iterable[Question]) -> None:
    """A misspelt heading would let a patient's name through."""
    if not keep_out:
        return
    known = {ALL_COLUMNS, IMAGE_NAMES, *map(_plain, {heading for question in questions for heading in question.extra})}
    names = [keep_out] if isinstance(keep_out, str) else keep_out
    if unknown := ", ".join(str(name) for name in names if _plain(name) not in known):
        raise UserError(f"keep_out names {unknown}, which is no column of these runs. Check its spelling.")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())
