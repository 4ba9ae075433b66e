"""What a benchmark's file states, and the reading that all of them share."""

import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.grading.metrics import is_yes_or_no
from eval.loaders.benchmarks.download import Download, NotThere, fetch
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables.cells import text_of
from eval.loaders.tables.parquet import parquet_rows
from eval.questions import Question

Reader = Callable[[Download, str, DatasetConfig], Iterable[Question]]
"""The questions of a split, which is given by the benchmark's own name for it."""


@dataclass(frozen=True)
class Benchmark:
    title: str
    address: str
    """Of the official download."""
    splits: Mapping[str, str]
    """The benchmark's own name for each of ours. The first is the one that scores are reported on."""
    size: int
    """Of that first split."""
    tuning_split: str | None
    telling_files: tuple[str, ...]
    """Any of them shows that a folder is its download."""
    hub_files: Callable[[str, DatasetConfig], list[str]]
    read: Reader
    read_hub: Reader | None = None
    """Where the hub's copy is someone else's, in another layout."""
    lacks: Mapping[str, str] = field(default_factory=dict)
    """Advice on a split that it does not have."""

    def load(self, config: DatasetConfig, split: str, group: str) -> tuple[list[Question], Download]:
        if split not in self.splits:
            advice = self.lacks.get(split, f"Choose {group}split={' or '.join(self.splits)}.")
            raise UserError(f"{self.title} has no split {split}. {advice}")
        own = self.splits[split]
        path = Path(config.path).expanduser() if config.path else self._in_root(config)
        download = Download(path or fetch(str(config.hub), self.hub_files(own, config), self.address))
        try:
            questions = list((self.read if path else self.read_hub or self.read)(download, own, config))
        except NotThere as error:
            problem = f"holds no {error}" if download.root.exists() else "does not exist"
            raise UserError(
                f"{group}path={download.root} {problem}. Point it to the official download ({self.address})."
            ) from error
        except (KeyError, TypeError, ValueError, AttributeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(
                f"{download.root} is not laid out like the official {self.title} download ({error!r}). Fetch it from "
                f"{self.address}."
            ) from error
        if unsound := [question.id for question in questions if not _is_sound(question)]:
            questions = list(filter(_is_sound, questions))
            download.notes.append(
                f"{len(unsound)} of the benchmark's questions were left out, such as {', '.join(unsound[:3])}: each "
                "lacks its text, an image, or an answer that is one of its options."
            )
        if split == "paper" and config.language != "en":
            download.notes.append("The paper's list is English. These are the open test questions in Chinese.")
        elif split == "paper" and (len(questions) != self.size or (self.read_hub and not path)):
            download.notes.append(
                f"This copy cannot give the paper's exact list: it gives {len(questions)} questions, and the paper has "
                f"{self.size}. For that list, fetch {self.address} and set dataset.path."
            )
        return questions, download

    def _in_root(self, config: DatasetConfig) -> Path | None:
        """The folder may be called as the setting or as the benchmark: mmmu_health or MMMU."""
        if not config.root:
            return None
        root, names = Path(config.root).expanduser(), {config.name, self.title.lower().replace("-", "_")}
        alike = (own for own in sorted(root.glob("*/")) if own.name.lower().replace("-", "_") in names)
        return root / config.name if (root / config.name).exists() else next(alike, root / config.name)


def _is_sound(question: Question) -> bool:
    """A reader gives an empty reference where the answer names no option, and None where it is withheld."""
    has_answer = not question.options or (len(question.options) > 1 and question.reference != "")
    return bool(question.question) and all(question.images) and has_answer


def question(id_: Any, images: list[str], folder: Path, text: str, reference: Any, **more: Any) -> Question:
    """A benchmark is someone else's file, and must not name the user's own images."""
    for image in filter(None, images):
        parts = image.replace("\\", "/").split("/")
        if not parts[0] or ".." in parts or ":" in parts[0]:
            raise ValueError(f"the image path {image} leaves its folder")
    first, *others = images or [""]
    return Question(
        str(id_),
        first,
        os.path.join(folder, first),
        text.strip(),
        None if reference is None else str(reference).strip(),
        **{"closed": bool(more.get("options")), **more},
        more_images=tuple(others),
        more_paths=tuple(os.path.join(folder, image) for image in others),
    )


def extra_of(row: Mapping[str, Any], **keys: str) -> dict[str, str]:
    return {name: text for name, key in keys.items() if (text := text_of(row.get(key)))}


def parquet_questions(download: Download, part: str) -> Iterable[Question]:
    """Of a copy with the columns image, question and answer."""
    rows = (row for file in download.files(f"data/{part}-*.parquet") for row in parquet_rows(file))
    for number, row in enumerate(rows):
        image, closed = Path(row["image"]), is_yes_or_no(row["answer"])
        yield question(f"{part}-{number}", [image.name], image.parent, row["question"], row["answer"], closed=closed)
