"""Several scored runs, lined up question by question. Runs that cannot be compared are refused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from backends.errors import UserError
from eval.analysis.stats import Mean, clustered_mean
from eval.records import Record, flattened
from eval.runs.store import RunFolder

METRICS = ("accuracy", "paper_recall", "recall", "f1", "exact", "closed_accuracy")
_LABELS = ("method", "prompts", "model", "llm", "swapped")


@dataclass(eq=False)
class Run:
    """A scored run. `rows` are its questions, with their scores but without their steps."""

    given: str
    """The folder as the user named it."""
    folder: RunFolder
    rows: list[Record]
    label: str = ""

    @classmethod
    def open(cls, path: str) -> "Run":
        folder = RunFolder(path)
        if missing := len(folder.manifest["question_ids"]) - folder.metrics["n"]:
            raise UserError(f"{path} has {missing} questions left to answer. Repeat the command that started it.")
        scores = folder.scores_by_id()
        rows = []
        for result in folder.results():
            specialists = sorted({step["specialist"] for step in result["steps"] if step["specialist"]})
            row: Record = {**result, **scores[result["id"]], "specialists": specialists}
            del row["steps"]
            rows.append(row)
        return cls(path, folder, rows)


@dataclass(eq=False)
class Group:
    """The runs on one set of questions, with their rows in one order."""

    name: str
    runs: list[Run]

    @cached_property
    def clusters(self) -> list[str]:
        """The image of each question, from the first run that names one. Without any, a question stands alone."""
        by_question = zip(*(run.rows for run in self.runs), strict=True)
        return [
            next((row["image"] for row in rows if row["image"]), f"\0{index}") for index, rows in enumerate(by_question)
        ]

    def mean(self, run: Run, metric: str, minus: Run | None = None) -> Mean | None:
        """Of a run's scores or, with `minus`, of the paired differences where both runs have a score."""
        values = [row.get(metric) for row in run.rows]
        others = [row.get(metric) for row in minus.rows] if minus else [0.0] * len(values)
        known = [
            (a - b, cluster)
            for a, b, cluster in zip(values, others, self.clusters, strict=True)
            if a is not None and b is not None
        ]
        return clustered_mean([value for value, _ in known], [cluster for _, cluster in known]) if known else None


def open_study(paths: Sequence[str], *, paired: bool = True) -> list[Group]:
    """A group for each dataset. With `paired`, every run must have another on the same questions."""
    # A baseline that is named first may come again in a wildcard.
    distinct = {Path(path).resolve(): None for path in paths}
    names = [next(path for path in paths if Path(path).resolve() == folder) for folder in distinct]
    runs = [Run.open(path) for path in (names if len(names) > 1 else paths)]
    _check_judges(runs)
    groups: list[Group] = []
    for run in runs:
        dataset = _dataset_name(run)
        for group in groups:
            if (rows := _aligned(group.runs[0], run)) is not None:
                run.rows = rows
                group.runs.append(run)
                group.name = group.name or dataset
                break
        else:
            groups.append(Group(dataset, [run]))
    for later, group in enumerate(groups[1:], 1):
        rival = next(
            (other for other in groups[:later] if other.name == group.name or not (other.name and group.name)), None
        )
        if paired and (rival or len(group.runs) < 2 or len(groups[0].runs) < 2):
            raise UserError(_mismatch((rival or groups[0]).runs[0], group.runs[0]))
    for number, group in enumerate(groups, 1):
        group.name = group.name or "predictions"
        if any(other.name == group.name for other in groups[: number - 1]):
            group.name += f" ({number})"
    _label(groups)
    return groups


def _dataset_name(run: Run) -> str:
    labels = run.folder.manifest["labels"]
    return " ".join(filter(None, (labels["dataset"], labels["split"] != "paper" and labels["split"])))


def _check_judges(runs: Sequence[Run]) -> None:
    first = flattened(runs[0].folder.manifest["judge"] or {"name": "none"})
    for run in runs[1:]:
        judge = flattened(run.folder.manifest["judge"] or {"name": "none"})
        if key := next((key for key in ("name", *first, *judge) if first.get(key) != judge.get(key)), None):
            raise UserError(
                f"{runs[0].given} and {run.given} had different judges ({key}: {first.get(key)} against "
                f"{judge.get(key)}), so their "
                "accuracies cannot be compared. Score both with one: python -m eval.score RUN judge=..."
            )


def _content(row: Record) -> tuple[str, str]:
    return " ".join(row["question"].casefold().split()), " ".join((row["reference"] or "").casefold().split())


def _same_image(one: str, other: str) -> bool:
    """Other people's files name images by their own paths, or not at all."""
    one, other = sorted((f"/{one}".casefold(), f"/{other}".casefold()), key=len)
    return one == "/" or other.endswith(one) or other.rpartition(".")[0].endswith(one)


def _aligned(first: Run, run: Run) -> list[Record] | None:
    """`run`'s rows in `first`'s order, or None if its questions are others. Ids only settle ties."""
    if len(first.rows) != len(run.rows):
        return None
    candidates: dict[tuple[str, str], list[Record]] = {}
    for row in run.rows:
        candidates.setdefault(_content(row), []).append(row)
    aligned = []
    for wanted in first.rows:
        alike = candidates.get(_content(wanted), [])
        fitting = [row for row in alike if _same_image(row["image"], wanted["image"])]
        if not fitting:
            return None
        aligned.append(next((row for row in fitting if row["id"] == wanted["id"]), fitting[0]))
        alike.remove(aligned[-1])
    return aligned


def _mismatch(one: Run, other: Run) -> str:
    shared = sum((Counter(map(_content, one.rows)) & Counter(map(_content, other.rows))).values())
    reason = f"they have {len(one.rows)} and {len(other.rows)}, and share {shared}"
    if shared == len(one.rows) == len(other.rows):
        reason = "the texts agree, but the images' names do not"
    return (
        f"{one.given} and {other.given} are on different questions: {reason}. Run both with the same dataset, "
        "limit and seed."
    )


def _label(groups: Sequence[Group]) -> None:
    """Name each run by its method and whatever else sets it apart. Equal runs on other datasets get equal names."""
    runs = [run for group in groups for run in group.runs]
    labels = [run.folder.manifest["labels"] for run in runs]
    varying = [key for key in _LABELS[1:-1] if len({own[key] for own in labels} - {None}) > 1]
    for run, own in zip(runs, labels, strict=True):
        details = [own[key] for key in varying if own[key]] + ["swapped images"] * own["swapped"]
        run.label = own["method"] + (f" ({', '.join(details)})" if details else "")
    for group in groups:
        for suffix in (lambda run: Path(run.given).resolve().name, lambda run: group.runs.index(run) + 1):  # noqa: B023
            counts = Counter(run.label for run in group.runs)
            for run in group.runs:
                run.label += f" [{suffix(run)}]" if counts[run.label] > 1 else ""
