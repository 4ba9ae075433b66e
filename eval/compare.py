"""Command: compare each run with the first."""

from pathlib import Path

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.files import write_json, write_text
from eval.spreadsheets import write_csv

_HELP = """Compares each run with the first on the same questions. Runs on several datasets make one table, and a run's
repeats make one row.

  out=FILE        a table: .json, .csv, .md or .tex; or a figure: .pdf, .png or .svg
  published=true  adds the paper's figures; published=3 only those of its Table 3 (or 4, 5, 6)
  metrics=A,B     the differences to list or draw: accuracy, choice_accuracy, paper_recall, recall, f1, exact,
                  closed_accuracy
  shared=true     compares runs of different sizes on the questions that they share"""
_PAPER_TABLES = ("3", "4", "5", "6")
_TABLES, _FIGURES = (".json", ".csv", ".md", ".tex"), (".pdf", ".png", ".svg")


def main() -> bool:
    arguments = parser("eval.compare", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(
        arguments.parse_args().words, {"out": "", "published": "false", "metrics": "", "shared": "false"}
    )
    out, published, shared = Path(options["out"]).expanduser(), options["published"].lower(), options["shared"].lower()
    suffix = out.suffix.lower()
    if len(paths) < 2:
        raise UserError("Name at least two runs: python -m eval.compare FIRST SECOND")
    if options["out"] and suffix not in _TABLES + _FIGURES:
        raise UserError(f"out={out} must end in .json, .csv, .md or .tex, or for a figure in .pdf, .png or .svg.")
    if published not in ("true", "false", *_PAPER_TABLES):
        raise UserError(
            f"published={published} is unknown. Choose true, false, or a table: {', '.join(_PAPER_TABLES)}."
        )
    if shared not in ("true", "false"):
        raise UserError(f"shared must be true or false, not {options['shared']!r}.")

    from eval.analysis import tables
    from eval.analysis.differences import later_rows, open_comparison
    from eval.analysis.study import METRICS
    from eval.outputs import refuse_overwriting

    metrics = options["metrics"].strip("[]").replace(",", " ").split()
    if unknown := set(metrics) - set(METRICS):
        raise UserError(f"The metric {', '.join(unknown)} is unknown. Choose among: {', '.join(METRICS)}.")
    refuse_overwriting(out, paths)
    groups, own = open_comparison(paths, shared=shared == "true")
    papers = tables.published_rows(groups, _PAPER_TABLES if published == "true" else [published])
    only_choices = all(group.metric == "choice_accuracy" for group in groups)
    listed = metrics or ["choice_accuracy", *(() if only_choices else ("accuracy", "paper_recall", "f1"))]

    def laid_out(headings: dict[str, str] | None = None) -> list[tables.Table]:
        scores = tables.paper_layout(groups, [*own, *papers], headings)
        return [scores, tables.difference_table(own, listed, headings, groups)]

    tables.print_tables(*laid_out())
    if suffix == ".json":
        untested = dict.fromkeys(("delta", "low", "high", "p"))
        write_json(out, [*later_rows(own), *({**row, **untested} for row in papers)])
    elif suffix == ".csv":
        write_csv(out, [*own, *papers])
    elif suffix == ".md":
        write_text(out, "\n".join(map(tables.markdown, laid_out())))
    elif suffix == ".tex":
        write_text(out, "\n".join(map(tables.latex, laid_out(tables.HEADINGS))))
    elif suffix in _FIGURES:
        from eval.analysis.figures import write_figure

        write_figure(out, groups, own, metrics)
    if options["out"]:
        print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
