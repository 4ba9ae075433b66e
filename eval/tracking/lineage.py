"""Which of MLflow's entries belong to one run folder, which of them is current, and names that tell them apart."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from backends.errors import UserError
from backends.redaction import without_secrets
from eval.records import fingerprint
from eval.runs.store import RunFolder
from eval.tracking.prompts import link_prompts
from eval.tracking.settled import CURRENT as CURRENT
from eval.tracking.store import Store

KIND = "mccot.kind"
KEY = "mccot.key"
FOLDER = "mccot.folder"
FOLDER_ID = "mccot.folder_id"
UNKNOWN = "unknown"
"""The folder of an entry that was left without its run.json."""
TITLE = "mccot.title"
"""The name before anything was added to tell it apart."""
_GIVEN_NAME = "mccot.name"
"""The name last given here. An entry that is called otherwise was renamed by the user, and keeps its name."""
_NO_DIFFERENCE = re.compile(r"out|concurrency|cache|max_calls|max_cost|local_only|keep_out|(executor|revision)\..*")
_MOST_DIFFERENCES = 2


def key_of(manifest: Mapping[str, Any]) -> str:
    """A folder has an entry for each set of questions and each judge."""
    return fingerprint([manifest["id"], without_secrets(manifest["judge"]), manifest["question_ids"]])


def adopt(store: Store, entries: list[Run]) -> None:
    """Give the entries that an earlier release made the tags that they lack, from their copies of run.json."""
    by_folder: dict[tuple[str, str], list[Run]] = {}
    for entry in entries:
        if FOLDER_ID in entry.data.tags or entry.info.lifecycle_stage != "active":
            continue
        tags = {FOLDER_ID: UNKNOWN}
        if manifest := store.get_json(entry, "run.json"):
            folder = RunFolder(entry.data.tags[FOLDER])
            folder.manifest = manifest
            link_prompts(store, entry, manifest["prompts"], manifest["labels"]["prompts"])
            tags = {FOLDER_ID: manifest["id"], KEY: key_of(manifest), TITLE: folder.name, _GIVEN_NAME: folder.name}
            by_folder.setdefault((manifest["id"], entry.data.tags[FOLDER]), []).append(entry)
        store.set_tags(entry, tags)
    for newest, *earlier in by_folder.values():
        make_current(store, newest, earlier)


def is_of(entry: Run, folder: RunFolder) -> bool:
    """A folder that was moved keeps its entries. One that was copied starts its own."""
    tags = entry.data.tags
    if tags.get(FOLDER_ID) != folder.manifest["id"]:
        return False
    there = RunFolder(tags[FOLDER])
    with suppress(UserError):
        return there.manifest["id"] != folder.manifest["id"] or there.path.samefile(folder.path)
    return True


def make_current(store: Store, entry: Run, earlier: list[Run]) -> None:
    names = {other.info.run_name for other in earlier}
    for other in earlier:
        if other.info.lifecycle_stage == "active" and other.data.tags.get(CURRENT) != "false":
            name = f"{other.data.tags.get(TITLE, other.info.run_name)} (earlier: {_traits(other)})"
            name += f" {other.info.run_id[:6]}" * (name in names)
            names.add(name)
            give_name(store, other, name)
            store.set_tags(other, {CURRENT: "false"})
    store.set_tags(entry, {CURRENT: "true"})


def _traits(entry: Run) -> str:
    if "n" not in entry.data.metrics:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.info.start_time / 1000))
    return f"{entry.data.metrics['n']:.0f} questions, judge {Path(entry.data.params.get('judge', 'none')).name}"


def give_name(store: Store, entry: Run, name: str) -> None:
    if entry.data.tags.get(_GIVEN_NAME, entry.info.run_name) == entry.info.run_name:
        if name != entry.info.run_name:
            store.rename(entry, name)
        store.set_tags(entry, {_GIVEN_NAME: name})


def distinct_name(title: str, params: Mapping[str, str], path: Path, others: list[Run]) -> str:
    """The title, and if another folder's entry has that already, the settings that differ or the folder's name."""
    taken = {other.info.run_name: other for other in others if other.info.lifecycle_stage == "active"}
    if title not in taken:
        return title
    theirs = taken[title].data.params
    differing = [name for name in params if params[name] != theirs.get(name) and not _NO_DIFFERENCE.fullmatch(name)]
    # A label such as `judge` stands for all the settings of its group.
    differing = [name for name in differing if name.partition(".")[0] not in set(differing) - {name}]
    endings = [", ".join(f"{name}={params[name][-30:]}" for name in differing[:_MOST_DIFFERENCES]), path.name, path]
    names = [f"{title} · {ending}" for ending in endings if ending]
    return next((name for name in names if name not in taken), names[-1])
