"""Several scored runs, lined up question by question. Runs that cannot be compared are refused."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.analysis.labels import name_runs
from eval.analysis.matching import Traits, match, traits_of, why_different
from eval.analysis.scored import Group, Run
from eval.grading.answer import needs_judge
from eval.questions import Question
from eval.records import flattened


@dataclass
class _Gathering:
    """Runs that share questions, before they are cut down to those that all have."""

    name: str
    traits: list[Traits]
    places: dict[Run, dict[int, int]]
    """Where each run has the first run's questions."""

    @property
    def first(self) -> Run:
        return next(iter(self.places))


def open_study(
    paths: Sequence[str | Path], *, paired: bool = True, shared: bool | None = None, graded: bool = True
) -> list[Group]:
    """A group for each dataset. With `paired`, every run must have another on the same questions.

    With `shared`, which is the default unless `paired`, runs whose questions overlap are cut down to those that all
    have. Without `graded`, the caller sets no score against another, so judges and rules may differ.
    """
    if not paths:
        raise UserError("Name at least one run.")
    # A baseline that is named first may come again in a wildcard.
    distinct: dict[Path, str] = {}
    for path in paths:
        distinct.setdefault(Path(path).expanduser().resolve(), str(path))
    runs = [Run.open(str(path)) for path in (list(distinct.values()) if len(distinct) > 1 else paths)]
    if graded:
        _check_rules(runs)
        _check_judges(runs)
        _check_metrics(runs)
    gatherings: list[_Gathering] = []
    left_out = max(run.folder.manifest.get("measures", {}).get("overlap_left_out", 0) for run in runs)
    for run in runs:
        _gather(gatherings, run, bool(left_out) or (not paired if shared is None else shared))
    for later, gathering in enumerate(gatherings[1:], 1):
        rival = next((own for own in gatherings[:later] if own.name == gathering.name != ""), None)
        unnamed = not all(own.name for own in gatherings[: later + 1])
        if rival or (paired and (unnamed or len(gathering.places) < 2 or len(gatherings[0].places) < 2)):
            raise _mismatch((rival or gatherings[0]).first, gathering.first)
    groups = [_lined_up(gathering) for gathering in gatherings]
    for number, group in enumerate(groups, 1):
        if any(other.name == group.name for other in groups[: number - 1]):
            group.name += f" ({number})"
    label_runs(groups)
    return groups


def label_runs(groups: Sequence[Group], *, paths: bool = True) -> None:
    for run in (run for group in groups for run in group.runs):
        run.model = run.labels["model"] or ""
    labels = name_runs([group.runs for group in groups], paths=paths)
    by_model = [
        [run for run in group.runs if run.model == model]
        for group in groups
        for model in {run.model for run in group.runs}
    ]
    several = len({run.model for run in labels} - {""}) > 1
    methods = name_runs(by_model, paths=paths, models=False) if several else labels
    for run, label in labels.items():
        for repeat in run.repeats:
            repeat.label, repeat.method, repeat.model = label, methods[run], run.model


def _gather(gatherings: list[_Gathering], run: Run, shared: bool) -> None:
    name, traits = _dataset_name(run), traits_of(run.rows)
    found = [(match(own.traits, traits), own) for own in gatherings]
    for places, own in sorted(found, key=lambda entry: -len(entry[0])):
        # Without images, a few questions of two datasets can look alike by chance.
        certain = any(
            own.traits[index].images[0].digests and traits[at].images[0].digests for index, at in places.items()
        )
        if places and (certain or name == own.name != "" or 2 * len(places) >= min(len(traits), len(own.traits))):
            if not shared and not len(places) == len(traits) == len(own.traits):
                raise _mismatch(own.first, run, " Or compare what they share, with shared=true.", own.traits)
            for index, at in places.items():
                own.traits[index] = own.traits[index].joined(traits[at])
            own.places[run], own.name = places, own.name or name
            return
    gatherings.append(_Gathering(name, traits, {run: {index: index for index in range(len(traits))}}))


def _lined_up(gathering: _Gathering) -> Group:
    runs, notes = list(gathering.places), []
    common = sorted(set.intersection(*map(set, gathering.places.values())))
    if not common:
        raise UserError(
            f"No question is in all of {', '.join(run.given for run in runs)}. Run them with the same dataset, limit "
            "and seed."
        )
    if (sizes := sorted({len(run.rows) for run in runs})) != [len(common)]:
        notes.append(
            f"The runs have {' or '.join(map(str, sizes))} questions. Only the {len(common)} that all share, with the "
            "same text and pixels, are compared, so the figures differ from the runs' own."
        )
    for run, places in gathering.places.items():
        run.rows = [run.rows[places[index]] for index in common]
    if left_out := max(run.folder.manifest.get("measures", {}).get("overlap_left_out", 0) for run in runs):
        notes.append(f"A tuned run leaves out the {left_out} questions on images that its prompts were tuned on.")
    by_question = zip(*(run.rows for run in runs), strict=True)
    if unequal := sum(len({frozenset(Question.of(row).alternatives) for row in rows}) > 1 for rows in by_question):
        notes.append(f"On {unequal} of {len(common)} questions the runs were scored against different alternatives.")
    own = {run: {metric["name"] for metric in run.folder.manifest.get("metrics", ())} for run in runs}
    for name in sorted(set.union(*own.values())):
        if lacking := sum(name not in names for names in own.values()):
            notes.append(f"{lacking} of the runs were not scored with {name}, which mccot score can add.")
    return Group(gathering.name or "predictions", _folded(runs), notes)


def _folded(runs: Sequence[Run]) -> list[Run]:
    """Each run with its repeats and tuning seeds. A copy of a run is neither."""

    def essence(run: Run) -> dict[str, Any]:
        tuned = {"prompts": run.tuning["settings"]} if run.tuning else {}
        return run.identity | tuned | {"repeat": None}

    heads: list[Run] = []
    for run in runs:
        for head in heads:
            is_new = run.replicate not in {own.replicate for own in head.repeats}
            if is_new and essence(head) == essence(run) and head.has_program_of(run):
                head.further.append(run)
                break
        else:
            heads.append(run)
    return heads


def _dataset_name(run: Run) -> str:
    manifest = run.folder.manifest
    labels, dataset = manifest["labels"], {} if manifest["imported"] else manifest["settings"].get("dataset", {})
    parts = (labels["split"], dataset.get("answer_type"))
    return " ".join(filter(None, (labels["dataset"], *(part for part in parts if part not in ("paper", "all")))))


def _check_rules(runs: Sequence[Run]) -> None:
    """Version 3 scores only choices otherwise than version 2."""
    newest = max(runs, key=lambda run: run.rules)
    older = [run for run in runs if run.rules != newest.rules]
    if older := [
        run for run in older if (run.rules, newest.rules) != (2, 3) or any("choice" in row for row in run.rows)
    ]:
        commands = "".join(f"\n  mccot score {shlex.quote(run.given)}" for run in older)
        raise UserError(
            f"{older[0].given} and {newest.given} were scored by different rules (version {older[0].rules} against "
            f"{newest.rules}), so their scores cannot be compared. Score again, which repeats no answer:{commands}"
        )


def _check_judges(runs: Sequence[Run]) -> None:
    """Questions with options or without references need no judge, so their runs may have none.

    A judge's address does not count, since a colleague serves the same model on another port.
    """
    judged = [run for run in runs if any(map(needs_judge, map(Question.of, run.rows)))]
    judges = [flattened(run.folder.manifest["judge"] or {"name": "none"}) | {"api_base": None} for run in judged]
    for run, judge in zip(judged, judges, strict=True):
        first = judges[0]
        if key := next((key for key in ("name", *first, *judge) if first.get(key) != judge.get(key)), None):
            raise UserError(
                f"{judged[0].given} and {run.given} had different judges ({key}: {first.get(key)} against "
                f"{judge.get(key)}), so their accuracies cannot be compared. Score both with one: "
                "mccot score RUN judge=..."
            )


def _check_metrics(runs: Sequence[Run]) -> None:
    first: dict[str, tuple[Run, str]] = {}
    for run in runs:
        for metric in run.folder.manifest.get("metrics", ()):
            other, code = first.setdefault(metric["name"], (run, metric["source"]["code"]))
            if code != metric["source"]["code"]:
                raise UserError(
                    f"{other.given} and {run.given} were scored by different code for the metric {metric['name']}. "
                    "Score both again, which repeats no answer: mccot score RUN"
                )


def _mismatch(one: Run, other: Run, advice: str = "", known: Sequence[Traits] = ()) -> UserError:
    reason = why_different(known or traits_of(one.rows), traits_of(other.rows))
    return UserError(
        f"{one.given} and {other.given} are on different questions: {reason}. Run both with the same dataset, "
        f"limit and seed.{advice}"
    )
