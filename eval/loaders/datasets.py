"""From the `dataset`, `limit` and `seed` settings to the questions of a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.validation import parse
from eval.loaders import published
from eval.loaders.columns import plain
from eval.loaders.controls import shuffle_options
from eval.loaders.controls import swap_images as swap_images
from eval.loaders.demo import read_demo
from eval.loaders.groups import with_clusters
from eval.loaders.hub import download, read_hub
from eval.loaders.multiple_choice import BENCHMARKS, own_split, read_benchmark
from eval.loaders.question_file import read_question_file
from eval.loaders.reading import Reading
from eval.loaders.settings import DatasetConfig
from eval.questions import essences
from eval.records import Question, fingerprint


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    """The sample that `limit` and `seed` choose, in the dataset's order."""
    fingerprint: str
    """Of the whole split, so that raising `limit` does not change it. The controls do not change it either."""
    notes: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    """The number of rows that were left out on request, by cause: `no_image` or `no_answer`."""


def load_dataset(config: DatasetConfig | Mapping[str, Any], limit: int | None = None, seed: int = 0) -> Dataset:
    dataset = parse(DatasetConfig, config, "dataset")
    kind = dataset.answer_type
    if kind not in ("all", "open", "closed"):
        raise UserError(f"dataset.answer_type={kind} is unknown. Choose all, open or closed.")
    reading = read_split(dataset)
    notes, absent = reading.notes, reading.without_image
    if absent:
        notes.append(f"{absent:,} of {absent + len(reading.questions):,} questions were left out: an image is missing.")
    questions = [question for question in reading.questions if kind == "all" or question.closed == (kind == "closed")]
    if not questions:
        advice = "Check dataset.split and dataset.answer_type."
        raise UserError(" ".join(["The dataset has no questions under these settings.", advice, *notes]))
    digest = fingerprint(essences(questions))
    if dataset.swap_images:
        questions = swap_images(questions, seed)
    if dataset.shuffle_options and not any(question.options for question in questions):
        raise UserError("dataset.shuffle_options needs multiple-choice questions, and these have no options.")
    questions = sample(with_clusters(questions, dataset.cluster), limit, seed)
    if dataset.shuffle_options:
        questions, fixed = shuffle_options(questions, seed)
        if fixed:
            notes.append(f"{fixed:,} question(s) keep the order of their options, whose meaning depends on it.")
    if dataset.name != "file" and (missing := len(questions) - len(_with_images(questions, reading))):
        notes.append(
            f"{missing:,} of these {len(questions):,} questions will fail, since an image is missing. Complete the "
            "download, or leave such questions out with dataset.skip_missing=true."
        )
    return Dataset(questions, digest, notes, {"no_image": absent} if absent else {})


def sample(questions: Sequence[Question], limit: int | None, seed: int) -> list[Question]:
    """A larger limit with the same seed contains the smaller."""
    if limit is None:
        return list(questions)
    chosen = {question.id for question in sorted(questions, key=lambda q: fingerprint([seed, q.id]))[:limit]}
    return [question for question in questions if question.id in chosen]


def default_split(name: str, language: str = "en") -> str | None:
    """The split that is answered unless `dataset.split` names another. A file and the demo have none."""
    if name in BENCHMARKS:
        return next(iter(BENCHMARKS[name].splits))
    return None if name in ("file", "demo") else "paper" if language == "en" else "test"


def published_size(config: DatasetConfig) -> int | None:
    """For an estimate that fetches nothing: how many questions the hub's copy should give, where that is known."""
    split = config.split or default_split(config.name, config.language)
    if config.path or config.root or config.language != "en" or config.version not in (None, "2"):
        return None
    if config.name in BENCHMARKS:
        return BENCHMARKS[config.name].size if split == default_split(config.name) else None
    return published.PAPER_SIZES.get(config.name) if split == "paper" else None


def tuning_split(config: DatasetConfig | Mapping[str, Any]) -> str:
    """The split that prompts are compiled on. One that scores are reported on is refused."""
    dataset = parse(DatasetConfig, config, "dataset")
    name, split = dataset.name, dataset.split
    usual = BENCHMARKS[name].tuning_split if name in BENCHMARKS else "validation"
    if usual is None:
        raise UserError(f"{BENCHMARKS[name].title} has only test questions. Compile on another dataset.")
    if split in ("paper", "test") or (split and split == default_split(name)):
        raise UserError(
            f"dataset.split={split} holds test questions, and prompts tuned on them would flatter every later score. "
            f"Use dataset.split={usual if name in BENCHMARKS else 'validation or train'}."
        )
    return split or usual


def read_split(config: DatasetConfig, group: str = "dataset.") -> Reading:
    """All the questions of a split or a file, before any choice or control."""
    name, path = config.name, Path(config.path).expanduser() if config.path else None
    if config.split is not None and config.split not in published.SPLITS:
        raise UserError(f"{group}split={config.split} is unknown. Choose one of: {', '.join(published.SPLITS)}.")
    if config.language not in (("en", "zh") if name == "slake" else ("en",)):
        raise UserError(f"dataset.language={config.language} is unknown. Choose en, or zh with dataset=slake.")
    if name == "demo":
        if path:
            raise UserError("The demo takes no dataset.path. Add dataset=file, or the benchmark's name.")
        return Reading(read_demo())
    if name == "file":
        if not path:
            raise UserError("dataset=file needs your question file: dataset.path=questions.csv")
        own = config.columns, config.images, config.sheet, config.encoding
        return read_question_file(path, *own, skip_missing=config.skip_missing, group=group)
    split = str(config.split or default_split(name, config.language))
    if not path and config.root:
        path = _in_root(Path(config.root).expanduser(), name)
    if name in BENCHMARKS:
        path = path or download(str(config.hub), BENCHMARKS[name].files(own_split(name, split), config.version))
        reading = read_benchmark(name, path, split, config.version)
    else:
        reading = _read_published(config, path, split)
    if config.skip_missing:
        there = _with_images(reading.questions, reading)
        reading.questions, reading.without_image = there, len(reading.questions) - len(there)
    return reading


def _read_published(config: DatasetConfig, path: Path | None, split: str) -> Reading:
    name, language = config.name, config.language
    if path:
        reading = Reading(published.read_download(name, path, split, language))
    else:
        reading = Reading(read_hub(name, str(config.hub), split, language))
    size = len(reading.questions)
    if split == "paper" and language != "en":
        reading.notes.append("The paper's list is English. These are the open test questions in Chinese.")
    elif split == "paper" and (size != published.PAPER_SIZES[name] or (name != "slake" and not path)):
        reading.notes.append(
            f"This copy cannot give the paper's exact list: it gives {size} questions, and the paper has "
            f"{published.PAPER_SIZES[name]}. For that list, fetch {published.DOWNLOADS[name]} and set dataset.path."
        )
    return reading


def _in_root(root: Path, name: str) -> Path:
    """The folder may be called as the setting or as the benchmark: mmmu_health or MMMU."""
    names = {plain(name), plain(BENCHMARKS[name].title if name in BENCHMARKS else name)}
    alike = (own for own in sorted(root.glob("*/")) if plain(own.name) in names)
    return root / name if (root / name).exists() else next(alike, root / name)


def _with_images(questions: Sequence[Question], reading: Reading) -> list[Question]:
    """Those whose images are all there, once they are unpacked."""
    if reading.unpack:
        reading.unpack({path for question in questions for path in question.paths})
    exists = cache(os.path.exists)
    return [question for question in questions if all(map(exists, question.paths))]
