"""Finds run folders, so that a run can be named by the beginning of its name, or as `last`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from backends.errors import UserError

logger = logging.getLogger(__name__)

RUNS = Path("runs")
_MOST_NAMED = 8


def runs_in(folder: Path) -> Iterator[Path]:
    """At any depth, since sweeps and audits hold runs of their own."""
    if (folder / "run.json").is_file():
        yield folder
    elif os.access(folder, os.R_OK | os.X_OK) and folder.is_dir():
        for entry in os.scandir(folder):
            # A link to a run counts, but other links could lead in a circle.
            if entry.is_dir(follow_symlinks=False) or os.path.isfile(f"{entry.path}/run.json"):
                yield from runs_in(Path(entry.path))


def last_change(run: Path) -> float:
    return max(file.stat().st_mtime for file in (run / "run.json", run / "answers.jsonl") if file.exists())


def find_run(word: str | os.PathLike[str]) -> Path:
    """A path that exists is taken as it is. So is a word that fits no run, for the caller to refuse."""
    path, name = Path(word).expanduser(), os.fspath(word).rstrip("/")
    if path.exists() or not name:
        return path
    known = [*runs_in(RUNS), *(file.parent for file in Path().glob("*/run.json"))]
    if name == "last":
        found = sorted(known, key=last_change)[-1:]
    else:
        names = {run: (run.name, str(run), str(run).removeprefix(f"{RUNS}/")) for run in known}
        found = [run for run in known if name in names[run]]
        found = found or [run for run in known if any(own.startswith(name) for own in names[run])]
    if len(found) > 1:
        listed = "".join(f"\n  {run}" for run in sorted(found)[:_MOST_NAMED]) + "\n  ..." * (len(found) > _MOST_NAMED)
        raise UserError(f"{name} begins the names of {len(found)} runs. Type more of one:{listed}")
    if found:
        logger.info("%s is %s", name, found[0])
    return found[0] if found else path
