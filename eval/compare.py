"""Command: compare runs, and write the tables and the figure of a paper."""

import re
from dataclasses import replace
from pathlib import Path

from backends.errors import UserError, nearest
from eval.command import parser, paths_and_options, run_command
from eval.files import write_json, write_text
from eval.spreadsheets import write_csv

_HELP = """Compares each run with the first on the same questions. Runs on several datasets and models make one table,
and a run's repeats or tuning seeds make one row. A single run gets its scores with their intervals.

  mccot compare last
  mccot compare slake-direct slake-mccot out=table.md
  mccot compare runs/study/* baseline=direct columns=accuracy,cost names.mccot=MC-CoT out=main.tex

  out=FILE         a table: .json, .csv, .md or .tex; or a figure: .pdf, .png or .svg
  baseline=METHOD  tests each model's runs against its own run of this method
  columns=A,B      metrics, and any of: questions, calls, tokens, cost, failed
  metrics=A,B      the metrics whose differences are listed or drawn
  names.OLD=NEW    renames a method, model, dataset or metric, or the run in a folder
  caption=TEXT     opens the caption
  label=tab:main   for LaTeX. Default: tab: and the file's name
  tables=scores    writes only this table: scores or differences
  published=true   adds the paper's figures; published=3 only those of its Table 3 (or 4, 5, 6)
  shared=true      compares runs of different sizes on the questions that they share"""
_PAPER_TABLES = ("3", "4", "5", "6")
_TABLES, _FIGURES = (".json", ".csv", ".md", ".tex"), (".pdf", ".png", ".svg")
_CHOICES = {
    "published": ("false", "true", *_PAPER_TABLES),
    "shared": ("false", "true"),
    "tables": ("both", "scores", "differences"),
}
"""The first is the default."""


def _arguments() -> tuple[list[str], list[str], dict[str, str]]:
    """The runs, the words that rename, and the other settings."""
    arguments = parser("eval.compare", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    words = arguments.parse_args().words
    renaming = [word for word in words if word.startswith("names.") and "=" in word]
    defaults = dict.fromkeys(("out", "baseline", "columns", "metrics", "caption", "label", "names.OLD"), "")
    paths, options = paths_and_options(
        [word for word in words if word not in renaming], defaults | {name: own[0] for name, own in _CHOICES.items()}
    )
    for name, choices in _CHOICES.items():
        options[name] = options[name].lower()
        if options[name] not in choices:
            raise UserError(f"{name}={options[name]} is unknown. Choose among: {', '.join(choices)}.")
    if options["out"] and Path(options["out"]).suffix.lower() not in _TABLES + _FIGURES:
        raise UserError(
            f"out={options['out']} must end in .json, .csv, .md or .tex, or for a figure in .pdf, .png or .svg."
        )
    if not re.fullmatch(r"[\w:./-]*", options["label"], re.ASCII):
        raise UserError(f"label={options['label']} may hold only letters, digits and : . / _ -, as in label=tab:main.")
    return paths, [word.removeprefix("names.") for word in renaming], options


def main() -> bool:
    paths, renaming, options = _arguments()

    from eval.analysis import tables, typesetting
    from eval.analysis.differences import later_rows, open_comparison, scored_rows
    from eval.analysis.layout import USAGE, Layout, rename
    from eval.analysis.published import published_rows
    from eval.outputs import refuse_overwriting

    out = Path(options["out"]).expanduser()
    refuse_overwriting(out, paths)
    groups = open_comparison(paths, shared=options["shared"] == "true", baseline=options["baseline"])
    papers = published_rows(groups, _PAPER_TABLES if options["published"] == "true" else [options["published"]])
    columns, metrics = (options[name].strip("[]").replace(",", " ").split() for name in ("columns", "metrics"))
    layout = Layout(columns, metrics, rename(groups, renaming), options["caption"])
    rows = scored_rows(groups)
    known = list(dict.fromkeys(row["metric"] for row in rows))
    for name in (*(name for name in columns if name not in USAGE), *metrics):
        if name not in known:
            raise UserError(f"These runs have no metric {name}.{nearest(name, known)} They have: {', '.join(known)}.")

    def laid_out(layout: Layout) -> tuple[typesetting.Table, typesetting.Table]:
        return tables.score_table(groups, rows, papers, layout), tables.difference_table(groups, rows, layout)

    tables.print_tables(*laid_out(layout))
    if not options["baseline"] and len({row["model"] for row in rows} - {""}) > 1:
        print(f"To test each model against its own baseline, add: baseline={groups[0].runs[0].labels['method']}")
    suffix, label = out.suffix.lower(), options["label"] or "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", out.stem)
    if suffix == ".json":
        untested = dict.fromkeys(("delta", "low", "high", "p"))
        write_json(out, [*later_rows(rows), *({**row, **untested} for row in papers)])
    elif suffix == ".csv":
        write_csv(out, [*rows, *papers])
    elif suffix in _TABLES:
        both = laid_out(replace(layout, label=label, for_paper=suffix == ".tex"))
        chosen = {"both": both, "scores": both[:1], "differences": both[1:]}[options["tables"]]
        write_text(out, (typesetting.latex if suffix == ".tex" else typesetting.markdown)(*chosen))
    elif suffix in _FIGURES:
        from eval.analysis.figures import write_figure

        write_figure(out, groups, rows, replace(layout, for_paper=True))
    if options["out"]:
        print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
