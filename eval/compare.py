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
  metrics=A,B     the differences to list or draw: f1, accuracy and so on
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
        raise UserError("Name at least two runs: mccot compare FIRST SECOND")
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
    from eval.analysis.published import published_rows
    from eval.analysis.typesetting import latex, markdown
    from eval.outputs import refuse_overwriting

    metrics = options["metrics"].strip("[]").replace(",", " ").split()
    refuse_overwriting(out, paths)
    groups, own = open_comparison(paths, shared=shared == "true")
    known = dict.fromkeys(row["metric"] for row in own)
    if unknown := set(metrics) - set(known):
        raise UserError(f"These runs have no metric {', '.join(unknown)}. Choose among: {', '.join(known)}.")
    papers = published_rows(groups, _PAPER_TABLES if published == "true" else [published])

    def laid_out(for_paper: bool = False) -> list[tables.Table]:
        return [
            tables.score_table(groups, own, papers, for_paper),
            tables.difference_table(groups, own, metrics, for_paper),
        ]

    tables.print_tables(*laid_out())
    if suffix == ".json":
        untested = dict.fromkeys(("delta", "low", "high", "p"))
        write_json(out, [*later_rows(own), *({**row, **untested} for row in papers)])
    elif suffix == ".csv":
        write_csv(out, [*own, *papers])
    elif suffix == ".md":
        write_text(out, "\n".join(map(markdown, laid_out())))
    elif suffix == ".tex":
        write_text(out, "\n".join(map(latex, laid_out(for_paper=True))))
    elif suffix in _FIGURES:
        from eval.analysis.figures import write_figure

        write_figure(out, groups, own, metrics)
    if options["out"]:
        print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
