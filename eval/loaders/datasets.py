"""From the `dataset`, `limit` and `seed` settings to the questions of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.validation import parse
from eval.loaders import published
from eval.loaders.demo import read_demo
from eval.loaders.hub import read_hub
from eval.loaders.question_file import read_questions
from eval.loaders.settings import DatasetConfig
from eval.questions import essences
from eval.records import Question, fingerprint


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    """The sample that `limit` and `seed` choose, in the dataset's order."""
    fingerprint: str
    """Of the whole split, so that raising `limit` does not change it."""
    notes: list[str]


def load_dataset(config: Mapping[str, Any], limit: int | None = None, seed: int = 0) -> Dataset:
    dataset = parse(DatasetConfig, dict(config), "dataset")
    questions, notes = _read(dataset)
    kind = dataset.answer_type
    if kind not in ("all", "open", "closed"):
        raise UserError(f"dataset.answer_type={kind} is unknown. Choose all, open or closed.")
    questions = [question for question in questions if kind == "all" or question.closed == (kind == "closed")]
    if not questions:
        raise UserError(
            "The dataset has no questions under these settings. Check dataset.split and dataset.answer_type."
        )
    digest = fingerprint(essences(questions))
    if dataset.swap_images:
        questions = swap_images(questions, seed)
    return Dataset(sample(questions, limit, seed), digest, notes)


def sample(questions: Sequence[Question], limit: int | None, seed: int) -> list[Question]:
    """A larger limit with the same seed contains the smaller."""
    chosen = {question.id for question in sorted(questions, key=lambda q: fingerprint([seed, q.id]))[:limit]}
    return [question for question in questions if question.id in chosen]


def swap_images(questions: Sequence[Question], seed: int) -> list[Question]:
    """Show each question the next image in a seeded ring of all images, so that none gets its own."""
    names = {question.path: question.image for question in questions}
    if len(names) < 2:
        raise UserError("dataset.swap_images needs questions on at least two images.")
    ring = sorted(names, key=lambda path: fingerprint([seed, "swap", names[path]]))
    following = dict(zip(ring, [*ring[1:], ring[0]], strict=True))
    return [replace(q, path=following[q.path], shown=names[following[q.path]]) for q in questions]


def _read(config: DatasetConfig) -> tuple[list[Question], list[str]]:
    name, split = config.name, config.split
    path: str | Path | None = config.path
    if split is not None and split not in published.SPLITS:
        raise UserError(f"dataset.split={split} is unknown. Choose one of: {', '.join(published.SPLITS)}.")
    if name == "demo":
        if path:
            raise UserError("The demo takes no dataset.path. Add dataset=file, or the benchmark's name.")
        return read_demo(), []
    if name == "file":
        if not path:
            raise UserError("dataset=file needs your question file: dataset.path=questions.csv")
        return read_questions(Path(str(path)).expanduser(), config.columns, config.images, config.sheet), []
    split = split or "paper"
    if not path and config.root:
        root = Path(str(config.root)).expanduser()
        path = next((root / own for own in (name, name.replace("_", "-")) if (root / own).exists()), root / name)
    if path:
        questions = published.read_download(name, Path(str(path)).expanduser(), split)
    else:
        questions = read_hub(name, str(config.hub), split)
    notes = []
    if split == "paper" and (len(questions) != published.PAPER_SIZES[name] or (name != "slake" and not path)):
        notes.append(
            f"This copy cannot give the paper's exact list: it gives {len(questions)} questions, and the paper has "
            f"{published.PAPER_SIZES[name]}. For that list, fetch {published.DOWNLOADS[name]} and set dataset.path."
        )
    return questions, notes
