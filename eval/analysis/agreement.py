"""Prints what `mccot calibrate grades=FILE` finds."""

import logging
from collections.abc import Sequence
from pathlib import Path

from backends.errors import UserError
from eval.analysis.blinding import find_key
from eval.analysis.grade_files import grade_files, read_graders
from eval.analysis.graders import AgreementRow, Figure, MethodRow, Panel, Regrade
from eval.command import printable
from eval.files import write_json
from eval.outputs import refuse_overwriting
from eval.records import Record
from eval.runs.store import RunFolder
from eval.runs.summary import print_table
from eval.spreadsheets import write_csv

logger = logging.getLogger(__name__)

_MOST_PRINTED = 30


def print_agreement(
    files: Sequence[str | Path],
    *,
    key: str | None = None,
    encoding: str | None = None,
    regrade: Regrade | None = None,
    out: Path | None = None,
) -> bool:
    """Each method's accuracy by the graders, their agreement with the judge and one another, and where they differ.

    The judge's grades are those in the runs, unless `regrade` gives others. `out` gets all as JSON, or the
    disagreements as CSV.
    """
    if out and out.suffix.lower() not in (".json", ".csv"):
        raise UserError(f"out={out} must end in .json, for all figures, or in .csv, for the disagreements.")
    paths = grade_files(files)
    marks = read_graders(paths, encoding)
    reviews = dict.fromkeys(code.partition("-")[0] for own in marks.values() for code in own)
    panel = Panel([find_key(review, paths, key) for review in reviews], marks)
    if out:
        keys = [file for review in reviews for file in out.parent.glob(f"*{review}.key.json")]
        folders = [run["folder"] for run in panel.runs if RunFolder(run["folder"]).exists]
        refuse_overwriting(out, folders, [*paths, *keys, *filter(None, [key])])
    if regrade:
        panel.regrade(regrade)
    elif gone := panel.take_current_grades():
        logger.warning("The judge's grades are those at the time of the review for: %s", ", ".join(gone))
    methods, agreements, disagreements = list(panel.methods()), list(panel.agreements()), panel.disagreements()
    for name, grades in panel.people.items():
        disputed = sum(mark.disputed for mark in marks[name].values())
        print(
            printable(
                f"{name} graded {len(grades)} of {len(panel.items)} answers, and disputed the reference of {disputed}."
            )
        )
    _print_methods(methods)
    _print_agreements(agreements, judged=bool(panel.judges()))
    _print_disagreements(disagreements)
    if out:
        if out.suffix.lower() == ".json":
            write_json(out, {"methods": methods, "agreement": agreements, "disagreements": disagreements})
        else:
            write_csv(out, [{name: _cell(value) for name, value in row.items()} for row in disagreements])
        print(f"Wrote {out}")
    return True


def _print_methods(rows: Sequence[MethodRow]) -> None:
    print(
        "\nAccuracy from 0 to 100, with 95% intervals, on the n graded questions. Several graders are averaged, "
        "and a failed answer has grade 1."
    )
    print_table(
        ("Dataset", "Method", "By the graders", "Against the first", "By the judge"),
        [
            (row["dataset"], row["label"], _text(row["graders"]), _text(row["difference"], "+"), _text(row["judge"]))
            for row in rows
        ],
    )
    if corrected := [row for row in rows if row["corrected"]]:
        print(
            "On all n questions: the judge's accuracy, corrected by the graders' sample (prediction-powered inference)."
        )
        print_table(
            ("Dataset", "Method", "Corrected accuracy", "Against the first"),
            [
                (row["dataset"], row["label"], _text(row["corrected"]), _text(row["corrected_difference"], "+"))
                for row in corrected
            ],
        )


def _print_agreements(rows: Sequence[AgreementRow], *, judged: bool) -> None:
    def kappa(row: AgreementRow) -> str:
        if row["kappa"] is None:
            return "none: all grades are the same"
        low, high = row["kappa_low"], row["kappa_high"]
        return f"{row['kappa']:.2f} " + ("(no interval)" if low is None else f"[{low:.2f}, {high:.2f}]")

    if not judged:
        print("No judge has graded these answers. Add judge=nli, or another, to set one against the graders.")
    if rows:
        print("Agreement on n distinct answers, with 95% intervals. Kappa has quadratic weights, and right is 3 or 4.")
        print_table(
            ("Between", "and", "n", "Weighted kappa", "On right or wrong, %", "On the grade, %"),
            [
                (row["one"], row["other"], row["n"], kappa(row), _span(row["right_or_wrong"]), _span(row["same_grade"]))
                for row in rows
            ],
        )


def _print_disagreements(rows: Sequence[Record]) -> None:
    more = f" The {_MOST_PRINTED} largest follow, and out=FILE.csv writes all." * (len(rows) > _MOST_PRINTED)
    print(f"Disagreements and disputed references: {len(rows)}.{more}")
    if rows:
        names = ("id", "question", "reference", "answer", "methods", "grades", "reference_wrong", "comments")
        print_table(
            ("Id", "Question", "Reference", "Answer", "Methods", "Grades", "Reference wrong, says", "Comments"),
            [[_cell(row[name])[:160] for name in names] for row in rows[:_MOST_PRINTED]],
        )


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {own}" for name, own in value.items())
    return "; ".join(value) if isinstance(value, list) else str(value or "")


def _span(figure: Figure, sign: str = "") -> str:
    interval = "" if figure["low"] is None else f" [{figure['low']:.1f}, {figure['high']:.1f}]"
    return f"{figure['value']:{sign}.1f}{interval}"


def _text(figure: Figure | None, sign: str = "") -> str:
    return f"{_span(figure, sign)}, n={figure['n']}" if figure else "-"
