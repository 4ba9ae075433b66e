"""Names runs by their method and by the settings in which they differ."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from backends.redaction import without_secrets
from eval.records import flattened
from eval.runs.prompt_sources import marks_of
from eval.runs.store import RunFolder

_CHOICES = ("prompts", "model", "llm", "cases")
_CONTROLS = {"swapped": "swapped images", "shuffled": "shuffled options"}
_LAST_RESORT = (".api_base", ".revision", ".dtype", ".path")
"""These often differ by chance, and are long."""
_LONGEST_VALUE = 40
_MOST_SETTINGS = 4


def name_runs(groups: Sequence[Sequence[RunFolder]], *, paths: bool = True) -> list[list[str]]:
    """Equal runs on other datasets get equal names. Without `paths`, no name of a file or folder is used."""
    everyone = [folder for group in groups for folder in group]
    varying = [key for key in _CHOICES if len({str(own) for f in everyone if (own := _labels(f).get(key))}) > 1]
    settings = {folder: _deciding(folder, paths) for folder in everyone}
    differing = {key for group in groups for key in _differing(group, settings)}

    def name(folder: RunFolder, thorough: bool) -> str:
        labels = _labels(folder)
        own = [
            f"{key}={text}"
            for key, text in settings[folder].items()
            if text and _scoped(folder, key) in differing and (thorough or not key.endswith(_LAST_RESORT))
        ]
        details = [str(labels[key]) for key in varying if labels.get(key)]
        details += own if thorough else own[:_MOST_SETTINGS]
        details += [text for key, text in _CONTROLS.items() if labels.get(key)] + marks_of(folder.manifest)
        return str(labels["method"]) + (f" ({', '.join(details)})" if details else "")

    short = [[name(folder, False) for folder in group] for group in groups]
    ambiguous = {own for names in short for own, count in Counter(names).items() if count > 1}
    return [
        _distinct([name(folder, name(folder, False) in ambiguous) for folder in group], group, paths)
        for group in groups
    ]


def _distinct(names: list[str], folders: Sequence[RunFolder], paths: bool) -> list[str]:
    """Runs with equal settings go by their folders if a person named those, and else by their place."""
    own = [folder.path.resolve().name for folder in folders]
    named = paths and len(set(own)) == len(own) and not any(re.search(r"-[0-9a-f]{8}$", text) for text in own)
    return [
        f"{name} [{own[at] if named else at + 1}]" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]


def _labels(folder: RunFolder) -> Mapping[str, Any]:
    labels: Mapping[str, Any] = folder.manifest["labels"]
    return labels


def _scoped(folder: RunFolder, key: str) -> tuple[str, str]:
    """A part's setting is only worth naming against the same part: two models differ in all of theirs."""
    return key, str(_labels(folder).get(key.partition(".")[0]))


def _differing(
    group: Sequence[RunFolder], settings: Mapping[RunFolder, Mapping[str, str]]
) -> Iterator[tuple[str, str]]:
    ours = [folder for folder in group if not folder.manifest["imported"]]
    for scope in {_scoped(folder, key) for folder in ours for key in settings[folder]}:
        if len({settings[folder].get(scope[0], "") for folder in ours if _scoped(folder, scope[0]) == scope}) > 1:
            yield scope


def _deciding(folder: RunFolder, paths: bool) -> dict[str, str]:
    """The settings behind the run's identity, as short texts. The identity leaves out those that change no answer."""
    settings, found = flattened(without_secrets(folder.manifest["settings"])), {}
    identity = flattened(without_secrets(folder.manifest.get("identity", {})))
    for key, value in identity.items():
        part, _, rest = key.partition(".")
        if part in ("dataset", "repeat", "predictions") or rest == "_target_":
            continue
        if key in settings or part in ("model", "llm", "image"):
            found[key] = _text(str(value)[:7] if value and rest == "revision" else value, paths)
        elif (parent := key.rpartition(".")[0]) in settings and isinstance(settings[parent], list):
            found[parent] = _text([own.removeprefix(f"{parent}.") for own in identity if own.startswith(f"{parent}.")])
    # The identity holds these by their content.
    for key in ("prompts.path", "cases.path", "cases.split"):
        if paths and settings.get(key) and _labels(folder).get(key.partition(".")[0]):
            found[key] = str(settings[key])[-_LONGEST_VALUE:]
    return found


def _text(value: Any, paths: bool = True) -> str:
    if value is None or value == []:
        return ""
    if isinstance(value, str) and os.path.isabs(value):
        return Path(value).name if paths else ""
    if isinstance(value, str) and "://" in value:
        value = re.sub(r"^.*?://([^/]*@)?|[?#].*", "", value)  # An address can hold a login or a key.
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
