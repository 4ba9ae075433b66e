"""An archive of solved cases: a question file with answers, or a split of a benchmark."""

from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.validation import parse
from eval.loaders.benchmarks import benchmarks
from eval.loaders.benchmarks.download import find_below
from eval.loaders.datasets import Dataset, read_split
from eval.loaders.groups import grouped, with_dicom_patients
from eval.loaders.settings import DatasetConfig
from eval.questions import essences
from eval.records import fingerprint

_CAUSES = {"no_image": "an image is missing", "no_answer": "they have no answer"}


def load_cases(run: DatasetConfig, path: str | Path | None = None, split: str | None = None, **reading: Any) -> Dataset:
    """Every case that has an answer and its images. The others are counted.

    `path` is a question file, with the `FileConfig` in `reading`, or a benchmark's download. Without it, `split` is one
    of the dataset `run`. Its `cluster` applies to the cases too, and its sample, answer type and controls do not.
    """
    source = Path(path).expanduser() if path else None
    if source and not source.exists():
        raise UserError(f"cases.path={source} does not exist. Name a question file with answers.")
    if source and source.is_file():
        config = parse(DatasetConfig, {"name": "file", "path": source, **reading}, "cases")
    else:
        config = _benchmark(run, source, split)
    whole, _ = read_split(config.model_copy(update={"skip_missing": True}), "cases.")
    cases = [question for question in whole.questions if question.reference is not None]
    counts = {**whole.left_out, "no_answer": len(whole.questions) - len(cases)}
    left_out = {cause: count for cause, count in counts.items() if count}
    total = len(cases) + sum(counts.values())
    notes = [f"{n:,} of the {total:,} solved cases were left out: {_CAUSES[cause]}." for cause, n in left_out.items()]
    if not cases:
        raise UserError(" ".join(["There are no solved cases, which need an image and an answer each.", *notes]))
    # Without the column, a case of the question's own patient could not be kept from it.
    cases = grouped(cases, run.cluster, "In the solved cases, dataset.cluster")
    if not config.is_public:
        cases = with_dicom_patients(cases, run.cluster)
    return Dataset(cases, fingerprint(essences(cases)), [*whole.notes, *notes], left_out)


def _benchmark(run: DatasetConfig, folder: Path | None, split: str | None) -> DatasetConfig:
    name = _benchmark_in(folder) if folder else run.name
    if not (benchmark := benchmarks().get(name)):
        raise UserError(f"dataset={name} has no splits. Name a question file with answers as cases.path=.")
    usual = "train" if benchmark.tuning_split in benchmark.lacks else benchmark.tuning_split
    config = run if name == run.name else DatasetConfig(name=name)
    return config.model_copy(update={"split": split or usual or "to spare", "path": str(folder or "") or config.path})


def _benchmark_in(folder: Path) -> str:
    for depth in range(4):
        names = [name for name, own in benchmarks().items() if find_below(folder, *own.telling_files, depths=[depth])]
        if names:
            break
    if len(names) != 1:
        holds = f"several benchmarks ({', '.join(names)})" if names else "no benchmark"
        raise UserError(f"cases.path={folder} holds {holds}. Name a question file, or one benchmark's download.")
    return names[0]
