"""Command: write a run's answers as a spreadsheet."""

from collections.abc import Iterator
from pathlib import Path

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.outputs import refuse_overwriting
from eval.records import Question, Record
from eval.runs.store import RunFolder
from eval.spreadsheets import write_csv, write_xlsx

_ANSWER = ("answer", "rationale", "confidence", "error")
_SCORES = ("grade", "accuracy", "recall", "f1", "exact", "paper_recall", "closed_accuracy")


def answer_rows(folder: RunFolder) -> Iterator[Record]:
    """A flat row for each question, with its scores and the dataset's extra columns."""
    scores = folder.scores_by_id()
    for result in folder.results():
        question, scan, score = Question.of(result), result["scan"] or {}, scores.get(result["id"])
        row = {
            **question.columns(),
            **{name: result.get(name) for name in _ANSWER},
            **{name: score and score.get(name) for name in _SCORES},
            "calls": len(result["steps"]),
            "window": scan.get("window") and str(scan["window"]),
            "frame": scan.get("frame"),
        }
        yield row | {f"{name} (dataset)" if name in row else name: value for name, value in question.extra.items()}


def main() -> bool:
    arguments = parser("eval.export", "Writes a run's answers and scores as CSV or XLSX.")
    arguments.add_argument(
        "words", nargs="+", metavar="RUN [out=FILE]", help="FILE ends in .csv or .xlsx. Default: RUN/answers.xlsx"
    )
    paths, options = paths_and_options(arguments.parse_args().words, {"out": ""})
    if len(paths) != 1:
        raise UserError("Name one run folder: python -m eval.export RUN out=answers.xlsx")
    folder = RunFolder(paths[0])
    out = Path(options["out"] or folder.path / "answers.xlsx").expanduser()
    writers = {".csv": write_csv, ".xlsx": write_xlsx}
    if out.suffix.lower() not in writers:
        raise UserError(f"out={out} must end in .csv or .xlsx.")
    refuse_overwriting(out, paths)
    rows = list(answer_rows(folder))
    writers[out.suffix.lower()](out, rows)
    print(f"Wrote {len(rows)} answers to {out}")
    return True


if __name__ == "__main__":
    run_command(main)
