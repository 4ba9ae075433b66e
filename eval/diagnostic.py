"""Command: diagnostic accuracy for each finding."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backends.errors import UserError
from eval.command import NOTICE, parser, paths_and_options, printable, run_command
from eval.files import write_json, write_text
from eval.spreadsheets import write_csv

if TYPE_CHECKING:
    from eval.analysis.scored import Group

_HELP = """Gives sensitivity, specificity, predictive values and AUROC for each finding, and tests each run against the
first and against human readers.

  by=COLUMN             the same for each subgroup; or several, as in [sex,age]
  readers=[NAME,...]    human readers, whose columns are called NAME or NAME_FINDING
  threshold=RUN         applies thresholds that are chosen on that run, of other patients; [A,B] for several runs
  accuracy=0.9          what the answers above the threshold of confidence are to reach (default: the surest half)
  sensitivity=0.9       what the thresholds of probability are to reach (default: the largest Youden index)
  difference=0.05       takes the runs for a pilot, and says how many patients would show such a difference
  out=FILE              .json, .csv, .md, .tex or .html; or the curves as .pdf, .png or .svg"""
_TABLES, _FIGURES = (".json", ".csv", ".md", ".tex", ".html"), (".pdf", ".png", ".svg")
_OPTIONS = ("by", "readers", "threshold", "accuracy", "sensitivity", "difference", "out")


def main() -> bool:
    arguments = parser("eval.diagnostic", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    diagnose(arguments.parse_args().words)
    return True


def diagnose(words: Sequence[str]) -> None:
    """`words` are the command's: runs, and `key=value` options."""
    paths, options = paths_and_options(words, dict.fromkeys(_OPTIONS, ""))
    out = Path(options["out"]).expanduser()
    suffix = out.suffix.lower()
    if options["out"] and suffix not in _TABLES + _FIGURES:
        raise UserError(f"out={out} must end in one of: {', '.join(_TABLES + _FIGURES)}.")
    accuracy, sensitivity, difference = (_share(name, options[name]) for name in _OPTIONS[3:6])
    if (accuracy or sensitivity) and not options["threshold"]:
        raise UserError("A threshold is not chosen on the run that is reported. Name another with threshold=RUN.")

    from eval.analysis import typesetting
    from eval.analysis.diagnostic import curves
    from eval.analysis.diagnostic.findings import findings_of, subgroups
    from eval.analysis.diagnostic.measures import measure
    from eval.analysis.diagnostic.tables import page, tables_of
    from eval.analysis.diagnostic.thresholds import choose, pilot_of
    from eval.analysis.scored import Run
    from eval.analysis.study import open_study
    from eval.outputs import refuse_overwriting
    from eval.runs.summary import print_table

    refuse_overwriting(out, [*paths, *_names(options["threshold"])])
    groups, pilots = open_study(paths, paired=False), [Run.open(path) for path in _names(options["threshold"])]
    rows, notes, studies = [], [], []
    for group in groups:
        if not (findings := findings_of(group, _names(options["readers"]))):
            raise UserError(f"{group.runs[0].given} has no references, so its accuracy cannot be measured.")
        by = {column: subgroups(group.questions, column) for column in _names(options["by"])}
        chosen = {
            run.given: choose(pilot_of(run, pilots), run, accuracy, sensitivity) for run in group.every_run if pilots
        }
        rows += measure(group.name, findings, by, chosen, difference)
        notes += [*_notes(group), *(own.note for own in chosen.values())]
        studies.append((group, findings))
    tables = tables_of(rows)
    for table in tables:
        print(printable(table.caption))
        print_table(table.header, table.rows)
    print(printable("\n".join([*notes, NOTICE])))
    if suffix == ".json":
        write_json(out, rows)
    elif suffix == ".csv":
        write_csv(out, rows)
    elif suffix in (".md", ".tex"):
        first = typesetting.Table(" ".join([tables[0].caption, *notes]), tables[0].header, tables[0].rows, 2)
        write_text(
            out, "\n".join(map(typesetting.markdown if suffix == ".md" else typesetting.latex, [first, *tables[1:]]))
        )
    elif suffix == ".html":
        write_text(out, page(tables, notes, [own for study in studies for own in curves.figures(*study)]))
    elif suffix in _FIGURES:
        curves.write_curves(out, [panel for _, findings in studies for panel in curves.panels_of(findings)])
    if options["out"]:
        print(f"Wrote {out}")


def _notes(group: "Group") -> list[str]:
    import numpy as np

    from eval.analysis.diagnostic.findings import confidences_of
    from eval.analysis.tables import caveats

    notes = [f"Intervals and tests are grouped by {group.clustered_by}.", *caveats([group])]
    for run in group.every_run:
        source, _, confidence = confidences_of(run)
        if source:
            known = f"{(~np.isnan(confidence)).sum():,} of {len(confidence):,}"
            notes.append(
                f"{run.label}: {known} answers have a confidence from {source}, and only those are in its curves."
            )
        else:
            notes.append(f"{run.label} has no confidences, and so no AUROC. Run it with confidence=samples.")
    left_out = group.runs[0].folder.manifest.get("left_out") or {}
    return notes + [
        f"{count:,} labels were left out before the run: {cause.replace('_', ' ')}."
        for cause, count in left_out.items()
    ]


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
