"""Keeps a command's output from destroying what its runs were made from."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.loaders.question_file import read_predictions
from eval.records import Question, flattened
from eval.runs.store import RunFolder


def input_files(settings: Mapping[str, Any]) -> list[str]:
    """The files that these settings name. Of a benchmark's folder, those that can hold its questions."""
    files = []
    for key, value in flattened(settings).items():
        if key.endswith((".path", ".root", "specialists")) and not key.startswith("method."):
            for path in (Path(str(own)).expanduser() for own in (value if isinstance(value, list) else [value]) if own):
                files += (
                    [*path.glob("*.json*"), *path.glob("*.csv"), *path.glob("*/*.json")] if path.is_dir() else [path]
                )
    return sorted(str(file.absolute()) for file in files if file.is_file())


def refuse_overwriting(out: Path, runs: Iterable[str | Path] = (), files: Iterable[str | Path] = ()) -> None:
    """Raise UserError if `out` is one of `files`, or is an input or a part of one of the run folders."""
    if not out.is_file():
        return
    folders = [RunFolder(run) for run in runs]
    for file in (*map(Path, files), *(file for folder in folders for file in _files_of(folder, out))):
        if file.is_file() and out.samefile(file):
            raise UserError(f"out={out} is a run's own input or record, and would be overwritten. Choose another name.")


def _files_of(folder: RunFolder, out: Path) -> Iterator[Path]:
    manifest = folder.manifest
    yield from folder.files
    yield from map(Path, (*manifest.get("inputs", ()), *input_files(manifest["settings"])))
    questions = [Question.of(result) for result in folder.results()]
    yield from (Path(path) for question in questions for path in (*question.paths, question.mask_path) if path)
    # A project may have moved, and older runs recorded neither their working directory nor their predictions' file.
    source = manifest["settings"].get("dataset", {}).get("path")
    if source and out.name == Path(str(source)).name and questions and (out.parent / questions[0].image).exists():
        yield out
    if manifest["imported"] and "inputs" not in manifest:
        with suppress(UserError):
            rows = read_predictions(out, manifest["settings"]["columns"])
            if [question.question for question, _ in rows] == [question.question for question in questions]:
                yield out
