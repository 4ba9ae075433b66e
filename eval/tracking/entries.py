"""MLflow as a view of run folders. Its failures cost nothing, since a folder can be logged later."""

import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from backends.redaction import describe_error, without_secrets
from eval.export import answer_rows
from eval.privacy import Screen
from eval.records import fingerprint, flattened
from eval.runs.store import RunFolder
from eval.tracking import lineage
from eval.tracking.lineage import CURRENT, FOLDER, FOLDER_ID, KEY, KIND, TITLE
from eval.tracking.prompts import link_prompts
from eval.tracking.settled import CONTENT, LOGGED, content_of, most_traces
from eval.tracking.settled import tracking_uri as tracking_uri
from eval.tracking.store import Store, as_params, opened
from eval.tracking.traces import log_traces, screen_of

logger = logging.getLogger(__name__)

_SETTLED = ("true", "FINISHED")
_TABLE = "questions.json"
_TABLES = "mlflow.loggedArtifacts"
_NOT_PARAMS = ("choices", "tracking", "prompts")
_EFFORT = ("calls", "cost", "seconds")
_PLACES = ("path", "root", "images")


def track_run(folder: RunFolder, config: Mapping[str, Any]) -> bool:
    """Log a scored folder, unless MLflow has it as it is. False, with a message, if that failed."""
    try:
        with opened() as store:
            name = _log_run(store, folder, config)
    except Exception as error:
        logger.error(
            "MLflow could not log the run (%s). Nothing is lost. Check MLFLOW_TRACKING_URI, then log it with: "
            "python -m eval.score %s",
            describe_error(error, 300),
            shlex.quote(str(folder.path)),
        )
        return False
    logger.info(LOGGED, config["experiment"], name)
    return True


def track_compilation(
    config: Mapping[str, Any], name: str, settings: Mapping[str, Any], metrics: Mapping[str, Any], file: Path
) -> bool:
    """Log compiled prompts, unless MLflow has them."""
    try:
        with opened() as store:
            _log_compilation(store, store.experiment(str(config["experiment"])), name, settings, metrics, file)
    except Exception as error:
        logger.error(
            "MLflow could not log the compilation (%s). The prompts and scores are saved in %s.",
            describe_error(error, 300),
            file,
        )
        return False
    return True


def _log_run(store: Store, folder: RunFolder, config: Mapping[str, Any]) -> str:
    """Returns the entry's name. An entry is changed in place, so that it keeps its description, tags and address."""
    experiment, key = store.experiment(str(config["experiment"])), lineage.key_of(folder.manifest)
    most, content = most_traces(folder, config), content_of(folder, config)
    for entry in store.runs(experiment, KEY, key):
        if (entry.data.tags.get(CONTENT), entry.data.tags.get(CURRENT), entry.info.status) == (content, *_SETTLED):
            return str(entry.info.run_name)

    entries = store.runs(experiment, KIND, "run", deleted_too=True)
    lineage.adopt(store, entries)
    for entry in entries:
        if (entry.data.tags.get(KEY), entry.data.tags.get(FOLDER_ID)) == (key, lineage.UNKNOWN):
            entry.data.tags[FOLDER_ID] = folder.manifest["id"]
    own = [entry for entry in entries if lineage.is_of(entry, folder)]
    params = _run_params(folder)
    name = lineage.distinct_name(folder.name, params, folder.path.absolute(), [it for it in entries if it not in own])
    tags = {KIND: "run", KEY: key, FOLDER_ID: folder.manifest["id"], FOLDER: str(folder.path.absolute())}
    entry = _entry(store, experiment, own, name, tags)
    earlier = [other for other in own if other is not entry]
    with store.writing(entry) as entry:
        lineage.give_name(store, entry, name)
        store.set_params(entry, params)
        store.set_metrics(entry, folder.metrics)
        _log_files(store, entry, folder)
        link_prompts(store, entry, folder.manifest["prompts"], folder.manifest["labels"]["prompts"])
        if most:
            runs = [other.info.run_id for other in earlier]
            traced = log_traces(
                experiment, entry.info.run_id, folder, client=store.tracing, earlier_runs=runs, most=most
            )
            if traced < (total := folder.metrics["n"]):
                logger.info("MLflow has traces for a sample, with the failures: %d of %d questions.", traced, total)
            store.set_tags(entry, {"mccot.traces": f"{traced} of {total}"})
        lineage.make_current(store, entry, earlier)
        store.set_tags(entry, {**tags, TITLE: folder.name, CONTENT: content})
    return name


def _entry(store: Store, experiment: str, among: list[Run], name: str, tags: Mapping[str, str]) -> Run:
    live = (entry for entry in among if entry.info.lifecycle_stage == "active")
    found = next((entry for entry in live if entry.data.tags.get(KEY) == tags[KEY]), None)
    return found or store.client.create_run(experiment, run_name=name, tags=dict(tags))


def _run_params(folder: RunFolder) -> dict[str, str]:
    manifest, judge = folder.manifest, folder.manifest["judge"]
    labels = {**manifest["labels"], "judge": judge["name"] if judge else "none"}
    settings = _params(manifest["settings"], screen_of(folder))
    return as_params({**settings, **flattened({"revision": manifest["revisions"]}), **labels})


def _params(settings: Mapping[str, Any], screen: Screen) -> dict[str, Any]:
    return flattened({name: value for name, value in _screened(settings, screen).items() if name not in _NOT_PARAMS})


def _screened(settings: Mapping[str, Any], screen: Screen) -> dict[str, Any]:
    """The folder that holds the images can be named after a patient as well as they can."""
    shown: dict[str, Any] = without_secrets(settings)
    for group in ("dataset", "cases") if screen.hides_files else ():
        if shown.get(group):
            shown[group] = {name: value for name, value in shown[group].items() if name not in _PLACES}
    return shown


def _log_files(store: Store, entry: Run, folder: RunFolder) -> None:
    screen = screen_of(folder)
    rows = list(answer_rows(folder, screen))
    table = {"columns": list(rows[0]) if rows else [], "data": [list(row.values()) for row in rows]}
    store.put_json(entry, _TABLE, table)  # The client's log_table would append to the table that is there.
    if _TABLES not in entry.data.tags:
        store.set_tags(entry, {_TABLES: json.dumps([{"path": _TABLE, "type": "table"}])})
    manifest = without_secrets(folder.manifest) | {"settings": _screened(folder.manifest["settings"], screen)}
    if screen.hides_files:
        manifest.pop("inputs", None)
    store.put_json(entry, "run.json", manifest, indent=1)


def _log_compilation(
    store: Store, experiment: str, name: str, settings: Mapping[str, Any], metrics: Mapping[str, Any], file: Path
) -> None:
    def key_of(stored: Mapping[str, Any]) -> str:
        scores = {name: value for name, value in stored.get("metrics", {}).items() if name not in _EFFORT}
        return fingerprint([stored.get("stages"), scores])

    def is_own(entry: Run) -> bool:
        """Another folder's entry is this one's only if that folder is gone, and had the same result."""
        there = entry.data.tags.get(FOLDER)
        moved = not (there and Path(there).exists()) and entry.data.tags[KEY] == tags[KEY]
        return moved or there == tags[FOLDER]

    compiled, entries = json.loads(file.read_bytes()), store.runs(experiment, KIND, "compilation")
    for entry in entries:
        if KEY not in entry.data.tags:  # It is from an earlier release.
            store.set_tags(entry, {KEY: key_of(store.get_json(entry, file.name))})
    tags = {KIND: "compilation", KEY: key_of(compiled), FOLDER: str(file.parent.absolute())}
    own = list(filter(is_own, entries))
    params = as_params(_params(settings, Screen.of([{"settings": settings}])))
    distinct = lineage.distinct_name(name, params, file.parent.absolute(), [it for it in entries if it not in own])
    entry = _entry(store, experiment, own, distinct, tags)
    earlier = [other for other in own if other is not entry]
    with store.writing(entry) as entry:
        lineage.give_name(store, entry, distinct)
        store.set_params(entry, params)
        store.set_metrics(entry, metrics)
        store.put_json(entry, file.name, compiled, indent=1)
        link_prompts(store, entry, compiled["stages"], file.parent.name)
        lineage.make_current(store, entry, earlier)
        store.set_tags(entry, tags)
