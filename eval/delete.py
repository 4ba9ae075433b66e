"""Command: remove a run, with all that it left elsewhere."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from backends.cache import cache_folder, delete_replies
from backends.errors import UserError
from eval.command import parser, printable, run_command
from eval.privacy import is_public
from eval.questions import Question
from eval.runs.finding import RUNS, find_run, runs_in
from eval.runs.store import OWN_FILES, RunFolder
from eval.tracking.sync import delete_entries, entry_names

_HELP = """Shows what will go, and asks. It removes a run's folder, its MLflow entries and its cached replies, and never
an input. RUN may also be the folder of a sweep or an audit.

  mccot delete last
  mccot delete scans-direct scans-mccot --yes"""


def main() -> bool:
    arguments = parser("eval.delete", _HELP)
    arguments.add_argument("runs", nargs="+", metavar="RUN")
    arguments.add_argument("--yes", "-y", action="store_true", help="do not ask")
    parsed = arguments.parse_intermixed_args()
    named = list(dict.fromkeys(find_run(word).resolve() for word in parsed.runs))
    if empty := [path for path in named if not any(runs_in(path))]:
        raise UserError(f"{empty[0]} is no run, and holds none. `mccot runs` lists them.")
    folders = [RunFolder(run) for run in dict.fromkeys(run.resolve() for path in named for run in runs_in(path))]
    others = [RunFolder(run) for run in runs_in(RUNS) if run.resolve() not in {own.path for own in folders}]
    with ExitStack() as locks:
        for folder in folders:
            locks.enter_context(folder.locked())
        paths = _paths_to_remove(named, folders, others)
        lines = [f"{path}{'/' * path.is_dir()}" for path in paths]
        lines += [f'the MLflow entry "{name}"' for folder in folders for name in entry_names(folder)]
        print(printable("\n  ".join(["This removes:", *lines, "the cached replies to these runs' calls"])))
        if not parsed.yes and not _confirmed():
            print("Nothing was removed.")
            return False
        remarks, replies = [], 0
        for folder in folders:
            remarks += delete_entries(folder)
            steps = [step for _, result in folder.answers.entries() for step in result["steps"]]
            replies += delete_replies(folder.cache_keys, steps)
        data = {folder.manifest["dataset_fingerprint"] for folder in folders if not is_public(folder.manifest["settings"])}
        for path in paths:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    print(f"Removed {len(folders)} run{'s' * (len(folders) > 1)} and {replies} cached replies.")
    remarks += [f"{own.path} stays, since it holds other files too." for own in folders if own.path.exists()]
    remarks += [f"{own.path} holds the same questions." for own in others if _manifest(own).get("dataset_fingerprint") in data]
    for remark in dict.fromkeys(remarks):
        print(printable(remark))
    return True


def _paths_to_remove(named: Sequence[Path], folders: Sequence[RunFolder], others: Sequence[RunFolder]) -> list[Path]:
    """A folder goes whole only if MC-CoT made it and it holds no input. Otherwise the run's own files go."""
    audits = [path for path in named if (path / "audit.json").is_file() and not RunFolder(path).exists]
    inputs = {path for folder in folders for path in _inputs(folder)}
    # Images that came inside a user's table were written to the cache, and an audit's were made for it.
    embedded = (cache_folder() / "datasets" / "embedded").resolve()
    copies = {path for path in inputs if path.parent == embedded}
    inputs = {path for path in inputs - copies if not any(path.is_relative_to(own / "images") for own in audits)}
    inputs |= {Path(path).resolve() for folder in others for path in _manifest(folder).get("inputs", ())}
    held = {parent for path in (*inputs, Path.cwd().resolve()) for parent in (path, *path.parents)}
    paths = []
    for folder in folders:
        made = folder.manifest.get("made_folder", RUNS.name in folder.path.parts[:-1])
        nested = len(list(folder.path.rglob("run.json"))) > 1
        own = [folder.path / name for name in OWN_FILES if name != "source" or made]
        whole = made and not nested and folder.path not in held
        paths += [folder.path] if whole else [path for path in own if path.exists() and path not in held]
    paths += [path for audit in audits for name in ("audit.json", "audit.html", "images") if (path := audit / name).exists() and path not in held]
    return [*paths, *sorted(copies)]


def _inputs(folder: RunFolder) -> set[Path]:
    questions = [Question.of(result) for _, result in folder.answers.entries()]
    paths = {path for own in questions for path in (*own.paths, own.mask_path) if path}
    return {Path(path).resolve() for path in (*paths, *folder.manifest.get("inputs", ()))}


def _manifest(folder: RunFolder) -> dict:
    try:
        return folder.manifest
    except (UserError, OSError):
        return {}


def _confirmed() -> bool:
    print("Type yes to go on: ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


if __name__ == "__main__":
    run_command(main)
