"""What the rest of the product asks of MLflow. A failure there costs nothing, since a folder can be logged later."""

import hashlib
import json
import logging
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.redaction import describe_error
from eval.files import write_json
from eval.records import Settings, fingerprint
from eval.runs.store import RunFolder
from eval.tracking.settings import TrackingConfig, sqlite_file

logger = logging.getLogger(__name__)


def track_run(folder: RunFolder, config: TrackingConfig) -> bool:
    """Log a scored folder, unless MLflow has it as it is. False, with a message, if that failed."""
    if not config.enabled:
        return True
    try:
        content, logged = _content(folder, config), _logged()
        before, name = logged.get(folder.manifest["id"], (None, None))
        if before != content:
            from eval.tracking.entries import log_run
            from eval.tracking.store import opened

            with opened() as store:
                logged = _logged()  # Another process may have had its turn.
                name = log_run(store, folder, config, content)
                if file := sqlite_file():
                    logged[folder.manifest["id"]] = content, name
                    write_json(Path(f"{file}.logged"), {_stamp(file): logged})
    except Exception as error:
        logger.error(
            "MLflow could not log the run (%s). Nothing is lost. Check MLFLOW_TRACKING_URI, then log it with: "
            "mccot score %s",
            describe_error(error, 300),
            shlex.quote(str(folder.path)),
        )
        return False
    logger.info('MLflow:      experiment %s, run "%s". To browse: mccot ui', config.experiment, name)
    return True


def track_compilation(
    config: TrackingConfig, name: str, settings: Settings, metrics: Mapping[str, Any], file: Path
) -> bool:
    if not config.enabled:
        return True
    from eval.tracking.entries import log_compilation
    from eval.tracking.store import opened

    try:
        with opened() as store:
            log_compilation(store, config, name, settings, metrics, file)
    except Exception as error:
        cause = describe_error(error, 300)
        logger.error("MLflow could not log the compilation (%s). The prompts and scores are saved in %s.", cause, file)
        return False
    return True


def nest(children: Sequence[RunFolder], parent: RunFolder, config: TrackingConfig) -> bool:
    """Put the children's entries under the parent's current one, in MLflow's table."""
    if not config.enabled:
        return True
    from eval.tracking.entries import nest_entries
    from eval.tracking.store import opened

    try:
        with opened() as store:
            nest_entries(store, store.experiment(config.experiment), children, parent)
    except Exception as error:
        logger.error("MLflow could not group the runs (%s). Nothing is lost.", describe_error(error, 300))
        return False
    return True


def entry_names(folder: RunFolder) -> list[str]:
    """Of the entries that `delete_entries` would remove."""
    return _visit_entries(folder, delete=False)


def delete_entries(folder: RunFolder) -> list[str]:
    """Remove the folder's traces and files from every experiment. Returns remarks on what stays."""
    names = _visit_entries(folder, delete=True)
    return ["Its settings and mean scores stay among MLflow's deleted runs, until `mlflow gc`."] * bool(names)


def _visit_entries(folder: RunFolder, delete: bool) -> list[str]:
    if (file := sqlite_file()) and not file.exists():
        return []
    from eval.tracking.entries import entries_of
    from eval.tracking.store import opened

    try:
        with opened() as store:
            entries = entries_of(store, folder)
            if delete and entries:
                store.erase(entries)
            return [entry.info.run_name for entry in entries]
    except Exception as error:
        raise UserError(f"MLflow cannot be reached ({describe_error(error)}). Check MLFLOW_TRACKING_URI.") from error


def _content(folder: RunFolder, config: TrackingConfig) -> str:
    digests = []
    for name in ("run.json", "answers.jsonl", "scores.jsonl", "metrics.json"):
        with (folder.path / name).open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return fingerprint([digests, str(folder.path.absolute()), config.model_dump()])


def _logged() -> dict[str, Any]:
    """By folder, the content and name last logged, if no one else has changed the SQLite file since.

    This spares a finished run the seconds that importing MLflow takes.
    """
    with suppress(OSError, ValueError):
        if file := sqlite_file():
            return dict(json.loads(Path(f"{file}.logged").read_bytes()).get(_stamp(file), {}))
    return {}


def _stamp(file: Path) -> str:
    return fingerprint([str(file), file.stat().st_mtime_ns, file.stat().st_size])
