"""MLflow as a view of run folders. Its failures cost nothing, since a folder can be logged later."""

import json
import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param
from mlflow.prompt.constants import PROMPT_ASSOCIATED_RUN_IDS_TAG_KEY as _RUNS_TAG

from backends.redaction import describe_error, redact
from eval.export import answer_rows
from eval.records import fingerprint, flattened
from eval.runs.store import RunFolder
from eval.tracking.traces import delete_traces, log_traces

logger = logging.getLogger(__name__)

_SQLITE = "sqlite:///"
_LONGEST_PARAM = 6000
_MOST_LINKED_RUNS = 150
"""As many as a tag holds."""
_NOT_PARAMS = ("choices", "tracking", "prompts")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path('mlflow.db').absolute()}"


def track_run(folder: RunFolder, config: Mapping[str, Any]) -> bool:
    """Log a scored folder, unless MLflow has it as it is. False, with a message, if that failed."""
    try:
        _log_run(folder, config)
    except Exception as error:
        logger.error(
            "MLflow could not log the run (%s). Nothing is lost. Check MLFLOW_TRACKING_URI, then log it with: "
            "python -m eval.score %s",
            describe_error(error, 300),
            shlex.quote(str(folder.path)),
        )
        return False
    print(f'MLflow:      experiment {config["experiment"]}, run "{folder.name}". To browse: make ui')
    return True


def track_compilation(
    config: Mapping[str, Any], name: str, settings: Mapping[str, Any], metrics: Mapping[str, Any], file: Path
) -> bool:
    try:
        with _experiment(config["experiment"]) as (client, experiment):
            run = client.create_run(experiment, run_name=name, tags={"mccot.kind": "compilation"}).info.run_id
            _log_values(client, run, _params(settings), metrics)
            client.log_artifact(run, str(file))
            client.set_terminated(run)
    except Exception as error:
        logger.error(
            "MLflow could not log the compilation (%s). The prompts and scores are saved in %s.",
            describe_error(error, 300),
            file,
        )
        return False
    return True


@contextmanager
def _experiment(name: str) -> Iterator[tuple[mlflow.MlflowClient, str]]:
    """A client and the experiment's id. Processes take turns at a SQLite store, which they would damage or lock."""
    uri = tracking_uri()
    file = Path(uri.removeprefix(_SQLITE).partition("?")[0]).absolute() if uri.startswith(_SQLITE) else None
    with FileLock(f"{file}.lock") if file else nullcontext():
        if file and not file.exists():
            # Built aside, so that a kill cannot leave a store with half its tables.
            draft = file.with_name(f"{file.name}.draft")
            draft.unlink(missing_ok=True)
            mlflow.MlflowClient(f"{_SQLITE}{draft}").search_experiments()
            draft.rename(file)
        mlflow.set_tracking_uri(uri)  # The prompt registry reads the global setting.
        client = mlflow.MlflowClient(uri)
        found = client.get_experiment_by_name(str(name))
        if found and found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        yield client, found.experiment_id if found else client.create_experiment(str(name))


def _log_run(folder: RunFolder, config: Mapping[str, Any]) -> None:
    manifest = folder.manifest
    key = fingerprint([manifest["id"], manifest["judge"], manifest["question_ids"]])
    content = fingerprint([folder.metrics, config["traces"]])
    with _experiment(config["experiment"]) as (client, experiment):
        for earlier in client.search_runs([experiment], f"tags.`mccot.key` = '{key}'"):
            if earlier.data.tags.get("mccot.content") == content:
                return
            # Half logged, or logged before its failed questions were answered.
            delete_traces(experiment, earlier.info.run_id)
            client.delete_run(earlier.info.run_id)
        tags = {"mccot.kind": "run", "mccot.key": key, "mccot.folder": str(folder.path.absolute())}
        run = client.create_run(experiment, run_name=folder.name, tags=tags).info.run_id
        judge = manifest["judge"]
        labels = {**manifest["labels"], "judge": judge["name"] if judge else "none"}
        params = {**_params(manifest["settings"]), **labels, **flattened({"revision": manifest["revisions"]})}
        _log_values(client, run, params, folder.metrics)
        rows = list(answer_rows(folder))
        table = {column: [_printable(row.get(column)) for row in rows] for column in (rows[0] if rows else ())}
        client.log_table(run, table, "questions.json")
        client.log_artifact(run, str(folder.path / "run.json"))
        _link_prompts(client, run, folder)
        if config["traces"] and not manifest["imported"]:
            log_traces(experiment, run, folder)
        client.set_tag(run, "mccot.content", content)
        client.set_terminated(run)


def _params(settings: Mapping[str, Any]) -> dict[str, Any]:
    return flattened({name: value for name, value in settings.items() if name not in _NOT_PARAMS})


def _printable(value: Any) -> Any:
    return value.encode("utf-8", "replace").decode() if isinstance(value, str) else value


def _log_values(client: mlflow.MlflowClient, run: str, params: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
    """An unknown value, such as the cost of an unpriced model, is left out and never logged as zero."""
    now = client.get_run(run).info.start_time
    client.log_batch(
        run,
        [Metric(name, float(value), now, 0) for name, value in metrics.items() if value is not None],
        [
            Param(re.sub(r"[^\w.-]", "_", name), _printable(redact(str(value)))[:_LONGEST_PARAM])
            for name, value in params.items()
            if value is not None
        ],
    )


def _link_prompts(client: mlflow.MlflowClient, run: str, folder: RunFolder) -> None:
    """Each stage of each variant is a registered prompt, with a version for each distinct text."""
    variant = re.sub(r"[^A-Za-z0-9_-]", "_", folder.manifest["labels"]["prompts"] or "")
    for stage, prompt in folder.manifest["prompts"].items():
        name = f"{variant}.{stage}"
        examples = f"\n\nWorked examples:\n{json.dumps(prompt['demos'], indent=1)}" if prompt["demos"] else ""
        text = _printable(prompt["instructions"]) + examples
        versions = client.search_prompt_versions(name, max_results=1000) if client.get_prompt(name) else []
        version = next((version for version in versions if version.template == text), None)
        version = version or client.register_prompt(name, text)
        client.link_prompt_version_to_run(run, version)
        # That call tags only the run. The prompt's page and `list_logged_prompts` read a tag on the prompt.
        runs = [
            *filter(None, client.get_prompt_version(name, version.version)._tags.get(_RUNS_TAG, "").split(",")),
            run,
        ]
        client.set_prompt_version_tag(name, version.version, _RUNS_TAG, ",".join(runs[-_MOST_LINKED_RUNS:]))
