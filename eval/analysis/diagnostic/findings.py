"""A study's questions by finding, with what each run and each human reader said of them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backends.errors import UserError, nearest
from eval.analysis.breakdowns import grouping, members_of
from eval.analysis.scored import Group, Run
from eval.analysis.stats import Numbers, Places, numbered
from eval.grading.answer import Answer
from eval.grading.closed import polarity
from eval.loaders.question_file.label_values import (
    BLANK,
    NO,
    UNCERTAIN,
    YES,
    in_order,
    label_text,
    meaning,
    meanings,
    named_findings,
)
from eval.loaders.tables.cells import plain, shortened
from eval.questions import Question

logger = logging.getLogger(__name__)

Texts = NDArray[np.object_]
Subgroups = dict[str, set[str]]
"""The ids of the questions under each value of a column."""

UNANSWERED = ("failed", "refused", "abstained", "unparsed")
"""These stay in the denominators, and count as wrong."""
_MOST_SUBGROUPS = 50
_MOST_UNJUDGED = 0.01


@dataclass(frozen=True)
class Rater:
    """A run or a human reader, with an entry for each of a finding's questions."""

    name: str
    label: str
    said: Texts
    """A class, or None."""
    outcome: Texts
    """right, wrong or one of `UNANSWERED`. Any other, as where a reader left a blank, is in no denominator."""
    probability: Numbers
    confidence: Numbers
    is_run: bool = False
    source: str | None = None
    """Where its confidences come from."""

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.outcome == "right")

    @property
    def counted(self) -> NDArray[np.bool_]:
        """No question is, where unjudged answers could move the accuracy by more than a point."""
        settled = (self.outcome == "unjudged").sum() <= _MOST_UNJUDGED * len(self.outcome)
        return np.asarray(np.isin(self.outcome, ("right", "wrong", *UNANSWERED)) & settled)

    def among(self, places: Places) -> Self:
        arrays = ("said", "outcome", "probability", "confidence")
        return replace(self, **{name: getattr(self, name)[places] for name in arrays})


@dataclass(frozen=True)
class Finding:
    name: str
    classes: tuple[str, ...]
    """Yes and no, the options that all its questions share, or none."""
    ordered: bool
    questions: list[Question]
    clusters: Places
    raters: list[Rater] = field(default_factory=list)
    """The runs, and then the readers."""

    @property
    def is_yes_or_no(self) -> bool:
        return self.classes == (YES, NO)

    @property
    def truth(self) -> Texts:
        return np.array([_reference(own) if self.is_yes_or_no else own.reference for own in self.questions], object)

    def among(self, places: Places) -> Self:
        questions, raters = [self.questions[at] for at in places], [own.among(places) for own in self.raters]
        return replace(self, questions=questions, clusters=self.clusters[places], raters=raters)


def findings_of(group: Group, readers: Sequence[str] = (), *, column: bool = True) -> list[Finding]:
    """By a label sheet's finding, else by a further `column` called finding, else by the kind of question."""
    heading = next((own for own in _headings(group.questions) if column and plain(own) == "finding"), "")
    if len({question.extra.get(heading) for question in group.questions}) > _MOST_SUBGROUPS:
        heading = ""  # It holds a report's text.
    places: dict[str, list[int]] = {}
    for at, question in enumerate(group.questions):
        if question.references:
            kind = "yes/no" if _reference(question) else "choice" if question.options else "other"
            places.setdefault(question.finding or question.extra.get(heading) or kind, []).append(at)
    clusters, findings = numbered(group.clusters), []
    confidences = {run: confidences_of(run) for run in group.every_run}
    for name, own in sorted(places.items()):
        questions = [group.questions[at] for at in own]
        finding = Finding(name, *_classes(questions), questions, clusters[own])
        finding.raters.extend(_of_run(run, finding, own, *confidences[run]) for run in group.every_run)
        finding.raters.extend(filter(None, (_of_reader(reader, finding, list(places)) for reader in readers)))
        findings.append(finding)
    if absent := set(readers) - {rater.name for finding in findings for rater in finding.raters}:
        headings = _headings(group.questions)
        near = nearest(min(absent), set(headings) - absent)
        raise UserError(
            f"No finding has a column of the reader {min(absent)!r}.{near} With several findings, call them as in "
            f"{min(absent)}_FINDING. The further columns are: {', '.join(headings)[:600] or 'none'}."
        )
    return findings


def confidences_of(run: Run) -> tuple[str | None, Numbers, Numbers]:
    """Where a run's confidences come from, its probabilities of yes and its confidences. NaN stands for none.

    Those from any but the run's commonest source are left out, so that no figure mixes two.
    """
    rows: Sequence[Mapping[str, Any]] = _from_columns(run) if run.folder.manifest["imported"] else run.rows
    sources = [row.get("confidence_from") or "method" for row in rows]
    counts = Counter(own for own, row in zip(sources, rows, strict=True) if row.get("confidence"))
    source = max(counts, key=counts.__getitem__, default=None)
    probability, confidence = (
        np.array([row.get(key) if own == source else None for own, row in zip(sources, rows, strict=True)], float)
        for key in ("probability", "confidence")
    )
    return source, probability, confidence


def subgroups(questions: Sequence[Question], column: str) -> Subgroups:
    """As in the report's breakdowns, so many numbers or dates are put in ranges."""
    headings = _headings(questions)
    exact = [own for own in headings if plain(own) == plain(column)]
    if len(found := exact or [own for own in headings if plain(own) == f"patient{plain(column)}"]) != 1:
        raise UserError(
            f"by={column} is not a column.{nearest(column, headings)} There are: {', '.join(headings)[:600] or 'none'}."
        )
    cells = [label_text(own.extra.get(found[0], "")) for own in questions]
    members = grouping(found[0], cells)[0] or members_of(cells)
    if len(members) > _MOST_SUBGROUPS:
        raise UserError(f"by={column} has {len(members):,} values. Choose a column with at most {_MOST_SUBGROUPS}.")
    return {name: {questions[at].id for at in places} for name, places in members.items()}


def _reference(question: Question) -> str | None:
    wanted = polarity(question.reference or "")
    return None if wanted is None or (question.options and len(question.options) != 2) else YES if wanted else NO


def _classes(questions: Sequence[Question]) -> tuple[tuple[str, ...], bool]:
    if all(map(_reference, questions)):
        return (YES, NO), False
    options = sorted(questions[0].options.values())
    if any(sorted(own.options.values()) != options for own in questions):
        return (), False
    grades = questions[0].grades or in_order(options)
    return grades or tuple(options), bool(grades)


def _of_run(
    run: Run, finding: Finding, places: list[int], source: str | None, probability: Numbers, confidence: Numbers
) -> Rater:
    said, outcomes = [], []
    for at, question, truth in zip(places, finding.questions, finding.truth, strict=True):
        row: Mapping[str, Any] = run.rows[at]
        outcome = row["outcome"]
        answer = row["options"].get(row.get("choice")) if row.get("options") else row.get("said")
        if finding.is_yes_or_no and outcome not in UNANSWERED:
            answer = answer or Answer(question, row.get("scored_answer", row["answer"])).said
            answer = {True: YES, False: NO, None: None}[polarity(answer or "")]
            outcome = "unparsed" if answer is None else "right" if answer == truth else "wrong"
        said.append(None if outcome in UNANSWERED else answer)
        outcomes.append(outcome)
    label = run.label + f" (repeat {run.repeat})" * bool(run.repeat or run.further)
    texts = np.array(said, object), np.array(outcomes, object)
    return Rater(run.given, label, *texts, probability[places], confidence[places], True, source)


def _of_reader(reader: str, finding: Finding, names: list[str]) -> Rater | None:
    """From the column reader_finding or finding_reader, or from the reader's own where that is plain."""
    columns = {plain(own): own for own in _headings(finding.questions)}
    who, what = plain(reader), plain(finding.name)
    column = columns.get(who + what) or columns.get(what + who) or columns.get(who)
    if not (column and finding.classes):
        return None
    cells = [own.extra.get(column, "") for own in finding.questions]
    meant, listable = meanings(cells), {*map(plain, names), "nofinding"}
    lists = finding.is_yes_or_no and any(
        not own and named_findings(cell).keys() & listable for cell, own in meant.items()
    )
    if plain(column) == who and not lists and len(names) > 1 and finding.questions[0].finding:
        if max((own for own in map(plain, names) if own in who), key=len, default=None) != what:
            return None
    classes = {label_text(own).casefold(): own for own in finding.classes}
    said, outcomes = [], []
    for cell, truth, question in zip(cells, finding.truth, finding.questions, strict=True):
        answer = classes.get(label_text(cell).casefold()) or meant[cell]
        if lists and answer not in (BLANK, UNCERTAIN):
            answer = YES if what in named_findings(cell) else NO
        if answer not in (*finding.classes, BLANK, UNCERTAIN):
            raise UserError(
                f"The column {column!r} has {shortened(cell)!r} for question {question.id}, and not one of "
                f"{', '.join(finding.classes)}. Mend it, and repeat the run's command: no answer is asked again."
            )
        said.append(answer if answer in finding.classes else None)
        outcomes.append({BLANK: "not read", UNCERTAIN: "abstained", truth: "right"}.get(answer, "wrong"))
    unknown = np.full(len(cells), np.nan)
    return Rater(reader, reader, np.array(said, object), np.array(outcomes, object), unknown, unknown)


def _from_columns(run: Run) -> list[dict[str, Any]]:
    """A file of predictions may have the columns `probability` and `confidence`."""
    rows: Sequence[Mapping[str, Any]] = run.rows
    found: list[dict[str, Any]] = [{"confidence_from": "file"} for _ in rows]
    for name in ("probability", "confidence"):
        cells = [next((cell for own, cell in row.get("extra", {}).items() if plain(own) == name), "") for row in rows]
        if wrong := [cell for cell in cells if meaning(cell) != BLANK and not 0 <= _number(cell) <= 1]:
            logger.warning(
                "The column %s of %s is not used: %r is not from 0 to 1.", name, run.given, shortened(wrong[0])
            )
            continue
        for own, row, value in zip(found, rows, map(_number, cells), strict=True):
            if not np.isnan(value):
                own[name] = value
                if name == "probability" and row.get("said"):
                    own["confidence"] = value if row["said"] == YES else 1 - value
    return found


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _headings(questions: Sequence[Question]) -> list[str]:
    return list(dict.fromkeys(heading for question in questions for heading in question.extra))
