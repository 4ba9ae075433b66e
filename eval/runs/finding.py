"""Finds run folders, so that a run can be named by the beginning of its name, or as `last`."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from backends.errors import UserError

logger = logging.getLogger(__name__)

RUNS = Path("runs")
COMPILATION = "compilation.json"
_MOST_NAMED = 8


def runs_in(folder: Path, marks: Sequence[str] = ("run.json",)) -> Iterator[Path]:
    """The folders with one of the files `marks`. At any depth, since sweeps and audits hold runs of their own."""
    if is_run := any(os.path.isfile(folder / mark) for mark in marks):
        yield folder
    if (folder == RUNS or not is_run) and os.access(folder, os.R_OK | os.X_OK) and folder.is_dir():
        for entry in os.scandir(folder):
            # A link to a run counts, but other links could lead in a circle.
            if entry.is_dir(follow_symlinks=False) or os.path.isfile(f"{entry.path}/run.json"):
                yield from runs_in(Path(entry.path), marks)


def last_change(run: Path) -> float:
    files = (run / name for name in ("run.json", "answers.jsonl", COMPILATION))
    return max(file.stat().st_mtime for file in files if file.exists())


def find_run(word: str | os.PathLike[str]) -> Path:
    """A run or a file that exists is taken as it is. So is a word that fits no run, for the caller to refuse."""
    if not os.fspath(word):
        raise UserError("The name of a run is empty. `mccot runs` lists them.")
    path, name = Path(word).expanduser(), os.fspath(word).rstrip("/")
    # A folder of data is often named as its runs begin.
    if path.is_file() or (path / "run.json").exists() or (path.exists() and (path.name != name or path == RUNS)):
        return path
    known = [*runs_in(RUNS), *(file.parent for file in Path().glob("*/run.json"))]
    if name == "last":
        found = sorted(known, key=last_change)[-1:]
    else:
        known += runs_in(RUNS, [COMPILATION])
        # The folder of a sweep or an audit stands for its runs, unless it holds only one.
        sweeps = Counter(run.parent for run in known if run.parent.parent == RUNS)
        known += [folder for folder, runs in sweeps.items() if runs > 1]
        names = {run: (run.name, str(run) * ("/" in name), str(run).removeprefix(f"{RUNS}/")) for run in known}
        found = [run for run in names if name in names[run]]
        found = found or [run for run in names if any(own.startswith(name) for own in names[run])]
        found = [run for run in found if run.parent not in found]
    if len(found) > 1:
        listed = "".join(f"\n  {run}" for run in sorted(found)[:_MOST_NAMED]) + "\n  ..." * (len(found) > _MOST_NAMED)
        raise UserError(f"{name} begins the names of {len(found)} runs. Type more of one:{listed}")
    if found:
        logger.info("%s is %s", name, found[0])
    return found[0] if found else path
