"""Keeps the further columns, file names and paths of a user's own data from MLflow and pages, but for `share`.

The run folder and the export hold everything.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self, cast

from backends.errors import UserError
from eval.records import Question, Result, Settings, fingerprint

Names = Collection[str] | str | None

_FILES, _DATASET, _OUTPUTS = "image", "dataset", "outputs"
_PUBLIC_SETTINGS = ("name", "split", "language", "answer_type", "image_encoder", "text_encoder")
_SHORTEST_NAME = 4
"""An id that holds a shorter number, as `q12` holds `12`, does so by chance."""
_WITHHELD = "A file could not be used. The message names it, so it is only in the run folder."


@dataclass(frozen=True)
class Screen:
    """Images and patients are replaced by codes, so that groups stay. `salt` keeps a guess from being checked."""

    shared: frozenset[str] = frozenset()
    salt: str = ""
    public: bool = False
    """The questions are a published benchmark's."""

    @classmethod
    def of(cls, manifests: Sequence[Mapping[str, Any]], share: Names = None) -> Self:
        """For runs on the same questions: what any of them shares, and `share`."""
        settings = [manifest["settings"] for manifest in manifests]
        shared = {name for names in (share, *(own.get("share") for own in settings)) for name in _plain_names(names)}
        public = all(map(is_public, settings))
        if public and not any(own.get("cases", {}).get("path") for own in settings):
            shared.add(_FILES)
        return cls(frozenset(shared), manifests[0].get("dataset_fingerprint") or manifests[0].get("id", ""), public)

    @property
    def hides_files(self) -> bool:
        return _FILES not in self.shared

    def shows(self, column: str) -> bool:
        return self.public or _plain(column) in self.shared

    def dataset(self, name: str) -> str:
        """A user's dataset is called after its file."""
        return name if self.shows(_DATASET) or not self.hides_files else self._code("data", name)[:9]

    def question(self, question: Question) -> Question:
        """Built from the fields that may be shown, so that a new field is withheld until it is named here."""
        if self.public:
            return question
        images = [name and self._file(name) for name in question.images]
        withheld = [
            question.cluster or "",
            question.patient or "",
            *(part.partition(".")[0] for name in question.images for part in PurePath(name).parts),
        ]
        return Question(
            id=self._id(question.id, withheld),
            image=images[0],
            more_images=tuple(images[1:]),
            path="",
            shown=question.shown and self._file(question.shown),
            cluster=question.cluster and self._code("group", question.cluster),
            extra={name: text for name, text in question.extra.items() if self.shows(name)},
            question=question.question,
            context=question.context,
            options=question.options,
            reference=question.reference,
            alternatives=question.alternatives,
            closed=question.closed,
            finding=question.finding,
            grades=question.grades,
        )

    def result(self, result: Result) -> Result:
        question = Question.of(result)
        own: dict[str, Any] = {key: value for key, value in result.items() if key not in question.record()}
        if "outputs" in result and not self.shows(_OUTPUTS):  # A user's method can return a path, or a patient's name.
            own["outputs"] = {name: it for name, it in result["outputs"].items() if isinstance(it, (int, float))}
        if self.hides_files:
            own["error"] = self.error(result["error"], question)
            if "cases" in result:
                own["cases"] = [self._case(case) for case in result["cases"]]
        return cast(Result, own | self.question(question).record())

    def error(self, error: str | None, question: Question) -> str | None:
        names = [
            name for name in (*question.paths, *question.images, question.mask or "") if len(name) >= _SHORTEST_NAME
        ]
        names_a_file = error and (any(name in error for name in names) or re.search(r"(^|[\s'\"])/\w.*/", error))
        return _WITHHELD if self.hides_files and not self.public and names_a_file else error

    def settings(self, settings: Settings) -> Settings:
        """Without the paths, sheets and headings that say where a user's data lies."""
        if not self.hides_files:
            return settings
        of_files = ("out", "name", "sheet", "columns", "cluster", "add_specialists", "prompts", "specialists")
        shown = {name: value for name, value in settings.items() if name not in of_files}
        if not str(shown.get("image", {}).get("series") or 0).isdecimal():  # A series' description can hold a name.
            shown["image"] = shown["image"] | {"series": "(withheld)"}
        for group in shown.keys() & {"dataset", "cases"}:
            own = shown[group].items()
            shown[group] = {name: value for name, value in own if name in _PUBLIC_SETTINGS or isinstance(value, bool)}
        return shown

    def _case(self, case: Mapping[str, Any]) -> dict[str, Any]:
        name = PurePath(case["image"]).name.partition(".")[0]
        return {**case, "id": self._id(case["id"], [name]), "image": self._file(case["image"]), "path": ""}

    def _id(self, id_: str, withheld: Iterable[str]) -> str:
        words = re.findall(r"[^\W\d_]{2,}", id_)
        telling = any(name in (id_ if len(name) >= _SHORTEST_NAME else words) for name in withheld)
        return self._code("id", id_) if self.hides_files and telling else id_

    def _file(self, name: str) -> str:
        return self._code("image", name) if self.hides_files else name

    def _code(self, kind: str, name: str) -> str:
        return f"{kind}-{fingerprint([self.salt, name])[:10]}"


def is_public(settings: Settings) -> bool:
    return settings.get("dataset", {}).get("name", "file") not in ("file", "labels")


def check_share(share: Names, questions: Iterable[Question]) -> None:
    headings = dict.fromkeys(heading for question in questions for heading in question.extra)
    if unknown := _plain_names(share) - {_FILES, _DATASET, _OUTPUTS, *map(_plain, headings)}:
        raise UserError(
            f"share names {', '.join(sorted(unknown))}, which is no further column of these questions. "
            f"It takes: {', '.join([*headings, _FILES, _DATASET, _OUTPUTS])}."
        )


def _plain_names(names: Names) -> set[str]:
    return set(map(_plain, [names] if isinstance(names, str) else names or ()))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")
