"""Runs and comparisons from Python. docs/api.md has examples.

Nothing here prints results or exits: a mistake raises `UserError`, and remarks go to `logging`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from backends.errors import UserError as UserError
from eval.analysis.differences import compare_runs
from eval.config import RunConfig
from eval.export import answer_rows
from eval.runs import experiment
from eval.runs.finding import find_run
from eval.runs.plan import Plan
from eval.runs.store import RunFolder
from eval.settings import compose
from programs.build import AnyMethod, recipe_of, settings_of
from programs.build import load as load


@dataclass(frozen=True)
class Run:
    """A scored run, as it was when it was made or opened."""

    path: Path
    metrics: dict[str, Any] = field(repr=False)
    """What metrics.json holds."""
    _rows: list[dict[str, Any]] = field(repr=False)

    def frame(self) -> pd.DataFrame:
        """A row for each question: `id`, `question`, `reference`, `answer`, each score, and extra columns."""
        return pd.DataFrame(self._rows)

    def __fspath__(self) -> str:
        return str(self.path)


def run(*settings: str, method: AnyMethod | None = None) -> Run:
    """Answer, score and track, as `python -m programs.run` does with these settings. The same call resumes.

    `method` is a DSPy module or a function that takes `image` and `question`, and returns text or a prediction with
    `answer`. A question that fails raises nothing: it is logged, counted in `n_failed`, and tried again next time.
    """
    if isinstance(method, str):
        settings, method = (*settings, f"method={method}"), None
    config = compose(RunConfig, settings)
    if config.dry_run or config.choices["experiment"]:
        raise UserError("dry_run and experiment are for the command line. In Python, call run() once for each run.")
    recipe = recipe_of(config, method)
    plan = Plan(settings_of(recipe, config), recipe)
    experiment.announce_all([plan])
    experiment.run_quietly(plan, config.budget())
    return open_run(plan.folder.path)


def open_run(path: str | Path) -> Run:
    """A run folder that was made before."""
    folder = RunFolder(find_run(path))
    return Run(folder.path.absolute(), folder.metrics, list(answer_rows(folder)))


def compare(*runs: Run | str | Path, shared: bool = False, baseline: str = "") -> pd.DataFrame:
    """Each run against the first, in the rows of eval.compare's JSON.

    `shared` takes the questions that all have. `baseline` names the method against which each model is tested.
    """
    for own in runs:
        if isinstance(own, Run) and list(answer_rows(RunFolder(own.path))) != own._rows:
            raise UserError(
                f"{own.path} has been run again with another limit or judge since this result was made. Repeat the "
                "run that you mean, which costs no call, or give each of them an out= of its own."
            )
    return pd.DataFrame(compare_runs([find_run(own) for own in runs], shared=shared, baseline=baseline))
