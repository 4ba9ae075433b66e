"""From the `dataset`, `limit` and `seed` settings to the questions of a run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from backends.errors import UserError
from eval.loaders.benchmarks import benchmarks
from eval.loaders.benchmarks.download import Archive
from eval.loaders.controls import shuffle_options, swap_images
from eval.loaders.demo import read_demo
from eval.loaders.groups import grouped, with_dicom_patients
from eval.loaders.question_file import read_question_file
from eval.loaders.question_file.label_sheet import read_label_sheet
from eval.loaders.settings import DatasetConfig
from eval.questions import Question, essences
from eval.records import fingerprint


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    """The sample that `limit` and `seed` choose, in the dataset's order."""
    fingerprint: str = ""
    """Of the whole split, so that raising `limit` does not change it. The controls do not change it either."""
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    """The number of rows that were left out on request, by cause, such as `no_image`."""
    own_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """With `swap_images`: by id, the images that each question was asked about."""
    unusable: list[tuple[int, str]] = field(default_factory=list)
    """With `skip_unusable`: the number of each row that was left out, and why."""


def load_dataset(dataset: DatasetConfig, limit: int | None = None, seed: int = 0) -> Dataset:
    whole, archive = read_split(dataset)
    notes, kind = whole.notes, dataset.answer_type
    if absent := whole.left_out.get("no_image"):
        notes.append(f"{absent:,} of {absent + len(whole.questions):,} questions were left out: an image is missing.")
    questions = [question for question in whole.questions if kind == "all" or question.closed == (kind == "closed")]
    if not questions:
        advice = "Check dataset.split and dataset.answer_type."
        raise UserError(" ".join(["The dataset has no questions under these settings.", advice, *notes]))
    digest = fingerprint(essences(questions))
    if dataset.shuffle_options and not any(question.options for question in questions):
        raise UserError("dataset.shuffle_options needs multiple-choice questions, and these have no options.")
    # A question may take its patient from another on its image. Grouping all of a large sheet would take a minute.
    images = {question.image for question in sample(questions, limit, seed)}
    chosen = sample(grouped([own for own in questions if own.image in images], dataset.cluster), limit, seed)
    if not dataset.is_public:
        chosen = with_dicom_patients(chosen, dataset.cluster)
    own_paths = {question.id: question.paths for question in chosen if dataset.swap_images}
    if dataset.swap_images:
        chosen = swap_images(chosen, seed, among=questions)
    if dataset.shuffle_options:
        chosen, fixed = shuffle_options(chosen, seed)
        if fixed:
            notes.append(f"{fixed:,} question(s) keep the order of their options, whose meaning depends on it.")
    if dataset.is_public and (missing := len(chosen) - len(_with_images(chosen, archive))):
        notes.append(
            f"{missing:,} of these {len(chosen):,} questions will fail, since an image is missing. Complete the "
            "download, or leave such questions out with dataset.skip_missing=true."
        )
    return Dataset(chosen, digest, notes, whole.left_out, own_paths, whole.unusable)


def sample(questions: Sequence[Question], limit: int | None, seed: int) -> list[Question]:
    """A larger limit with the same seed contains the smaller."""
    if limit is None:
        return list(questions)
    chosen = {question.id for question in sorted(questions, key=lambda q: fingerprint([seed, q.id]))[:limit]}
    return [question for question in questions if question.id in chosen]


def default_split(name: str, language: str = "en") -> str | None:
    """The split that is answered unless `dataset.split` names another. A file and the demo have none."""
    if name not in benchmarks():
        return None
    return next(iter(benchmarks()[name].splits)) if language == "en" else "test"


def published_size(config: DatasetConfig) -> int | None:
    """For an estimate that fetches nothing: how many questions the hub's copy should give, where that is known."""
    usual = config.split in (None, default_split(config.name)) and config.version in (None, "2")
    fetched = config.name in benchmarks() and not (config.path or config.root)
    return benchmarks()[config.name].size if fetched and usual and config.language == "en" else None


def tuning_split(dataset: DatasetConfig) -> str:
    """The split that prompts are compiled on. One that scores are reported on is refused."""
    benchmark = benchmarks().get(dataset.name)
    if benchmark and not benchmark.tuning_split:
        raise UserError(f"{benchmark.title} has only test questions. Compile on another dataset.")
    usual = str(benchmark.tuning_split) if benchmark else "validation"
    if dataset.split and dataset.split in ("paper", "test", default_split(dataset.name)):
        raise UserError(
            f"dataset.split={dataset.split} holds test questions, and prompts tuned on them would flatter every later "
            f"score. Use dataset.split={usual}."
        )
    return dataset.split or usual


def read_split(config: DatasetConfig, group: str = "dataset.") -> tuple[Dataset, Archive | None]:
    """All the questions of a split or a file, before any choice or control, and the archive of their images."""
    if config.language != "en" and config.name != "slake":
        raise UserError(f"dataset.language={config.language} is unknown. Choose en, or zh with dataset=slake.")
    if config.name == "demo":
        if config.path:
            raise UserError("The demo takes no dataset.path. Add dataset=file, or the benchmark's name.")
        return Dataset(read_demo()), None
    if not config.is_public:
        questions, table = read_label_sheet(config) if config.name == "labels" else read_question_file(config, group)
        return Dataset(questions, "", table.notes, dict(table.left_out), unusable=sorted(set(table.problems))), None
    if config.name not in benchmarks():
        raise UserError(f"dataset.name={config.name} is unknown. Choose a dataset with dataset=.")
    split = str(config.split or default_split(config.name, config.language))
    questions, download = benchmarks()[config.name].load(config, split, group)
    there = _with_images(questions, download.archive) if config.skip_missing else questions
    left_out = {"no_image": len(questions) - len(there)} if len(there) < len(questions) else {}
    return Dataset(there, "", download.notes, left_out), download.archive


def _with_images(questions: Sequence[Question], archive: Archive | None) -> list[Question]:
    """Those whose images are all there, once they are unpacked."""
    if archive:
        archive.unpack({path for question in questions for path in question.paths})
    exists = cache(os.path.exists)
    return [question for question in questions if all(map(exists, question.paths))]
