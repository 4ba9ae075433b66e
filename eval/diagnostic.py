"""Command: diagnostic accuracy for each finding."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from backends.errors import UserError
from eval.command import NOTICE, parser, paths_and_options, printable, run_command
from eval.files import write_json, write_text
from eval.runs.finding import find_run
from eval.spreadsheets import write_csv

_HELP = """Gives sensitivity, specificity, predictive values and AUROC for each finding, and tests each run against the
first and against human readers.

  mccot diagnostic runs/direct runs/mccot by=sex readers=[ann,bob] out=study.html
  mccot diagnostic runs/test threshold=runs/validation

  by=COLUMN             the same for each subgroup; or several, as in [sex,age]
  readers=[NAME,...]    human readers, whose columns are called NAME or NAME_FINDING
  threshold=RUN         applies thresholds that are chosen on that run, of other patients; [A,B] for several runs
  accuracy=0.9          what the answers above the threshold of confidence are to reach (default: the surest half)
  sensitivity=0.9       what the thresholds of probability are to reach (default: the largest Youden index)
  difference=0.05       takes the runs for a pilot, and says how many patients would show such a difference
  out=FILE              .json, .csv, .md, .tex or .html; or the curves as .pdf, .png or .svg"""
_TABLES, _FIGURES = (".json", ".csv", ".md", ".tex", ".html"), (".pdf", ".png", ".svg")
_SHARES = ("accuracy", "sensitivity", "difference")


def main() -> bool:
    arguments = parser("eval.diagnostic", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    diagnose(arguments.parse_args().words)
    return True


def diagnose(words: Sequence[str]) -> None:
    """`words` are the command's: runs, and `key=value` options."""
    paths, options = paths_and_options(words, dict.fromkeys(("by", "readers", "threshold", *_SHARES, "out"), ""))
    out = Path(options["out"]).expanduser()
    suffix = out.suffix.lower()
    if options["out"] and suffix not in _TABLES + _FIGURES:
        raise UserError(f"out={out} must end in one of: {', '.join(_TABLES + _FIGURES)}.")
    accuracy, sensitivity, difference = (_share(name, options[name]) for name in _SHARES)
    if (accuracy or sensitivity) and not options["threshold"]:
        raise UserError("A threshold is not chosen on the run that is reported. Name another with threshold=RUN.")

    from eval.analysis import typesetting
    from eval.analysis.diagnostic import curves
    from eval.analysis.diagnostic.findings import findings_of, subgroups
    from eval.analysis.diagnostic.measures import measure
    from eval.analysis.diagnostic.tables import notes_of, page, tables_of
    from eval.analysis.diagnostic.thresholds import choose, pilot_of
    from eval.analysis.scored import Run
    from eval.analysis.study import label_runs, open_study
    from eval.outputs import refuse_overwriting
    from eval.privacy import Screen
    from eval.runs.summary import print_table

    pilots = [Run.open(str(find_run(name))) for name in _names(options["threshold"])]
    refuse_overwriting(out, [*paths, *(pilot.given for pilot in pilots)])
    groups = open_study(paths, paired=False)
    if suffix == ".html":  # A page names no file or folder that the user has not shared.
        label_runs(groups, paths=False)
        for group in groups:
            group.name = Screen.of([run.folder.manifest for run in group.every_run]).dataset(group.name)
    rows, notes, panels = [], [], []
    for group in groups:
        if not (findings := findings_of(group, _names(options["readers"]))):
            raise UserError(f"{group.runs[0].given} has no references, so its accuracy cannot be measured.")
        by = {column: subgroups(group.questions, column) for column in _names(options["by"])}
        chosen = {
            run.given: choose(pilot_of(run, pilots), run, accuracy, sensitivity) for run in group.every_run if pilots
        }
        rows += measure(group.name, findings, by, chosen, difference)
        notes += [*notes_of(group, findings), *dict.fromkeys(own.note for own in chosen.values())]
        panels += curves.panels_of(findings)
    notes += [f"The numbers of patients are for a difference of {difference}."] * bool(difference)
    first, *others = tables = tables_of(rows)
    for table in tables:
        print(printable(table.caption))
        print_table(table.header, table.rows)
    print(printable("\n".join([*notes, NOTICE])))
    if suffix == ".json":
        write_json(out, rows)
    elif suffix == ".csv":
        write_csv(out, rows)
    elif suffix in (".md", ".tex"):
        typeset = typesetting.markdown if suffix == ".md" else typesetting.latex
        write_text(out, typeset(replace(first, caption=" ".join([first.caption, *notes])), *others))
    elif suffix == ".html":
        write_text(out, page(tables, notes, curves.by_kind(panels)))
    elif suffix in _FIGURES:
        curves.write_curves(out, panels)
    if options["out"]:
        print(f"Wrote {out}")


def _names(text: str) -> list[str]:
    return [name for own in text.removeprefix("[").removesuffix("]").split(",") if (name := own.strip(" '\""))]


def _share(name: str, text: str) -> float | None:
    try:
        if not text or 0 < float(text) <= 1:
            return float(text) if text else None
    except ValueError:
        pass
    raise UserError(f"{name} must be a share above 0 and up to 1, such as 0.05 for 5 points, not {text!r}.")


if __name__ == "__main__":
    run_command(main)
