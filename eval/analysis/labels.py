"""Names runs by their method and by all in which they differ."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from backends.redaction import without_secrets
from eval.analysis.scored import Run
from eval.records import flattened

_CONTROLS = {"swapped": "swapped images", "shuffled": "shuffled options"}
_PAPER_SPECIALISTS = ("radiology", "anatomy", "pathology")
_LAST_RESORT = (".api_base", ".revision", ".dtype", ".path", ".attributes")
"""These often differ by chance, and are long."""
_OF_THE_PROGRAM = ("method", "model", "llm", "tuning")
"""Unlike an image's window, these must be equal for runs on two datasets to share a row."""
_LONGEST_VALUE = 40
_MOST_SETTINGS = 4


def name_runs(groups: Sequence[Sequence[Run]], *, paths: bool = True, models: bool = True) -> dict[Run, str]:
    """Names differ within a group, and runs of one program in several groups get one name.

    Without `paths`, no name of a file or folder is used. Without `models`, the vision model is not named.
    """
    everyone = [run for group in groups for run in group]
    choices = ("prompts", *["model"] * models, "llm", "cases")
    varying = [key for key in choices if len({_choice(run, key) for run in everyone} - {""}) > 1]
    settings = {run: _deciding(run, paths) for run in everyone}
    differing = {scope for group in groups for scope in _differing(group, settings)}
    differing |= {
        (key, part)
        for key, part in _differing(everyone, settings)
        if key.startswith(_OF_THE_PROGRAM) and not key.endswith(_LAST_RESORT)
    }
    # A method that was given other options is not the published one, even if no other run shows that.
    typed = ((run, word.partition("=")[0]) for run in everyone for word in run.folder.manifest.get("overrides", ()))
    differing |= {_scoped(run, key.lstrip("+")) for run, key in typed if key.lstrip("+").startswith("method.")}

    def chosen(run: Run, key: str) -> str:
        if key == "cases" and not paths and _choice(run, key):
            return f"solved cases {sorted({_choice(own, key) for own in everyone} - {''}).index(_choice(run, key)) + 1}"
        return _choice(run, key)

    def details(run: Run, thorough: bool) -> tuple[str, ...]:
        own = [
            f"{key}={text}"
            for key, text in settings[run].items()
            if text and _scoped(run, key) in differing and (thorough or not key.endswith(_LAST_RESORT))
        ]
        return (
            *filter(None, (chosen(run, key) for key in varying)),
            *_specialists(run),
            *(own if thorough else own[:_MOST_SETTINGS]),
            *(text for key, text in _CONTROLS.items() if run.labels.get(key)),
            *run.marks,
        )

    def name(run: Run, thorough: bool) -> str:
        alike = [own for own in everyone if (own.labels["method"], short[own]) == (run.labels["method"], short[run])]
        own = [*_version(run, alike), *details(run, thorough)]
        return str(run.labels["method"]) + (f" ({', '.join(own)})" if own else "")

    short = {run: details(run, False) for run in everyone}
    plain = {run: name(run, False) for run in everyone}
    ambiguous = {own for group in groups for own, count in Counter(map(plain.get, group)).items() if count > 1}
    names = {run: name(run, True) if plain[run] in ambiguous else plain[run] for run in everyone}
    return {run: own for group in groups for run, own in _distinct(group, names, paths)}


def _distinct(runs: Sequence[Run], names: Mapping[Run, str], paths: bool) -> Iterator[tuple[Run, str]]:
    """Runs with equal settings go by their folders if a person named those, and else by their place."""
    folders, counts = [run.folder.path.resolve().name for run in runs], Counter(map(names.get, runs))
    named = paths and len(set(folders)) == len(runs) and not any(re.search(r"-[0-9a-f]{8}$", own) for own in folders)
    for at, run in enumerate(runs):
        yield run, names[run] + f" [{folders[at] if named else at + 1}]" * (counts[names[run]] > 1)


def _version(run: Run, alike: Sequence[Run]) -> list[str]:
    """Runs of one name whose code, prompts or files were edited in between are numbered from the oldest."""
    versions: list[list[Run]] = []
    for own in sorted(alike, key=lambda own: own.folder.manifest["created"]):
        same = next((version for version in versions if all(map(own.has_program_of, version))), None)
        same.append(own) if same else versions.append([own])
    return [f"version {number}" for number, own in enumerate(versions, 1) if run in own and len(versions) > 1]


def _choice(run: Run, key: str) -> str:
    """Compiled prompts are named after their folder, which differs from one benchmark to the next."""
    return "" if key == "prompts" and run.tuning else str(run.labels.get(key) or "")


def _specialists(run: Run) -> list[str]:
    """How those on offer depart from the paper's."""
    method = run.identity.get("method", {})
    if not (offered := method.get("specialists") or dict(method.get("wraps") or {}).get("specialists")):
        return []
    added = [f"with {name}" for name in offered if name not in _PAPER_SPECIALISTS]
    typed = (run.folder.manifest["settings"].get(key) or [] for key in ("specialists", "add_specialists"))
    files = {name for own in typed for name in ([own] if isinstance(own, str) else own)} - set(_PAPER_SPECIALISTS)
    reworded = ["reworded specialists"] * (len(files) > len(added))
    return added + reworded + [f"without {name}" for name in _PAPER_SPECIALISTS if name not in offered]


def _scoped(run: Run, key: str) -> tuple[str, str]:
    """A part's setting is only worth naming against the same part: two models differ in all of theirs."""
    part = key.partition(".")[0]
    return key, str(bool(run.tuning)) if part in ("prompts", "tuning") and run.tuning else _choice(run, part)


def _differing(runs: Sequence[Run], settings: Mapping[Run, Mapping[str, str]]) -> Iterator[tuple[str, str]]:
    ours = [run for run in runs if not run.folder.manifest["imported"]]
    for scope in {_scoped(run, key) for run in ours for key in settings[run]}:
        if len({settings[run].get(scope[0], "") for run in ours if _scoped(run, scope[0]) == scope}) > 1:
            yield scope


def _deciding(run: Run, paths: bool) -> dict[str, str]:
    """The settings behind the run's identity, as short texts. The identity leaves out those that change no answer."""
    settings, found = flattened(without_secrets(run.folder.manifest["settings"])), {}
    for key, value in flattened(without_secrets(run.identity)).items():
        part, _, rest = key.partition(".")
        if part not in ("dataset", "repeat", "predictions") and rest not in ("_target_", "attributes"):
            if key in settings or part in ("model", "llm", "image"):
                found[key] = _text(str(value)[:7] if value and rest == "revision" else value, paths)
    if run.tuning:
        found["tuning.optimizer"] = run.tuning["optimizer"]
    # The identity holds these by their content.
    for key in ("prompts.path", "cases.path", "cases.split"):
        if paths and settings.get(key) and run.labels.get(key.partition(".")[0]):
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
