"""Command: remove a run, with all that it left elsewhere."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from backends.cache import cache_folder, delete_replies
from backends.errors import UserError
from eval.command import parser, printable, run_command
from eval.privacy import is_public
from eval.questions import Question
from eval.runs.finding import RUNS, find_run, runs_in
from eval.runs.store import RunFolder
from eval.tracking.sync import delete_entries, entry_names

_HELP = """Shows what will go, and asks. It removes a run's folder, its MLflow entries and its cached replies, and never
an input. RUN may also be the folder of a sweep or an audit.

  mccot delete last
  mccot delete scans-direct scans-mccot --yes"""
_OF_AN_AUDIT = ("audit.json", "audit.html", "images")


def main() -> bool:
    arguments = parser("eval.delete", _HELP)
    arguments.add_argument("runs", nargs="+", metavar="RUN")
    arguments.add_argument("--yes", "-y", action="store_true", help="do not ask")
    parsed = arguments.parse_intermixed_args()
    return delete_runs([find_run(word) for word in parsed.runs], lambda: parsed.yes or _confirmed())


def delete_runs(runs: Sequence[Path], confirm: Callable[[], bool] = lambda: True) -> bool:
    """Prints what will go, and removes it if `confirm` says so."""
    named = {run.resolve() for run in runs}
    if empty := [path for path in named if not any(runs_in(path))]:
        raise UserError(f"{empty[0]} is no run, and holds none. `mccot runs` lists them.")
    folders = [RunFolder(run) for run in sorted({run.resolve() for path in named for run in runs_in(path)})]
    others = list(_other_runs(folders))
    with ExitStack() as locks:
        for folder in folders:
            locks.enter_context(folder.locked())
        paths = _paths_to_remove(folders, others, [path for path in named if (path / "audit.json").is_file()])
        lines = [f"{path}{'/' * path.is_dir()}" for path in paths]
        lines += [f'the MLflow entry "{name}"' for folder in folders for name in entry_names(folder)]
        print(printable("\n  ".join(["This removes:", *lines, "the cached replies to these runs' calls"])))
        if not confirm():
            print("Nothing was removed.")
            return False
        # The folders go last, since they say what else there is to remove.
        remarks = [remark for folder in folders for remark in delete_entries(folder)]
        replies = sum(map(_delete_replies, folders))
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    for path in named - {Path.cwd().resolve()}:
        with suppress(OSError):  # A sweep's folder goes if nothing else is in it.
            path.rmdir()
    data = {own.manifest["dataset_fingerprint"] for own in folders if not is_public(own.manifest["settings"])}
    remarks += [f"{own.path} stays, since it holds other files too." for own in folders if own.path.exists()]
    remarks += [
        f"{own.path} holds the same questions." for own in others if own.manifest["dataset_fingerprint"] in data
    ]
    print(f"Removed {len(folders)} run{'s' * (len(folders) > 1)} and {replies} cached replies.")
    for remark in dict.fromkeys(remarks):
        print(printable(remark))
    return True


def _other_runs(folders: Sequence[RunFolder]) -> Iterator[RunFolder]:
    leaving = {folder.path for folder in folders}
    for other in map(RunFolder, runs_in(RUNS)):
        with suppress(UserError, OSError):
            if other.path.resolve() not in leaving and other.manifest:
                yield other


def _paths_to_remove(folders: Sequence[RunFolder], others: Sequence[RunFolder], audits: Sequence[Path]) -> list[Path]:
    """A folder goes whole only if MC-CoT made it and it holds no input. Otherwise the run's own files go."""
    inputs = {path for folder in folders for path in _inputs(folder)}
    # Images that came inside a user's table were written to the cache, and an audit's were made for it.
    copies = {path for path in inputs if path.parent == (cache_folder() / "datasets" / "embedded").resolve()}
    inputs = {path for path in inputs - copies if not any(path.is_relative_to(own / "images") for own in audits)}
    inputs |= {Path(path).resolve() for other in others for path in other.manifest.get("inputs", ())}
    needed = {parent for path in (*inputs, Path.cwd().resolve()) for parent in (path, *path.parents)}
    paths = [audit / name for audit in audits for name in _OF_AN_AUDIT]
    for folder in folders:
        made = folder.manifest.get("made_folder", RUNS.name in folder.path.parts[:-1])
        holds_runs = len(list(folder.path.rglob("run.json"))) > 1
        if made and not holds_runs and folder.path not in needed:
            paths.append(folder.path)
        else:
            paths += [*folder.files, folder.source] if made else folder.files
    return [path for path in (*paths, *sorted(copies)) if path.exists() and path not in needed]


def _inputs(folder: RunFolder) -> set[Path]:
    questions = [Question.of(result) for _, result in folder.answers.entries()]
    images = {path for own in questions for path in (*own.paths, own.mask_path) if path}
    return {Path(path).resolve() for path in (*images, *folder.manifest.get("inputs", ()))}


def _delete_replies(folder: RunFolder) -> int:
    steps = [step for _, result in folder.answers.entries() for step in result["steps"]]
    return delete_replies(folder.calls, [*steps, *(grade for _, grade in folder.grades.entries())])


def _confirmed() -> bool:
    print("Type yes to go on: ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


if __name__ == "__main__":
    run_command(main)
