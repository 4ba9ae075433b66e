"""PathVQA. The paper's list is its open test questions of more than six words."""

import pickle
from collections.abc import Iterator
from typing import NoReturn

from eval.grading.metrics import is_yes_or_no
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, parquet_questions, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.settings import DatasetConfig
from eval.questions import Question


class _PlainUnpickler(pickle.Unpickler):
    """Admits lists, dicts, text and numbers. With no class or function to call, a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"refused to load {module}.{name}: a dataset holds plain data only")


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    part = {"paper": "test", "validation": "val"}.get(split, split)
    file = download.files(f"{part}_vqa.pkl")[0]
    folder = file.parent.parent / "images" / part
    with file.open("rb") as stream:
        rows = _PlainUnpickler(stream).load()
    for row in rows:
        image, answer = f"{row['img_id']}.jpg", str(next(iter(row["label"])))
        extra = extra_of(row, question_type="question_type")
        own = question(
            row["question_id"], [image], folder, row["sent"], answer, closed=is_yes_or_no(answer), extra=extra
        )
        if _belongs(own, split):
            yield own


def _read_hub(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    return (own for own in parquet_questions(download, split.replace("paper", "test")) if _belongs(own, split))


def _belongs(own: Question, split: str) -> bool:
    return split != "paper" or (not own.closed and len(own.question.split()) > 6)


BENCHMARK = Benchmark(
    "PathVQA",
    "https://github.com/UCSD-AI4H/PathVQA",
    splits={name: name for name in ("paper", "test", "validation", "train")},
    size=625,
    tuning_split="validation",
    telling_files=("qas/*_vqa.pkl",),
    hub_files=lambda split, _: [f"data/{split.replace('paper', 'test')}-*.parquet"],
    read=_read,
    read_hub=_read_hub,
)
