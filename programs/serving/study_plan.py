"""From what is chosen on the page to a study's settings, and what those would do. Nothing here calls a model."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from backends.errors import UserError
from backends.imaging.images import View
from backends.imaging.studies import Viewer
from backends.imaging.windows import parse_window
from eval.config import RunConfig
from eval.grading.answer import needs_judge
from eval.loaders.datasets import Dataset, load_dataset
from eval.loaders.question_file.preview import columns_of
from eval.page.gallery import picture_url
from eval.page.messages import in_words
from eval.preflight import preflight
from eval.records import Question, Record
from eval.runs import estimate
from eval.runs.plan import Plan
from programs.auditing import audit
from programs.auditing.settings import AuditConfig
from programs.build import recipe_of
from programs.serving.problems import problem
from programs.serving.service import Kind, Service

Meaning = Literal["yes", "no", "skip"] | None

_COLUMNS = {
    "file": ("image", "question", "answer", "context", "options", "id", "mask"),
    "labels": ("image", "context", "id", "mask"),
}
_REMEDIES = {
    "dataset.uncertain=": "Say above what uncertain labels mean.",
    "dataset.blank=": "Say above what blank labels mean.",
    "dataset.columns.": "Correct the columns above, or confirm them.",
    "dataset.sheet=": "Type its name above, under Worksheet.",
    "dataset.encoding=": "Type it above, under Encoding.",
}
"""The page's own, for errors whose message names a setting."""
_SHOWN_ELSEWHERE = r"were left out, such as|dataset\.findings="
_FIRST_ROWS, _MOST_LISTED, _THUMBNAIL = 6, 200, 256
_SECONDS_A_CALL = {"local": (1.0, 20.0), "routed": (0.05, 2.0)}
"""A guess, with many calls in flight, until a study has run on these models."""


class Choices(BaseModel):
    """None and what is left out mean: as the sheet is read by itself."""

    kind: Literal["file", "labels"] | None = None
    columns: dict[str, list[str]] = {}
    cluster: str | None = None
    findings: list[str] | None = None
    uncertain: Meaning = None
    blank: Meaning = None
    sheet: str | None = None
    encoding: str | None = Field(default=None, pattern=r"^[\w-]+$")
    window: str | None = None
    series: str | None = None
    subgroup: str | None = None
    methods: list[str] = []
    limit: PositiveInt | None = None
    samples: bool = False
    audit: bool = False


class StudyPlan:
    """`names` are what the visitor knows the server's paths by."""

    def __init__(self, service: Service, choices: Choices, sheet: Path, runs: Path) -> None:
        """The sheet's folder lies beside that of the images. `runs` is the folder of the study's run folders."""
        folder = sheet.parent.parent
        self._service, self.choices, self._sheet, self._folder, self._runs = service, choices, sheet, folder, runs
        self.methods = list(dict.fromkeys(choices.methods))
        self.subgroup = choices.subgroup and _plain(choices.subgroup)
        places = {sheet: sheet.name, folder / "images": "the images that you gave", folder: "the study"}
        self.names = {str(own): name for place, name in places.items() for own in (place, place.absolute())}

    @cached_property
    def kind(self) -> str:
        if self.choices.kind or "question" in columns_of(self._config("file").dataset).columns:
            return self.choices.kind or "file"
        return "labels" if columns_of(self._config("labels").dataset).findings else "file"

    def words(self, method: str, kind: str | None = None) -> list[str]:
        """The settings of `mccot run`. A heading goes by its letters and digits, so no text is read as a setting."""
        choices, kind = self.choices, kind or self.kind
        window = parse_window(choices.window)
        values: dict[str, Any] = {
            "path": self._sheet.as_posix(),
            "images": (self._folder / "images").as_posix(),
            "skip_unusable": "true",
            **{f"columns.{name}": _listed(choices.columns.get(name)) for name in _COLUMNS[kind]},
            "cluster": choices.cluster and _plain(choices.cluster),
            "sheet": _literal(choices.sheet),
            "encoding": choices.encoding,
        }
        if kind == "labels":
            values |= {"findings": _listed(choices.findings), "uncertain": choices.uncertain, "blank": choices.blank}
        return [
            *self._service.words(method),
            f"dataset={kind}",
            *(f"dataset.{name}={value}" for name, value in values.items() if value),
            *([f"image.window=[{window[0]:g},{window[1]:g}]"] if window else []),
            *[f"image.series={_literal(choices.series)}"] * bool(choices.series),
            *[f"share={_listed([self.subgroup or ''])}"] * bool(self.subgroup),
            *["confidence=samples"] * choices.samples,
            *[f"limit={choices.limit}"] * bool(choices.limit),
        ]

    def audit_words(self) -> list[str]:
        """In the study's folder of runs, the audit finds the unchanged questions answered."""
        methods = ["--multirun", f"method={','.join(self.methods)}"]
        return [*methods, *self.words(self.methods[0])[1:], f"out={self._runs.as_posix()}"]

    def plans(self) -> list[Plan]:
        if not self.methods:
            raise UserError("Choose at least one method.")
        samples: dict[str, Dataset] = {}
        plans = [Plan(config, recipe_of(config), in_sweep=True, samples=samples) for config in self._configs(RunConfig)]
        self._check_paths(plans[0].dataset.questions)
        return plans

    def audit_configs(self) -> list[AuditConfig]:
        return self._configs(AuditConfig) if self.choices.audit else []

    def _configs(self, kind: type[Kind]) -> list[Kind]:
        return [self._service.compose(kind, [*self.words(own), f"out={self._runs.as_posix()}"]) for own in self.methods]

    def understanding(self, seconds_a_call: float | None) -> Record:
        """As far as it gets: a problem leaves the columns on show, where it can be mended."""
        found: Record = {}
        try:
            config = self._config()
            preview = columns_of(config.dataset)
            columns = {name: preview.columns.get(name, []) for name in _COLUMNS[self.kind]}
            found = {"kind": self.kind, "headings": preview.headings, "columns": columns}
            found["patient"] = preview.columns.get("patient")
            found["findings"] = preview.findings if self.choices.findings is None else self.choices.findings
            if lacking := [name for name in ("image", "question") if columns.get(name) == []]:
                raise UserError(f"Choose the column that holds the {lacking[0]}.")
            if self.kind == "labels" and not found["findings"]:
                raise UserError("Tick the findings to ask about.")
            found["data"] = self._data(load_dataset(config.dataset), config.image)
            found["estimate"] = self._estimate(seconds_a_call)
        except UserError as error:
            remedies = [remedy for setting, remedy in _REMEDIES.items() if setting in str(error)]
            found["problem"] = " ".join([problem(error, self.names), *remedies])
        return found

    def _config(self, kind: str | None = None) -> RunConfig:
        return self._service.compose(RunConfig, self.words(self._service.method, kind))

    def _check_paths(self, questions: Sequence[Question]) -> None:
        """The loaders look for images in the study's folder alone. This holds even if they come to look further."""
        inside = self._folder.resolve()
        paths = {path for question in questions for path in (*question.paths, question.mask_path) if path}
        if not all(Path(path).resolve().is_relative_to(inside) for path in paths):
            raise UserError("The sheet names an image that is not among those that you gave.")

    def _data(self, dataset: Dataset, view: View) -> Record:
        questions = dataset.questions
        self._check_paths(questions)
        return {
            "questions": len(questions),
            "images": len({question.images for question in questions}),
            "patients": len({question.patient for question in questions if question.patient}),
            "references": sum(bool(question.references) for question in questions),
            "grouped_by": next(filter(None, (question.clustered_by for question in questions)), "image"),
            "rows": [self._row(question, view) for question in questions[:_FIRST_ROWS]],
            "unusable": len({row for row, _ in dataset.unusable}),
            "reasons": [(row, in_words(why, self.names)) for row, why in dataset.unusable[:_MOST_LISTED]],
            "notes": [in_words(note, self.names) for note in dataset.notes if not re.search(_SHOWN_ELSEWHERE, note)],
        }

    def _row(self, question: Question, view: View) -> Record:
        row: Record = {**question.columns(), "patient": question.patient, "pictures": []}
        try:
            for path in question.paths:
                viewer = Viewer(path, view)
                row["pictures"].append(picture_url(viewer.picture((viewer.count + 1) // 2), _THUMBNAIL))
                viewer.close()
        except UserError as error:
            row["problem"] = problem(error, self.names)
        return row

    def _estimate(self, seconds_a_call: float | None) -> Record:
        plans, work = self.plans(), estimate.NOTHING
        audited = audit.estimates(configs) if (configs := self.audit_configs()) else []
        for plan in () if audited else plans:  # An audit's estimate covers the runs that it starts from.
            work += estimate.of(plan)
        work = sum((own for _, _, own in audited), work)
        config, questions = plans[0].config, plans[0].dataset.questions
        used = [*(name for plan in plans for name in plan.sources), *["judge"] * any(map(needs_judge, questions))]
        notices = preflight(config, used, tracks=True, has_work=lambda: False)
        pace = (seconds_a_call,) * 2 if seconds_a_call else _SECONDS_A_CALL[config.model.backend]
        return {
            "questions": len(questions),
            "calls": work.calls,
            "cost": work.cost,
            "seconds": [calls * seconds for calls, seconds in zip(work.calls, pace, strict=True)],
            "measured": bool(seconds_a_call),
            "notices": [text.replace("this machine", "the server") for _, text in notices],
        }


def _literal(text: str | None) -> str | None:
    """Hydra would fill in `${...}`."""
    return text and text.replace("${", "$ {")


def _plain(heading: str) -> str:
    return re.sub(r"\W+", "_", heading)


def _listed(headings: Sequence[str] | None) -> str | None:
    return None if headings is None else "[" + ",".join(f"'{_plain(own)}'" for own in headings) + "]"
