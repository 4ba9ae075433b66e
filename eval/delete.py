"""Command: remove a run, with all that it left elsewhere."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from backends.cache import cache_folder, delete_replies
from backends.errors import UserError
from eval.command import parser, printable, run_command
from eval.loaders.datasets import read_split
from eval.loaders.settings import DatasetConfig
from eval.outputs import input_files
from eval.privacy import is_public
from eval.questions import Question
from eval.runs.finding import COMPILATION, RUNS, find_run, runs_in
from eval.runs.store import RunFolder
from eval.tracking.sync import delete_entries, entry_names

_HELP = """Shows what will go, and asks. It removes a run's folder, its MLflow entries and its cached replies, and never
an input. RUN may also be the folder of a sweep, an audit or a compilation.

  mccot delete last
  mccot delete scans-direct scans-mccot --yes"""
_OF_AN_AUDIT = ("audit.json", "audit.html", ".lock")
_OF_A_COMPILATION = (COMPILATION, "prompts.json", "patients.json", "sketches.json", "calls.jsonl", ".lock")
_MOST_SHOWN = 200


def main() -> bool:
    arguments = parser("eval.delete", _HELP)
    arguments.add_argument("runs", nargs="+", metavar="RUN")
    arguments.add_argument("--yes", "-y", action="store_true", help="do not ask")
    parsed = arguments.parse_intermixed_args()
    # A folder of data is never taken for the beginning of a run's name here.
    runs = [Path(word) if os.path.exists(word) else find_run(word) for word in parsed.runs]
    return delete_runs(runs, lambda: parsed.yes or _confirmed())


def delete_runs(runs: Sequence[Path], confirm: Callable[[], bool] = lambda: True) -> bool:
    """Prints what will go, and removes it if `confirm` says so."""
    named = {run.resolve() for run in runs}
    folders, compiled = _inside(named, "run.json"), _inside(named, COMPILATION)
    if empty := [path for path in named if not any(own.path.is_relative_to(path) for own in (*folders, *compiled))]:
        raise UserError(f"{empty[0]} is no run, and holds none. `mccot runs` lists them.")
    others = list(_other_runs(folders))
    used = {Path(path).resolve().parent for own in (*folders, *others) for path in own.manifest.get("inputs", ())}
    kept = [f"{own.path} stays, since a run uses its prompts." for own in compiled if own.path in used]
    compiled = [own for own in compiled if own.path not in used and not own.exists]
    if not (folders or compiled):
        raise UserError(f"{kept[0]} Delete that run first.")
    # A copy of a run shares its entries.
    ids = {own.manifest["id"] for own in others}
    tracked = [*compiled, *(own for own in folders if own.manifest["id"] not in ids)]
    sweeps = {own.path.parent for own in folders if own.path not in named}
    with ExitStack() as locks:
        for folder in (*folders, *compiled):
            locks.enter_context(folder.locked())
        paths = _paths_to_remove(folders, others, sweeps)
        for own in (folder.path for folder in compiled):
            paths += filter(Path.exists, [*map(own.joinpath, _OF_A_COMPILATION), *own.glob(f"prompts-{'?' * 16}.json")])
        lines = [f"{path}{'/' * path.is_dir()}" for path in paths[:_MOST_SHOWN]]
        lines += [f"and {len(paths) - _MOST_SHOWN:,} more"] * (len(paths) > _MOST_SHOWN)
        lines += [f'the MLflow entry "{name}"' for folder in tracked for name in entry_names(folder)]
        print(printable("\n  ".join(["This removes:", *lines, "the cached replies to these runs' calls"])))
        if not confirm():
            print("Nothing was removed.")
            return False
        # The folders go last, since they say what else there is to remove.
        remarks = kept + [remark for folder in tracked for remark in delete_entries(folder)]
        replies = sum(map(_delete_replies, (*folders, *compiled)))
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    emptied = {*named, *sweeps, *(sweep / "images" for sweep in sweeps), *(own.path for own in (*folders, *compiled))}
    for path in sorted(emptied - {Path.cwd().resolve()}, reverse=True):
        with suppress(OSError):  # These go if nothing else is in them.
            path.rmdir()
    for link in (run for run in runs if run.is_symlink() and not run.exists()):
        link.unlink()
    data = {own.manifest["dataset_fingerprint"] for own in folders if not is_public(own.manifest["settings"])}
    remarks += [f"{own.path} stays, since it holds other files too." for own in folders if own.path.exists()]
    remarks += [
        f"{own.path} holds the same questions." for own in others if own.manifest["dataset_fingerprint"] in data
    ]
    print(f"Removed {(count := len(folders) + len(compiled))} run{'s' * (count > 1)} and {replies} cached replies.")
    for remark in dict.fromkeys(remarks):
        print(printable(remark))
    return True


def _inside(named: Iterable[Path], mark: str) -> list[RunFolder]:
    """A link in a folder is not followed, since what it leads to was not named."""
    found = {run for path in named for run in runs_in(path, [mark]) if not run.is_symlink()}
    return list(map(RunFolder, sorted(found)))


def _other_runs(folders: Sequence[RunFolder]) -> Iterator[RunFolder]:
    leaving = {folder.path for folder in folders}
    for other in map(RunFolder, runs_in(RUNS)):
        with suppress(UserError, OSError):
            if other.path.resolve() not in leaving and other.manifest:
                yield other


def _paths_to_remove(folders: Sequence[RunFolder], others: Sequence[RunFolder], sweeps: Collection[Path]) -> list[Path]:
    """A folder goes whole only if MC-CoT made it and it holds no input. Otherwise the run's own files go."""
    inputs = {path for own in folders if "check" not in own.manifest["labels"] for path in _inputs(own)}
    checked = {path for own in folders if "check" in own.manifest["labels"] for path in _inputs(own)}
    # An audit draws into images/, where a user may keep their own.
    copies = set()
    for images in (sweep / "images" for sweep in sweeps if checked):
        drawn = set(images.glob(f"{'[0-9a-f]' * 24}.png")) - inputs
        copies |= drawn & checked if any(path.is_relative_to(images) for path in inputs) else drawn
    if embedded := {path for own in folders for path in _embedded(own)}:
        copies |= embedded.difference(*map(_inputs, others))
    inputs = (inputs | checked) - copies
    inputs |= {Path(path).resolve() for other in others for path in other.manifest.get("inputs", ())}
    needed = {parent for path in (*inputs, Path.cwd().resolve()) for parent in (path, *path.parents)}
    paths = [sweep / name for sweep in sorted(sweeps) for name in _OF_AN_AUDIT]
    for folder in folders:
        made = folder.manifest.get("made_folder", RUNS.name in folder.path.parts[-3:-1])
        holds_runs = len([*folder.path.rglob("run.json"), *folder.path.rglob(COMPILATION)]) > 1
        if made and not holds_runs and folder.path not in needed:
            paths.append(folder.path)
        else:
            paths += [*folder.files, folder.source] if made else folder.files
    return [path for path in (*paths, *sorted(copies)) if path.exists() and path not in needed]


def _inputs(folder: RunFolder) -> set[Path]:
    """With those that its settings name here, since the project may have moved."""
    named = (*folder.manifest.get("inputs", ()), *input_files(folder.manifest["settings"]))
    images = _images(Question.of(result) for _, result in folder.answers.entries())
    return images | {Path(own).resolve() for own in named}


def _images(questions: Iterable[Question]) -> set[Path]:
    return {Path(path).resolve() for own in questions for path in (*own.paths, own.mask_path) if path}


def _embedded(folder: RunFolder) -> set[Path]:
    """The images that came inside a user's table and were written to the cache, also those of rows never asked."""
    place, manifest = (cache_folder() / "datasets" / "embedded").resolve(), folder.manifest
    if is_public(manifest["settings"]) or not (paths := {path for path in _inputs(folder) if path.parent == place}):
        return set()
    with suppress(UserError, ValueError, OSError, KeyError):
        dataset = manifest["settings"]["dataset"]
        file = Path(manifest.get("directory", "."), dataset["path"])
        paths |= _images(read_split(DatasetConfig(**dataset | {"path": str(file)}))[0].questions)
    return {path for path in paths if path.parent == place}


def _delete_replies(folder: RunFolder) -> int:
    steps = [step for _, result in folder.answers.entries() for step in result["steps"]]
    return delete_replies(folder.calls, [*steps, *(grade for _, grade in folder.grades.entries())])


def _confirmed() -> bool:
    print("Type yes to go on: ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


if __name__ == "__main__":
    run_command(main)
