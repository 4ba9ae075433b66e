"""An archive of solved cases: a question file with answers, or a split of a benchmark."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.validation import parse
from eval.loaders import published
from eval.loaders.archives import find_below
from eval.loaders.columns import Columns
from eval.loaders.datasets import Dataset, default_split, read_split
from eval.loaders.groups import with_clusters
from eval.loaders.multiple_choice import BENCHMARKS
from eval.loaders.settings import DatasetConfig
from eval.questions import essences
from eval.records import fingerprint

_TELLING_FILES = {
    "slake": ("imgs/xmlab*", "validate.json"),
    "vqa_rad": ("VQA_RAD Dataset Public.json",),
    "path_vqa": ("qas/*_vqa.pkl",),
    "pmc_vqa": ("train_2.csv", "test_2.csv", "test_clean.csv"),
    "omnimedvqa": ("QA_information", "OmniMedVQA.zip"),
    "medxpertqa": ("MM/*.jsonl",),
    "mmmu_health": ("Clinical_Medicine/*.parquet",),
}
_CAUSES = {"no_image": "an image is missing", "no_answer": "they have no answer"}


def load_cases(
    dataset: DatasetConfig | Mapping[str, Any],
    path: str | Path | None = None,
    split: str | None = None,
    *,
    images: str | None = None,
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Every case that has an answer and its images. The others are counted.

    `path` is a question file, or a benchmark's download. Without it, `split` is one of the run's `dataset`.
    The run's `cluster` applies to the cases too, and its sample, answer type and controls do not.
    """
    run = parse(DatasetConfig, dataset, "dataset")
    source = Path(path).expanduser() if path else None
    if source and not source.exists():
        raise UserError(f"cases.path={source} does not exist. Name a question file with answers.")
    if source and source.is_file():
        own = {"images": images, "columns": dict(columns or {}), "sheet": sheet, "encoding": encoding}
        config = parse(DatasetConfig, {"name": "file", "path": str(source), **own}, "cases")
    else:
        config = _benchmark(run, source, split)
    reading = read_split(config.model_copy(update={"skip_missing": True}), "cases.")
    cases = [question for question in reading.questions if question.reference is not None]
    counts = {"no_image": reading.without_image, "no_answer": len(reading.questions) - len(cases)}
    left_out = {cause: count for cause, count in counts.items() if count}
    total = len(cases) + sum(counts.values())
    notes = [f"{n:,} of the {total:,} solved cases were left out: {_CAUSES[cause]}." for cause, n in left_out.items()]
    if not cases:
        raise UserError(" ".join(["There are no solved cases, which need an image and an answer each.", *notes]))
    # Without the column, a case of the question's own patient could not be kept from it.
    cases = with_clusters(cases, run.cluster, "In the solved cases, dataset.cluster")
    return Dataset(cases, fingerprint(essences(cases)), [*reading.notes, *notes], left_out)


def _benchmark(run: DatasetConfig, folder: Path | None, split: str | None) -> DatasetConfig:
    name = _benchmark_in(folder) if folder else run.name
    if default_split(name) is None:
        raise UserError(f"dataset={name} has no splits. Name a question file with answers as cases.path=.")
    usual = BENCHMARKS[name].tuning_split if name in BENCHMARKS else "train" if name == "vqa_rad" else "validation"
    split = split or usual
    known = BENCHMARKS[name].splits if name in BENCHMARKS else published.SPLITS
    if split not in known:
        raise UserError(f"{name} has no split {split or 'to spare'}. Choose cases.split={' or '.join(known)}.")
    config = run if name == run.name else DatasetConfig(name=name)
    return config.model_copy(update={"split": split, **({"path": str(folder)} if folder else {})})


def _benchmark_in(folder: Path) -> str:
    for depth in range(4):
        if names := [name for name, own in _TELLING_FILES.items() if find_below(folder, *own, depths=[depth])]:
            break
    if len(names) != 1:
        holds = f"several benchmarks ({', '.join(names)})" if names else "no benchmark"
        raise UserError(f"cases.path={folder} holds {holds}. Name a question file, or one benchmark's download.")
    return names[0]
