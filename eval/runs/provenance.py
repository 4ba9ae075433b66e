"""What a run keeps so that someone else can repeat it: its command, our commit, and the user's own files."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from backends.redaction import words_without_secrets
from eval.config import Config
from eval.files import replacing, write_text
from eval.runs.recipe import Recipe
from eval.runs.store import RunFolder

SOURCE = "source"
_IMPORT = re.compile(r"^\s*(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_NOT_USERS = {"backends", "conf", "eval", "optimize", "programs", "signatures", *sys.stdlib_module_names}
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
    typed = {word.partition("=")[0]: word for word in config.overrides}
    if config.out and "out" in typed and "experiment" not in typed:
        typed["out"] = f"out={folder.path}"  # In a sweep, it named the folder above.
    words = words_without_secrets(list(typed.values()), config.resolved)
    command = shlex.join(["mccot", "run", *words])
    if "attributes" in recipe.options:
        command = f"programs.api.run({', '.join([*map(repr, words), f'method={recipe.label}(...)'])})"
    began = folder.manifest.get("commit") if any(folder.answers.entries()) else commit()
    later = dict.fromkeys([*folder.manifest.get("later_commits", ()), commit()])
    for name, text in recipe.sources.items():
        write_text(folder.source / name, text)
    folder.update(
        command=command,
        overrides=words,
        method_files=list(recipe.sources),
        directory=str(Path.cwd()),
        commit=began,
        later_commits=[own for own in later if own != began],
        copies=_copy_named_files(folder, config.resolved),
    )


def keep_functions(folder: RunFolder, targets: Iterable[str]) -> None:
    """Copy the files of a user's metrics and judge, once they are imported, and those that they import."""
    names, files = [re.split("[.:]", target) for target in targets], set()
    for parts in names:
        for end in range(len(parts)):
            file = getattr(sys.modules.get(".".join(parts[: end + 1])), "__file__", None) or ""
            if file.endswith(".py") and parts[0] not in _NOT_USERS and Path(file) not in files and _place(Path(file)):
                files.add(Path(file))
                for base, taken in _IMPORT.findall(Path(file).read_text("utf-8", "replace")):
                    stem = [*parts[:end], *base.split(".")[1:]] if base[:1] == "." else base.split(".")
                    names += [[*filter(None, stem), *own.split(".")] for own in re.findall(r"[\w.]+", taken)]
    # A method's file stays as it was when it answered.
    _keep_if_local(folder, (own for own in files if str(_place(own)) not in folder.manifest.get("method_files", ())))


def keep_files_read(folder: RunFolder) -> None:
    """Copy the files that a user's method read while it answered, such as its prompts."""
    if "code" in folder.manifest["identity"]:
        read = {Path(path) for result in folder.results() for path in result.get("files", ())}
        _keep_if_local(folder, read if len(read) <= _MOST_FILES else ())


def _keep_if_local(folder: RunFolder, files: Iterable[Path]) -> None:
    for file in files:
        if place := _place(file):
            _copy(file, folder.source / place)


def _place(file: Path) -> Path | None:
    """Of a user's file in the working directory or, in a repeated run, in the source that it was given."""
    file = file.resolve()
    kept = (own for own in file.parents if own.name == SOURCE and RunFolder(own.parent).exists)
    is_own = file.is_relative_to(root := next(kept, Path.cwd().resolve())) and "site-packages" not in file.parts
    return file.relative_to(root) if is_own and file.is_file() and file.stat().st_size <= _MOST_BYTES else None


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
