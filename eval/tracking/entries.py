"""A folder's entries in MLflow: one for each set of questions and each judge, of which the last logged is current."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow.entities import Run, ViewType

from backends.redaction import without_secrets
from eval.export import answer_rows
from eval.grading.metrics import leading
from eval.privacy import Screen
from eval.records import Question, Settings, fingerprint, flattened
from eval.runs.store import RunFolder
from eval.tracking.prompts import register_prompts
from eval.tracking.settings import TrackingConfig
from eval.tracking.store import Store, as_params
from eval.tracking.traces import log_traces

logger = logging.getLogger(__name__)

KIND, CURRENT, LEADING = "mccot.kind", "mccot.current", "mccot.leading"
_KEY, _FOLDER, _FOLDER_ID = "mccot.key", "mccot.folder", "mccot.folder_id"
_CONTENT = "mccot.content"
"""Set last, so that an entry which was left half logged is logged again."""
_TITLE = "mccot.title"
"""The name before anything was added to tell it apart."""
_DISTINCT = "mccot.distinct"
"""The title with what tells it from other folders' entries."""
_GIVEN_NAME = "mccot.name"
"""The name last given here. An entry that is called otherwise was renamed by the user, and keeps its name."""
_TABLE = "questions.json"
_NOT_PARAMS = ("choices", "tracking", "prompts")
_NOT_WITHHELD = ("format_version", "id", "created", "commit", "packages", "revisions", "judge", "prompts")
"""Of run.json. Its command, inputs and source name a user's files and columns."""
_OF_COMPILATION = ("format_version", "method", "optimizer", "seed", "improved", "metrics", "stages")
_NO_DIFFERENCE = re.compile(r"out|concurrency|cache|max_calls|max_cost|local_only|share|(executor|revision)\..*")
_EFFORT = ("calls", "cost", "paid", "seconds")


def log_run(store: Store, folder: RunFolder, config: TrackingConfig, content: str) -> str:
    """Returns the entry's name. An entry is changed in place, so that it keeps its description, tags and address."""
    manifest, screen = folder.manifest, Screen.of([folder.manifest])
    experiment, labels = store.experiment(config.experiment), dict(manifest["labels"])
    for entry in store.runs([experiment], _CONTENT, content):
        if (entry.data.tags.get(CURRENT), entry.info.status) == ("true", "FINISHED"):
            return str(entry.info.run_name)
    title = folder.name
    if dataset := labels["dataset"]:
        labels["dataset"] = screen.dataset(dataset)
        title = " · ".join(labels["dataset"] if part == dataset else part for part in title.split(" · "))
    if check := labels.get("check"):
        title = f"check {check} · {title.replace(f' · check {check}', '')}"
    if labels.get("cases") and screen.hides_files:
        labels["cases"] = "solved cases"
    settings = screen.settings(without_secrets(manifest["settings"]))
    judge = manifest["judge"]["name"] if manifest["judge"] else "none"
    params = _params(settings, manifest["prompts"]) | as_params(
        {**flattened({"revision": manifest["revisions"]}), **labels, "judge": judge}
    )
    key = fingerprint([manifest["id"], without_secrets(manifest["judge"]), sorted(manifest["question_ids"]), KIND])
    tags = {KIND: "run", _KEY: key, _FOLDER_ID: manifest["id"], _FOLDER: _place(folder.path, screen)}
    measures = leading([Question.of(result) for result in folder.results()], bool(manifest["judge"]))
    tags[LEADING] = " ".join([*(own.name for own in measures), *(own["name"] for own in manifest.get("metrics", ()))])
    with _entry(store, experiment, title, tags, params, folder.metrics) as entry:
        _describe(store, entry, manifest["prompts"], labels["prompts"])
        rows = list(answer_rows(folder, screen))
        table = {"columns": list(rows[0]) if rows else [], "data": [list(row.values()) for row in rows]}
        store.put_json(entry, _TABLE, table)  # The client's log_table would append to the table that is there.
        store.set_tags(entry, {"mlflow.loggedArtifacts": json.dumps([{"path": _TABLE, "type": "table"}])})
        whole = screen.public and not screen.hides_files
        kept = {name: own for name, own in manifest.items() if whole or name in _NOT_WITHHELD}
        store.put_json(entry, "run.json", without_secrets(kept) | {"labels": labels, "settings": settings}, indent=1)
        if config.traces and not manifest["imported"]:
            traced, total = log_traces(store, entry, folder, screen, config.max_traces), folder.metrics["n"]
            if traced < total:
                logger.info("MLflow has traces for a sample, with the failures: %d of %d questions.", traced, total)
            store.set_tags(entry, {"mccot.traces": f"{traced} of {total}"})
        store.set_tags(entry, {_CONTENT: content})
    return str(store.client.get_run(entry.info.run_id).info.run_name)


def log_compilation(
    store: Store, config: TrackingConfig, name: str, settings: Settings, metrics: Mapping[str, Any], file: Path
) -> None:
    compiled, screen = json.loads(file.read_bytes()), Screen.of([{"settings": settings}])
    scores = {name: value for name, value in compiled["metrics"].items() if name not in _EFFORT}
    tags = {
        KIND: "compilation",
        _KEY: fingerprint([compiled["stages"], scores]),
        _FOLDER_ID: fingerprint(str(file.parent.resolve())),
        _FOLDER: _place(file.parent, screen),
        LEADING: " ".join(name for name in scores if name.endswith(("_before", "_after"))),
    }
    params = _params(screen.settings(without_secrets(settings)), compiled["stages"])
    with _entry(store, store.experiment(config.experiment), name, tags, params, metrics) as entry:
        _describe(store, entry, compiled["stages"], f"compiled-{params['wording']}")
        kept = {name: own for name, own in compiled.items() if screen.public or name in _OF_COMPILATION}
        store.put_json(entry, file.name, kept, indent=1)


def entries_of(store: Store, folder: RunFolder) -> list[Run]:
    """In every experiment, and with those that were deleted in the UI, which keep their traces."""
    experiments = [own.experiment_id for own in store.client.search_experiments(ViewType.ALL)]
    id_ = folder.manifest["id"] if folder.exists else fingerprint(str(folder.path.resolve()))  # A compilation has none.
    return store.runs(experiments, _FOLDER_ID, id_, ViewType.ALL)


def nest_entries(store: Store, experiment: str, children: Sequence[RunFolder], parent: RunFolder) -> None:
    for top in store.runs([experiment], _FOLDER_ID, parent.manifest["id"]):
        for child in children if top.data.tags.get(CURRENT) == "true" else ():
            for entry in store.runs([experiment], _FOLDER_ID, child.manifest["id"]):
                store.set_tags(entry, {"mlflow.parentRunId": top.info.run_id})


@contextmanager
def _entry(
    store: Store, experiment: str, title: str, tags: dict[str, str], params: dict[str, str], metrics: Mapping[str, Any]
) -> Iterator[Run]:
    """The entry with these tags' key, which becomes its folder's current one.

    What tells an entry apart begins its name, since MLflow's table cuts a name short.
    """
    entries = store.runs([experiment], KIND, tags[KIND])
    own = [other for other in entries if other.data.tags.get(_FOLDER_ID) == tags[_FOLDER_ID]]
    name = _distinct_name(title, params, tags[_FOLDER_ID], [other for other in entries if other not in own])
    entry = next((other for other in own if other.data.tags.get(_KEY) == tags[_KEY]), None)
    earlier = [other for other in own if other is not entry]
    entry = entry or store.client.create_run(experiment, run_name=name, tags=tags)
    with store.writing(entry):
        store.set_values(entry, params, metrics)
        for other in earlier:
            _rename(store, other, f"earlier ({_traits(other)}) {other.data.tags.get(_TITLE, title)}")
            store.set_tags(other, {CURRENT: "false"})
        rejudged = any(other.data.params.get("judge") != params.get("judge") for other in earlier)
        _rename(store, entry, f"judge {Path(params.get('judge', 'none')).name} · {name}" if rejudged else name)
        store.set_tags(entry, {**tags, _TITLE: title, _DISTINCT: name, CURRENT: "true"})
        yield entry


def _traits(entry: Run) -> str:
    if "n" not in entry.data.metrics:
        return f"wording {entry.data.params.get('wording', entry.info.run_id[:6])}"
    return f"judge {Path(entry.data.params.get('judge', 'none')).name}, {entry.data.metrics['n']:.0f} questions"


def _rename(store: Store, entry: Run, name: str) -> None:
    if entry.data.tags.get(_GIVEN_NAME, entry.info.run_name) == entry.info.run_name:
        if name != entry.info.run_name:
            store.client.update_run(entry.info.run_id, name=name)
        store.set_tags(entry, {_GIVEN_NAME: name})


def _distinct_name(title: str, params: Mapping[str, str], folder_id: str, others: list[Run]) -> str:
    """The title and, if another folder's entry has that already, two settings that differ."""
    taken = {other.data.tags.get(_DISTINCT, other.info.run_name): other for other in others}
    if title not in taken:
        return title
    theirs = taken[title].data.params
    differing = [name for name in params if params[name] != theirs.get(name) and not _NO_DIFFERENCE.fullmatch(name)]
    # A label such as `judge` stands for all the settings of its group.
    differing = [name for name in differing if name.partition(".")[0] not in set(differing) - {name}]
    name = ", ".join(f"{name}={params[name][-30:]}" for name in differing[:2]) + f" · {title}"
    return name if differing and name not in taken else f"{folder_id[:6]} · {title}"


def _describe(store: Store, entry: Run, prompts: Mapping[str, Any], variant: str | None) -> None:
    """Only once, since the description is the user's to edit."""
    if "mlflow.note.content" not in entry.data.tags:
        links = register_prompts(store.client, entry.info.experiment_id, prompts, variant)
        store.set_tags(entry, {"mlflow.note.content": links})


def _params(settings: Settings, prompts: Mapping[str, Any]) -> dict[str, str]:
    chosen = flattened({name: value for name, value in settings.items() if name not in _NOT_PARAMS})
    return as_params({"wording": fingerprint(prompts)[:6] if prompts else None, **chosen})


def _place(path: Path, screen: Screen) -> str:
    """Of a folder that can be named after a user's data, only the hash that ends a default name."""
    if screen.hides_files:
        return "…" + "".join(re.findall(r"-[0-9a-f]{8}$", path.name))
    return str(path.absolute())
