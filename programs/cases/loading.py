"""From the `cases` settings to the archive that a method is handed."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.imaging.images import source_digest
from backends.local.weights import resolve_revision
from backends.roles import LLM, source_of
from eval.config import Config
from eval.loaders.settings import DatasetConfig
from eval.questions import cluster_key
from eval.records import fingerprint
from programs.cases.archive import Archive, Case, Encoder
from programs.cases.embedding_cache import stored_or_computed

_FOR_SMALL_MODELS = {"consult": False, "bar": 0.3}
_FOR_OTHERS = {"consult": True, "bar": 0.5}


@dataclass(frozen=True)
class LoadedArchive:
    cases: Archive
    name: str
    identity: dict[str, Any]
    notes: list[str]


def with_size_defaults(options: dict[str, Any], config: Config) -> dict[str, Any]:
    """`mccot_cases`' options, with those left at null chosen for the size of the LLM."""
    if options["_target_"] != "programs.cases.methods.MCCoTCases":
        return options
    small = config.model_named(source_of(LLM, config)).shortlist is not None
    chosen = _FOR_SMALL_MODELS if small else _FOR_OTHERS
    return options | {name: value for name, value in chosen.items() if options.get(name) is None}


def load_archive(config: Config) -> LoadedArchive:
    from eval.loaders.cases import load_cases

    own = config.cases
    if not (own.path or own.split):
        raise UserError(
            "This method needs solved cases: cases.path=solved.csv, a question file with answers, or "
            "cases.split=validation, a split of the run's benchmark."
        )
    run = getattr(config, "dataset", DatasetConfig(name="file"))
    dataset = load_cases(
        run,
        path=own.path,
        split=own.split,
        images=own.images,
        sheet=own.sheet,
        columns=own.columns,
        encoding=own.encoding,
    )
    digests = _digests({path for question in dataset.questions for path in question.paths})
    cases = [
        Case(
            question.id,
            question.image,
            question.paths,
            " ".join(digests[path] for path in question.paths),
            question.question,
            str(question.reference),
            question.cluster and cluster_key(question.cluster),
            question.related,
        )
        for question in dataset.questions
    ]
    image, text = (Encoder(name, resolve_revision(name)) for name in (own.image_encoder, own.text_encoder))
    identity = {
        "content": fingerprint([[case.id, case.digest, case.question, case.answer, case.cluster] for case in cases]),
        "image_encoder": asdict(image),
        "text_encoder": asdict(text),
    }
    source = Path(own.path).stem if own.path else run.name
    name = " ".join(filter(None, [source, own.split]))
    return LoadedArchive(Archive(cases, config.image, image, text), name, identity, dataset.notes)


def _digests(paths: set[str]) -> dict[str, str]:
    """A file is read again only if it was touched, so that a large archive opens at once."""

    def stamp(path: str) -> str:
        files = [path] if os.path.isfile(path) else sorted(str(file) for file in Path(path).rglob("*"))
        marks = [f"{own.st_size} {own.st_mtime_ns} {own.st_ctime_ns}" for own in map(os.stat, files)]
        return ascii([path, marks[0] if len(marks) == 1 else fingerprint([files, marks])])

    def read(batch: Sequence[str]) -> list[bytes]:
        return [source_digest(path).encode() for path in batch]

    stamps = {stamp(path): path for path in sorted(paths)}
    return {
        stamps[key]: digest.decode()
        for key, digest in stored_or_computed("file", stamps, read, 1000, "Reading solved cases").items()
    }
