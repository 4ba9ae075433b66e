"""The page on which MLflow's UI opens: the latest experiment's runs, with their scores."""

import json
from urllib.parse import urlencode

from mlflow.entities import Run

from eval.tracking.entries import KIND, LEADING
from eval.tracking.store import Store

_VIEW = "mccot"
_NAME, _WHICH = "attributes.`Run Name`", {"params.`judge`": 150, "params.`wording`": 90}
"""Columns that say which entry this is, with their widths."""
_COUNTS = ("n", "n_failed", "cost")


def opening_page(store: Store) -> str:
    """The part of the address after the host. The view is saved in the experiment, where the UI lists it too."""
    experiments = [experiment.experiment_id for experiment in store.client.search_experiments()]
    latest = store.client.search_runs(experiments, f"tags.`{KIND}` != ''", max_results=1) if experiments else []
    if not latest:
        return "/#/experiments"
    experiment = latest[0].info.experiment_id
    state = _state(store.client.search_runs([experiment], max_results=50))
    saved = {"name": "MC-CoT scores", "createdAt": latest[0].info.start_time, "state": json.dumps(state)}
    store.client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", json.dumps(saved))
    query = urlencode({"workflowType": "machine_learning", "viewStateShareKey": _VIEW})
    return f"/#/experiments/{experiment}/runs?{query}"


def _state(runs: list[Run]) -> dict[str, object]:
    """Columns and charts for the runs' leading measures. MLflow's own order of charts is the alphabet's."""
    logged = {name for run in runs for name in run.data.metrics}
    # An entry from an earlier release does not say which measures suit its questions.
    leading = (name for run in runs for name in run.data.tags.get(LEADING, "accuracy choice_accuracy f1").split())
    scores = [name for name in dict.fromkeys(leading) if name in logged]
    columns = [f"metrics.`{name}`" for name in (*scores, *_COUNTS) if name in logged]
    charts = [
        {"uuid": name, "type": "BAR", "metricKey": name, "metricSectionId": "scores", "runsCountToCompare": 10}
        for name in scores
    ]
    return {
        "selectedColumns": [*_WHICH, *columns],
        "columnOrder": [_NAME, *_WHICH, *columns],
        "columnWidths": {_NAME: 300, **_WHICH, **dict.fromkeys(columns, 130)},
        "compareRunCharts": [{**chart, "deleted": False, "isGenerated": False} for chart in charts],
        "compareRunSections": [{"uuid": "scores", "name": "Scores", "display": True, "isReordered": True}],
        "isAccordionReordered": True,
    }
