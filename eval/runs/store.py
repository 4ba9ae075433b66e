"""The run folder, which is the record of a run. docs/runs.md describes its files."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from backends.errors import UserError
from backends.redaction import without_secrets
from eval.files import Journal, make_private, write_json
from eval.privacy import is_public
from eval.records import Grade, Result, Score, flattened
from eval.runs.prompt_sources import marks_of

FORMAT_VERSION = 1
_PACKAGES = ("mccot", "dspy", "litellm", "transformers", "torch", "pillow", "pydicom", "mlflow", "hydra-core")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.answers: Journal[Result] = Journal(self.path / "answers.jsonl")
        self.grades: Journal[Grade] = Journal(self.path / "grades.jsonl")
        self.scores: Journal[Score] = Journal(self.path / "scores.jsonl")
        self.calls = self.path / "calls.jsonl"
        self.source = self.path / "source"

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def files(self) -> list[Path]:
        """All that a run writes into its folder, but for `source`."""
        further = (self.path / name for name in ("metrics.json", "run.json", ".lock"))
        return [self.answers.file, self.grades.file, self.scores.file, self.calls, *further]

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(f"{self.path} is not a run folder: it has no run.json. `mccot runs` lists the runs.")
        manifest = self._read_json("run.json")
        if manifest.get("format_version") != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {manifest.get('format_version')}, and this release reads version "
                f"{FORMAT_VERSION}. Upgrade MC-CoT."
            )
        if "image" in manifest.get("identity", {}) and "survey" not in manifest["settings"]["image"]:
            # It began before whole studies were surveyed, and is drawn and resumed as it began.
            manifest["settings"]["image"]["survey"] = manifest["identity"]["image"]["survey"] = False
            manifest["before_survey"] = True
        return manifest

    @property
    def metrics(self) -> dict[str, Any]:
        if self.manifest and not (self.path / "metrics.json").is_file():
            raise UserError(
                f"{self.path} is not scored yet. Repeat the command that started it, or: mccot score {self.path}"
            )
        return self._read_json("metrics.json")

    @property
    def is_running(self) -> bool:
        if (self.path / ".lock").exists():
            try:
                with suppress(PermissionError), FileLock(self.path / ".lock", timeout=0):
                    pass
            except Timeout:
                return True
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock when its process ends, however it ends."""
        lock = FileLock(self.path / ".lock", timeout=0.2)  # `is_running` holds it for a moment.
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another process is using {self.path}. Wait for it, or choose another folder with out=."
            ) from None
        except OSError as error:
            raise UserError(
                f"The run folder {self.path} cannot be used: {error.strerror}. Choose another with out=."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def begin(self, identity: dict[str, Any], **details: Any) -> None:
        """Start a run, or check that `identity` is that of the run to resume. `details` go into run.json."""
        self.check_resumable(identity)
        settings = details["settings"]
        self.path.mkdir(parents=True, exist_ok=True)
        if not is_public(settings) or settings["cases"]["path"]:
            make_private(self.path)
        if self.exists:
            self.repair()
            if settings["share"] is None:
                details["settings"] = {**settings, "share": self.manifest["settings"].get("share")}
        else:
            created = datetime.now(UTC).isoformat(timespec="seconds")
            self.manifest = {
                "format_version": FORMAT_VERSION,
                "id": uuid.uuid4().hex,
                "created": created,
                "made_folder": {path.name for path in self.path.iterdir()} <= {".lock"},
                "packages": _versions(),
            }
        self.update(identity=identity, **details)

    @property
    def name(self) -> str:
        """The run in a few words."""
        labels = self.manifest["labels"]
        models = "+".join(filter(None, (labels["model"], labels["llm"])))
        parts = (
            *(labels["method"], labels["prompts"], models, labels["dataset"]),
            "swapped images" * labels["swapped"],
            labels.get("shuffled") and "shuffled options",
            *marks_of(self.manifest),
            labels.get("check") and f"check {labels['check']}",
            labels.get("repeat") and f"repeat {labels['repeat']}",
        )
        return " · ".join(filter(None, parts))

    def repair(self) -> None:
        self.answers.repair()
        self.grades.repair()

    def update(self, **details: Any) -> None:
        self.manifest = without_secrets({**self.manifest, **details})
        write_json(self.path / "run.json", self.manifest)

    def forget_scores(self) -> None:
        """Remove scores that new answers are about to outdate. The judge's grades are kept."""
        for name in ("metrics.json", "scores.jsonl"):
            (self.path / name).unlink(missing_ok=True)

    def results(self) -> Iterator[Result]:
        """The last line of each of the run's questions, in the dataset's order, read one at a time."""
        offsets = {record["id"]: offset for offset, record in self.answers.entries()}
        return self.answers.at(offsets[id_] for id_ in self.manifest["question_ids"] if id_ in offsets)

    def scores_by_id(self) -> dict[str, Score]:
        return {record["id"]: record for _, record in self.scores.entries()}

    def check_resumable(self, identity: dict[str, Any]) -> None:
        if not self.exists:
            if self.answers.file.exists() or (self.path / "metrics.json").exists():
                raise UserError(f"{self.path} holds results but no run.json. Choose another folder with out=.")
            return
        if (lines := self.differences(identity)) and any(self.answers.entries()):
            remedy = "Change it back, or choose another folder with out=. `mccot resume RUN` goes on as the run began."
            raise UserError("\n".join([f"{self.path} cannot be resumed, because this changed:", *lines, remedy]))

    def differences(self, identity: dict[str, Any]) -> list[str]:
        """A line for each thing in which the run's own identity is another."""
        stored, given = self.manifest["identity"], json.loads(json.dumps(identity))
        before, now = (flattened(without_secrets(own)) for own in (stored, given))
        # A helper that comes or goes changes its caller too. Not every run asked its server for its weights.
        optional = {key for key in before.keys() ^ now.keys() if key.startswith("code.") or ".weights" in key}
        name = self.manifest.get("labels", {}).get("method")
        return [
            f"  the code of the method {name}: {key.removeprefix('code.')}"
            if key.startswith("code.")
            else f"  {key}: was {before.get(key)}, now {now.get(key)}"
            for key in sorted((before.keys() | now.keys()) - optional)
            if before.get(key) != now.get(key)
        ]

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.path / name} is damaged ({error}). Restore it from a copy.") from error


def _versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
