"""Command: write a run's answers as a spreadsheet, or its methods as a paragraph."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.files import write_text
from eval.grading.metrics import metrics_of
from eval.outputs import refuse_overwriting
from eval.privacy import Screen
from eval.records import Question, Record
from eval.runs.store import RunFolder
from eval.spreadsheets import write_csv, write_xlsx

logger = logging.getLogger(__name__)

_HELP = """Writes a run's answers and scores as a spreadsheet, or the methods of a paper from its record.

  mccot export last
  mccot export slake-mccot out=answers.csv
  mccot export slake-mccot out=methods.md

out= ends in .xlsx, .csv or .md. By default it is answers.xlsx in the run's folder."""
_ANSWER = ("answer", "rationale", "confidence", "error")
_SCORES = ("grade", "accuracy", "recall", "f1", "exact", "paper_recall", "closed_accuracy")
_IF_SCORED = ("scored_answer", "outcome", "unparsed", "said", "choice", "choice_chance")
"""Columns that only some runs have, as do the other metrics."""
_UNANSWERED = "MISSING: the run stopped before this question was answered"


def answer_rows(folder: RunFolder, screen: Screen | None = None) -> Iterator[Record]:
    """A flat row for each question, with scores, the method's outputs and the dataset's columns, under equal keys."""
    scores, rows, extras = folder.scores_by_id(), [], list[dict[str, Mapping[str, Any]]]()
    optional = [name for name in (*_IF_SCORED, *metrics_of(folder.manifest)) if name not in _SCORES]
    for result in map(screen.result, folder.results()) if screen else folder.results():
        question, scan = Question.of(result), result["scan"] or {}
        score: Mapping[str, Any] = scores.get(result["id"], {})
        asked = question.columns() | ({"cluster": question.cluster} if question.cluster else {})
        answered = {
            **{name: result.get(name) for name in _ANSWER},
            **{name: score.get(name) for name in _SCORES},
            "calls": len(result["steps"]),
            "window": scan.get("window") and str(scan["window"]),
            "frame": scan.get("frame"),
        }
        further = {name: score[name] for name in optional if name in score}
        further |= {name: value for name, value in result.items() if name in ("probability", "confidence_from")}
        if slices := scan.get("slices"):
            further["slices"] = ", ".join(map(str, slices))
        if "cases" in result:
            further["solved_cases"] = " | ".join(case["id"] for case in result["cases"])
        rows.append((asked, answered, further))
        extras.append({"method": result.get("outputs", {}), "dataset": question.extra})
    own = dict.fromkeys(name for part in zip(*rows, strict=True) for cells in part for name in cells)
    headings: dict[str, tuple[str, str]] = {}
    for source in ("method", "dataset"):
        for name in dict.fromkeys(name for extra in extras for name in extra[source]):
            headings[f"{name} ({source})" if name in own or name in headings else name] = source, name
    for (asked, answered, further), extra in zip(rows, extras, strict=True):
        theirs = {heading: extra[source].get(name) for heading, (source, name) in headings.items()}
        yield own | asked | answered | further | theirs


def main() -> bool:
    arguments = parser("eval.export", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(arguments.parse_args().words, {"out": ""})
    if len(paths) != 1:
        raise UserError("Name one run folder: mccot export RUN out=answers.xlsx")
    folder = RunFolder(paths[0])
    out = Path(options["out"] or folder.path / "answers.xlsx").expanduser()
    if out.suffix.lower() not in (".csv", ".xlsx", ".md"):
        raise UserError(f"out={out} must end in .csv, .xlsx or .md.")
    refuse_overwriting(out, paths)
    if out.suffix.lower() == ".md":
        from eval.analysis.methods_text import methods_text

        write_text(out, methods_text(folder.path))
        print(f"Wrote {out}")
        return True
    rows = list(answer_rows(folder))
    answered = {row["id"] for row in rows}
    missing = [{"id": id_, "error": _UNANSWERED} for id_ in folder.manifest["question_ids"] if id_ not in answered]
    cut = (write_csv if out.suffix.lower() == ".csv" else write_xlsx)(out, rows + missing)
    print(f"Wrote {len(rows)} answers to {out}")
    if missing:
        logger.error(
            "%d of the run's %d questions are not answered yet, and their rows say so. To go on: mccot resume %s",
            *(len(missing), len(rows) + len(missing), folder.path),
        )
    if cut:
        logger.error("%d texts are too long for a cell, and are cut with a mark. A .csv file holds them whole.", cut)
    return not missing and not cut


if __name__ == "__main__":
    run_command(main)
