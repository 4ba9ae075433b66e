"""What the user chooses of a comparison's tables and figure: baselines, columns and names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backends.errors import UserError, nearest
from eval.analysis.scored import MEAN, Group, Run

USAGE = ("questions", "calls", "tokens", "cost", "failed")
"""The columns that are no metrics."""
_TITLES = {
    "path_vqa": "PathVQA",
    "vqa_rad": "VQA-RAD",
    "slake": "SLAKE",
    "pmc_vqa": "PMC-VQA",
    "omnimedvqa": "OmniMedVQA",
    "medxpertqa": "MedXpertQA",
    "mmmu_health": "MMMU Health",
    MEAN: "Mean",
}


@dataclass(frozen=True)
class Layout:
    columns: Sequence[str] = ()
    """Metrics, and any of `USAGE`. Empty for the leading metrics and all of those."""
    metrics: Sequence[str] = ()
    """Those whose differences are listed or drawn, where they are not the columns'."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What to call a dataset or a metric."""
    caption: str = ""
    label: str = ""
    for_paper: bool = False
    """Metrics go by their labels, and not by their keys."""

    def shown(self, group: Group) -> list[str]:
        chosen = [name for name in self.columns if name not in USAGE] or self.metrics or group.leading
        return [name for name in chosen if name in group.metrics]

    def tested(self, group: Group) -> list[str]:
        return [name for name in self.metrics if name in group.metrics] if self.metrics else self.shown(group)

    def title(self, dataset: str) -> str:
        name, space, split = dataset.partition(" ")
        return self.names.get(dataset) or self.names.get(name) or _TITLES.get(name, name) + space + split

    def heading(self, groups: Sequence[Group], name: str) -> str:
        metric = next(group.metrics[name] for group in groups if name in group.metrics)
        return self.names.get(name, metric.label if self.for_paper else name) + " ↓" * (not metric.higher_is_better)


def _run_names(run: Run) -> list[str]:
    """What a user may call this one row, from the most exact to the least."""
    return [*(own.given.rstrip("/") for own in run.repeats), run.label, run.method]


def _method_names(run: Run) -> list[str]:
    """As tables show it, and as it was typed: `LookTwice` and `mine.LookTwice`."""
    typed = None if run.folder.manifest["imported"] else run.folder.manifest["settings"]["method"].get("_target_")
    return [run.labels["method"], typed or run.labels["method"]]


def choose_baselines(groups: Sequence[Group], name: str) -> None:
    """Each model's runs are tested against its own run of the method `name`, and follow it."""
    for group in groups:
        found = [run for run in group.runs if name.rstrip("/") in _run_names(run)]
        found += [run for run in group.runs if name in _method_names(run)]
        for run in group.runs:
            own = [other for other in found if run.model in (other.model, "") or not other.model]
            if not own:
                methods = list(dict.fromkeys(other.method for other in group.runs if other.model == run.model))
                raise UserError(
                    f"baseline={name} names no run of the model {run.model or '(none)'} on {group.name}."
                    f"{nearest(name, methods)} It has: {', '.join(methods)}."
                )
            group.baselines[run] = own[0]
        models = [run.model for run in group.runs]
        group.runs.sort(key=lambda run: (models.index(run.model), run is not group.baselines[run]))


def rename(groups: Sequence[Group], words: Sequence[str]) -> dict[str, str]:
    """Rename methods and models by words of the form KEY=TEXT. Returns all the names, for `Layout`."""
    runs = [run for group in groups for run in group.runs]
    known = [*(key for run in runs for key in (*_run_names(run), *_method_names(run), run.model)), MEAN]
    known += [key for group in groups for key in (group.name, group.name.partition(" ")[0], *group.metrics)]
    names = {}
    for word in words:
        # A label may hold an equals sign of its own.
        key = max((key for key in known if key and word.startswith(f"{key}=")), key=len, default=None)
        if not key or not word[len(key) + 1 :].strip():
            choices = dict.fromkeys(key for run in runs for key in (run.method, run.model) if key)
            raise UserError(
                f"names.{word} must be a method, model, dataset, metric or folder of these runs, then = and its name."
                f"{nearest(word.partition('=')[0], known)} They have: {'; '.join(choices)}."
            )
        names[key] = word[len(key) + 1 :].strip()
    several = len({run.model for run in runs} - {""}) > 1
    for run in runs if names else ():
        base = run.labels["method"]
        whole = next((names[key] for key in _run_names(run) if key in names), None)
        part = next((names[key] for key in _method_names(run) if key in names), base)
        run.method = whole or run.method.replace(base, part, 1)
        run.model = names.get(run.model, run.model)
        run.label = f"{run.method} ({run.model})".replace(") (", ", ") if several and run.model else run.method
    for group in groups:
        if twice := [label for label, count in Counter(run.label for run in group.runs).items() if count > 1]:
            raise UserError(f"Two runs on {group.name} would both be called {twice[0]}. Give each a name of its own.")
    return names
