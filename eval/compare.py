"""Command: compare each run with the first."""

from pathlib import Path

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.files import write_json, write_text
from eval.spreadsheets import write_csv

_HELP = """Compares each run with the first on the same questions. Runs on several datasets make one table.

  out=FILE        ends in .json, .csv, .md or .tex
  published=true  adds the paper's figures; published=3 only those of its Table 3 (or 4, 5, 6)
  metrics=A,B     the differences that a table lists: accuracy, paper_recall, recall, f1, exact, closed_accuracy"""
_PAPER_TABLES = ("3", "4", "5", "6")


def main() -> bool:
    arguments = parser("eval.compare", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(
        arguments.parse_args().words, {"out": "", "published": "false", "metrics": "accuracy,paper_recall,f1"}
    )
    out, published = Path(options["out"]).expanduser(), options["published"].lower()
    if len(paths) < 2:
        raise UserError("Name at least two runs: python -m eval.compare FIRST SECOND")
    if options["out"] and out.suffix.lower() not in (".json", ".csv", ".md", ".tex"):
        raise UserError(f"out={out} must end in .json, .csv, .md or .tex.")
    if published not in ("true", "false", *_PAPER_TABLES):
        raise UserError(
            f"published={published} is unknown. Choose true, false, or a table: {', '.join(_PAPER_TABLES)}."
        )

    from eval.analysis import tables
    from eval.analysis.differences import differences
    from eval.analysis.study import METRICS, open_study
    from eval.outputs import refuse_overwriting
    from eval.runs.summary import print_table

    metrics = options["metrics"].strip("[]").split(",")
    if unknown := set(metrics) - set(METRICS):
        raise UserError(f"The metric {', '.join(unknown)} is unknown. Choose among: {', '.join(METRICS)}.")
    refuse_overwriting(out, paths)
    groups = open_study(paths)
    own = differences(groups)
    if not own:
        raise UserError("These runs have no references, so there are no scores to compare. Read them with eval.report.")
    papers = tables.published_rows(groups, _PAPER_TABLES if published == "true" else [published])
    laid_out = [tables.paper_layout(groups, own + papers), tables.difference_table(own, metrics)]
    for table in laid_out:
        print(table.caption)
        print_table(table.header, table.rows)
    match out.suffix.lower():
        case ".json":
            untested = dict.fromkeys(("delta", "low", "high", "p"))
            write_json(out, [row for row in own if row["delta"] is not None] + [row | untested for row in papers])
        case ".csv":
            write_csv(out, own + papers)
        case ".md" | ".tex" as suffix:
            write_text(out, "\n".join(map(tables.markdown if suffix == ".md" else tables.latex, laid_out)))
    if options["out"]:
        print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
