"""What a run keeps so that someone else can repeat it: its command, our commit, and the user's own files."""

import json
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from backends.redaction import words_without_secrets
from eval.config import Config
from eval.files import replacing, write_text
from eval.runs.recipe import Recipe
from eval.runs.store import RunFolder

SOURCE = "source"
_FILE_SETTINGS = ("prompts", "specialists", "add_specialists")
_MOST_FILES, _MOST_BYTES = 100, 2**20
"""Of the files that a method reads. More or larger ones are data, and not part of the method."""


@cache
def commit() -> str | None:
    """Of the checkout, with `-dirty` if it was edited, or of the git URL that was installed. A wheel has none."""
    root = Path(__file__).parents[2]
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError, KeyError):
        if (root / ".git").exists():
            words = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("mccot").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None


def record_origin(folder: RunFolder, config: Config, recipe: Recipe) -> None:
    """Call it before answering. A run that goes on under another commit lists that too."""
    words = words_without_secrets(config.overrides, config.resolved)
    command = shlex.join(["mccot", "run", *words])
    if "attributes" in recipe.options:
        command = f"programs.api.run({', '.join([*map(repr, words), f'method={recipe.label}(...)'])})"
    began = folder.manifest.get("commit") if any(folder.answers.entries()) else commit()
    later = dict.fromkeys([*folder.manifest.get("later_commits", ()), commit()])
    for name, text in recipe.sources.items():
        write_text(folder.source / name, text)
    functions = [*config.metrics, *[str(config.choices["judge"])] * (config.judge.backend == "function")]
    for module in {name.rpartition(".")[0] for name in functions}:
        if (spec := util.find_spec(module)) and spec.origin:
            _keep_if_local(folder, [Path(spec.origin)])
    folder.update(
        command=command,
        overrides=words,
        directory=str(Path.cwd()),
        commit=began,
        later_commits=[own for own in later if own != began],
        copies=_copy_named_files(folder, config.resolved),
    )


def keep_files_read(folder: RunFolder) -> None:
    """Copy the files that a user's method read while it answered, such as its prompts."""
    if "code" in folder.manifest["identity"]:
        read = {Path(path) for result in folder.results() for path in result.get("files", ())}
        _keep_if_local(folder, read if len(read) <= _MOST_FILES else ())


def _keep_if_local(folder: RunFolder, files: Iterable[Path]) -> None:
    """Those in the working directory or, in a repeated run, in the source that it was given."""
    for file in (own.resolve() for own in files if own.is_file() and own.stat().st_size <= _MOST_BYTES):
        kept = (own for own in file.parents if own.name == SOURCE and RunFolder(own.parent).exists)
        if file.is_relative_to(root := next(kept, Path.cwd().resolve())) and "site-packages" not in file.parts:
            _copy(file, folder.source / file.relative_to(root))


def _copy_named_files(folder: RunFolder, settings: Mapping[str, Any]) -> dict[str, str]:
    """The prompt and specialist files. Returns each copy's place in the folder, by the path as it was typed."""
    copies = {}
    for setting in _FILE_SETTINGS:
        value = settings[setting].get("path") if setting == "prompts" else settings[setting]
        for number, typed in enumerate(value if isinstance(value, list) else [value] * bool(value)):
            path = Path(str(typed)).expanduser()
            place = Path(SOURCE, f"{setting}-{number}", path.name)
            for file in path.glob("*.y*ml") if path.is_dir() else [path] * path.is_file():
                _copy(file, folder.path / place / file.relative_to(path))
                copies[str(typed)] = str(place)
    return copies


def _copy(file: Path, to: Path) -> None:
    with replacing(to) as draft:
        draft.write_bytes(file.read_bytes())
