"""What people's grades say of each method, of the judge and of one another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import TypedDict, cast

from backends.errors import UserError
from eval.analysis.blinding import Key, KeyItem, KeyRun, essence, judge_name, shown_answer
from eval.analysis.grade_files import Marks
from eval.analysis.kappa import weighted_kappa
from eval.analysis.prediction_powered import corrected_mean
from eval.analysis.scored import Group, Run
from eval.analysis.stats import DIFFERENCE, SCORE, Mean, bounded_mean
from eval.grading.answer import needs_judge
from eval.questions import Question
from eval.records import Record

Regrade = Callable[[Sequence[tuple[Question, str]]], Sequence[int | None]]
"""A judge's grades for questions with their answers."""
Grades = dict[str, int]
"""By the item's code."""


class Figure(TypedDict):
    value: float
    low: float | None
    high: float | None
    n: int


class MethodRow(TypedDict):
    dataset: str
    label: str
    sampled: int
    graders: Figure | None
    difference: Figure | None
    """From the first method, by the graders, on the questions that are graded for both."""
    judge: Figure | None
    """On the questions that are graded."""
    corrected: Figure | None
    """The judge's accuracy on the whole run, less the error that the graders found in the sample."""
    corrected_difference: Figure | None


class AgreementRow(TypedDict):
    one: str
    other: str
    n: int
    kappa: float | None
    kappa_low: float | None
    kappa_high: float | None
    right_or_wrong: Figure
    same_grade: Figure


@dataclass(frozen=True)
class _WholeRun:
    """By question: the judge's accuracy on all, and the graders' on the sample."""

    judged: dict[str, float]
    graded: dict[str, float]
    clusters: dict[str, str]

    def figure(self, bounds: tuple[float, float] = SCORE) -> Figure | None:
        return (
            _as_figure(corrected_mean(self.judged, self.graded, self.clusters, bounds), len(self.judged))
            if self.graded
            else None
        )

    def minus(self, other: "_WholeRun") -> Figure | None:
        if self.clusters != other.clusters:
            return None
        sides = (self.judged, other.judged), (self.graded, other.graded)
        judged, graded = ({id_: own - less[id_] for id_, own in mine.items() if id_ in less} for mine, less in sides)
        return _WholeRun(judged, graded, self.clusters).figure(DIFFERENCE)


@dataclass
class Panel:
    """The graders and judges of one or several reviews."""

    keys: Sequence[Key]
    marks: Mapping[str, Marks]

    def __post_init__(self) -> None:
        self.items: dict[str, KeyItem] = {code: item for key in self.keys for code, item in key["items"].items()}
        self.runs = [run for key in self.keys for run in key["runs"]]
        self.whole: dict[str, Run] = {}
        """By id, the runs that still hold the answers that were graded."""
        for grader, marks in self.marks.items():
            if unknown := sorted(marks.keys() - self.items.keys()):
                raise UserError(f"{grader} has the item {unknown[0]}, which is not in its review. Restore that cell.")
        self.people = {
            name: {code: own.grade for code, own in marks.items() if own.grade} for name, marks in self.marks.items()
        }

    def take_current_grades(self) -> list[str]:
        """A run may have had another judge since the review. Returns the folders that can no longer tell."""
        gone = []
        for run in self.runs:
            try:
                current = Run.open(run["folder"])
            except UserError:
                current = None
            if current is None or current.folder.manifest["id"] != run["id"]:
                gone.append(run["folder"])
                continue
            rows, self.whole[run["id"]] = {row["id"]: row for row in current.rows}, current
            for answer in run["answers"]:
                row, then = rows.get(answer["id"]), self.items[answer["item"]]["answer"] if answer["item"] else ""
                if row and essence(shown_answer(row)) == essence(then):
                    answer["grade"] = row["grade"]
                    continue
                self.whole.pop(run["id"], None)
                if judge_name(current) != run["judge"]:
                    answer["grade"] = None
            run["judge"] = judge_name(current)
        return gone

    def regrade(self, judge: Regrade) -> None:
        graded = {code for grades in self.people.values() for code in grades}
        asked = {
            code: (Question.of(item["question"]), item["answer"]) for code, item in self.items.items() if code in graded
        }
        asked = {code: own for code, own in asked.items() if own[0].reference is not None}
        grades = dict(zip(asked, judge(list(asked.values())), strict=True))
        for run in self.runs:
            run["judge"] = "as chosen"
            for answer in run["answers"]:
                answer["grade"] = grades.get(answer["item"]) if answer["item"] else 1

    def judges(self) -> dict[str, Grades]:
        """An answer that several runs gave counts once, with the first one's grade."""
        found: dict[str, Grades] = {}
        for run in self.runs:
            for answer in run["answers"]:
                if answer["item"] and answer["grade"]:
                    found.setdefault(f"judge ({run['judge']})", {}).setdefault(answer["item"], answer["grade"])
        return found

    def methods(self) -> Iterator[MethodRow]:
        for key in self.keys:
            repeats: dict[tuple[str, str], list[KeyRun]] = {}
            for run in key["runs"]:
                repeats.setdefault((run["dataset"], run["label"]), []).append(run)
            baselines: dict[str, tuple[dict[int, float], _WholeRun | None]] = {}
            for (dataset, label), runs in repeats.items():
                clusters = {answer["place"]: answer["cluster"] for answer in runs[0]["answers"]}
                theirs, judged = self._accuracies(runs)
                whole = self._whole_run(runs, theirs)
                first, first_whole = baselines.setdefault(dataset, (theirs, whole))
                paired = {place: own - first[place] for place, own in theirs.items() if place in first}
                yield MethodRow(
                    dataset=dataset + f" ({key['review']})" * (len(self.keys) > 1),
                    label=label,
                    sampled=len(clusters),
                    graders=_figure(theirs, clusters),
                    difference=None if first is theirs else _figure(paired, clusters, DIFFERENCE),
                    judge=_figure(judged, clusters),
                    corrected=whole.figure() if whole else None,
                    corrected_difference=whole.minus(first_whole)
                    if whole and first_whole and first is not theirs
                    else None,
                )

    def _whole_run(self, runs: Sequence[KeyRun], theirs: Mapping[int, float]) -> _WholeRun | None:
        current = [self.whole.get(run["id"]) for run in runs]
        if not all(own and own.judge for own in current):
            return None
        group = Group("", [head := cast(Run, current[0])])
        scores: dict[str, list[float]] = {own.id: [] for own in group.questions if needs_judge(own)}
        for row in (row for run in filter(None, current) for row in run.rows if row["id"] in scores):
            # The correction holds for any guess, so an unjudged answer gets the middle of the scale.
            scores[row["id"]].append(50.0 if row["accuracy"] is None else row["accuracy"])
        ids = {answer["place"]: answer["id"] for answer in runs[0]["answers"]}
        graded = {ids[place]: value for place, value in theirs.items() if ids[place] in scores}
        clusters = {row["id"]: cluster for row, cluster in zip(head.rows, group.clusters, strict=True)}
        return _WholeRun({id_: fmean(own) for id_, own in scores.items()}, graded, clusters)

    def _accuracies(self, runs: Sequence[KeyRun]) -> tuple[dict[int, float], dict[int, float]]:
        """By question, the graders' mean and the judge's."""
        theirs: dict[int, list[float]] = {}
        judged: dict[int, list[float]] = {}
        for run in runs:
            shown = [answer for answer in run["answers"] if answer["item"]]
            given = [
                (answer, [own[answer["item"]] for own in self.people.values() if answer["item"] in own])
                for answer in shown
            ]
            given = [(answer, grades) for answer, grades in given if grades]
            # Failed answers need no grader. If all counted while the others are half graded, they would weigh double.
            failed = [answer for answer in run["answers"] if not answer["item"]]
            given += [
                (answer, [1]) for answer in failed[: round(len(failed) * (len(given) / len(shown) if shown else 1))]
            ]
            for answer, grades in given:
                theirs.setdefault(answer["place"], []).append(fmean(grades))
                if answer["grade"]:
                    judged.setdefault(answer["place"], []).append(answer["grade"])
        by_graders, by_judge = (
            {place: 100 * (fmean(own) - 1) / 3 for place, own in side.items()} for side in (theirs, judged)
        )
        return by_graders, by_judge

    def agreements(self) -> Iterator[AgreementRow]:
        with_judges = ((judge, person) for judge in self.judges().items() for person in self.people.items())
        for (one, first), (other, second) in (*with_judges, *combinations(self.people.items(), 2)):
            if pairs := dict(enumerate((first[code], second[code]) for code in sorted(first.keys() & second.keys()))):
                clusters = dict(enumerate(self.items[code]["cluster"] for code in sorted(first.keys() & second.keys())))
                kappa, low, high = weighted_kappa(list(pairs.values()), list(clusters.values()))
                sides = _figure({at: 100.0 * ((a > 2) == (b > 2)) for at, (a, b) in pairs.items()}, clusters)
                same = _figure({at: 100.0 * (a == b) for at, (a, b) in pairs.items()}, clusters)
                assert sides and same
                yield AgreementRow(
                    one=one,
                    other=other,
                    n=len(pairs),
                    kappa=kappa,
                    kappa_low=low,
                    kappa_high=high,
                    right_or_wrong=sides,
                    same_grade=same,
                )

    def disagreements(self) -> list[Record]:
        """Answers with unequal grades or a disputed reference. Those between right and wrong come first."""
        raters, methods, rows = self.judges() | self.people, dict[str | None, dict[str, None]](), []
        for run in self.runs:
            for answer in run["answers"]:
                methods.setdefault(answer["item"], {})[run["label"]] = None
        for code, item in self.items.items():
            grades = {name: own[code] for name, own in raters.items() if code in own}
            marks = {name: own[code] for name, own in self.marks.items() if code in own}
            disputing = [name for name, mark in marks.items() if mark.disputed]
            if disputing or (len(set(grades.values())) > 1 and grades.keys() & self.people.keys()):
                question = Question.of(item["question"])
                rows.append(
                    {
                        "item": code,
                        "id": question.id,
                        "question": question.question,
                        "reference": question.reference,
                        "answer": item["answer"],
                        "methods": list(methods[code]),
                        "grades": grades,
                        "reference_wrong": disputing,
                        "comments": {name: mark.comment for name, mark in marks.items() if mark.comment},
                    }
                )
        return sorted(rows, key=lambda row: _seriousness(list(row["grades"].values())), reverse=True)


def _seriousness(grades: Sequence[int]) -> tuple[bool, int]:
    return len({grade > 2 for grade in grades}) > 1, max(grades, default=0) - min(grades, default=0)


def _figure(
    values: Mapping[int, float], clusters: Mapping[int, str], bounds: tuple[float, float] = SCORE
) -> Figure | None:
    if not values:
        return None
    return _as_figure(bounded_mean(list(values.values()), [clusters[place] for place in values], bounds), len(values))


def _as_figure(mean: Mean, n: int) -> Figure:
    low, high = mean.interval()
    return Figure(value=mean.value, low=low, high=high, n=n)
