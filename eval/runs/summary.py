"""What a run prints."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eval.command import NOTICE, printable
from eval.grading.answer import SHORTFALLS
from eval.grading.metrics import Metric, leading, metrics_of, suited
from eval.loaders.datasets import published_size
from eval.questions import Question
from eval.runs import estimate
from eval.runs.plan import Plan
from eval.runs.power import detectable
from eval.runs.prompt_sources import marks_of
from eval.runs.store import RunFolder
from eval.runs.usage import COUNTED_OUTCOMES

logger = logging.getLogger(__name__)

_MOST_ANSWERS_SHOWN = 10
_BY_KIND = {
    "open_recall": ("open questions: recall", "n_open"),
    "open_accuracy": ("open questions: accuracy", "n_open"),
    "overall": ("overall (open recall, closed accuracy)", "n_scored"),
    "answer_words": ("words per answer", "n"),
}


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def dollars(value: float | None) -> str:
    """In cents, unless a small sum needs more digits."""
    if value is None:
        return "unknown"
    return f"${value:,.4f}" if 0 < value < 1 and abs(value - round(value, 2)) > 1e-9 else f"${value:,.2f}"


def print_run(folder: RunFolder) -> None:
    measured, scores = folder.metrics, folder.scores_by_id()
    questions = [Question.of(result) for result in folder.results()]
    if len(questions) <= _MOST_ANSWERS_SHOWN:
        answers = [
            (
                own.question[:120],
                own.reference or "-",
                score["scored_answer"][:160],
                score["grade"] or "-",
                score["outcome"],
            )
            for own, score in ((own, dict[str, Any](scores[own.id])) for own in questions)
        ]
        print_table(("Question", "Reference", "Answer", "Grade", "Outcome"), answers)

    def size(name: str) -> int:
        rows: Iterable[Mapping[str, Any]] = scores.values()
        return sum(row.get(name) is not None or (name in row and row["outcome"] == "unjudged") for row in rows)

    first = {own.name: own for own in _leading(folder, questions)}
    metrics = suited(first | metrics_of(folder.manifest), questions)
    floors = [metric.floor for metric in metrics]
    rows: list[tuple[str, str, int | None]] = [
        (f"  {own.label}" if own in floors else own.name, _figure(measured, own.name), size(own.name))
        for own in metrics
    ]
    rows += [(label, _figure(measured, name), measured.get(count)) for name, (label, count) in _BY_KIND.items()]
    counts = [("questions", measured["n"])]
    counts += [(name, measured[f"n_{name}"]) for name in SHORTFALLS if measured[f"n_{name}"] or name == "failed"]
    if "n_cases_left_out" in measured:
        counts.append(("solved cases left out (same image, near copy or cluster)", measured["n_cases_left_out"]))
    if measured.get("overlap_left_out"):
        counts.append(("questions left out, since the prompts were tuned on them", measured["overlap_left_out"]))
    if folder.manifest["judge"]:
        counts.append(("cost of judging", dollars(measured["judge_cost"])))
    if measured["calls"] is not None:
        cost, paid = dollars(measured["cost"]), dollars(measured["paid"])
        counts += [("calls", measured["calls"]), ("cost of answering", cost), *[("paid for it", paid)] * (paid != cost)]
    counts += [
        (f"calls marked {name}", measured[f"n_{name}"])
        for name in ("cached", "truncated", "shortened", "sampled", *COUNTED_OUTCOMES)
        if measured.get(f"n_{name}")
    ]
    print_table((folder.name, "", "n"), [*(row for row in rows if row[1] != "-"), *((*own, "") for own in counts)])
    if any(measured[f"n_{name}"] for name in SHORTFALLS):
        print("Failed, refused, abstained and unparsed answers count as wrong. A provider's refusal has also failed.")
    if by := next(filter(None, (own.clustered_by for own in questions)), None):
        groups = len({own.cluster or own.image for own in questions})
        print(printable(f"Intervals and tuning splits are grouped by {by}: {groups} groups."))
    returned = {(step["role"], step.get("model")) for result in folder.results() for step in result["steps"]}
    for role, model in sorted(pair for pair in returned if pair[1]):
        print(printable(f"The {'model' if role == 'mllm' else 'llm'} answered as {model}."))
    if marks := marks_of(folder.manifest):
        print(f"This run is {'; '.join(marks)}.")


def _leading(folder: RunFolder, questions: Sequence[Question]) -> list[Metric]:
    own = (metric for metric in metrics_of(folder.manifest).values() if metric.source)
    return [*leading(questions, bool(folder.manifest["judge"])), *own]


def _figure(measured: Mapping[str, Any], name: str) -> str:
    if measured.get(name) is None and f"{name}_min" in measured:
        return f"{number(measured[f'{name}_min'])} to {number(measured[f'{name}_max'])}"
    value = measured.get(name)
    return f"{value:.3f}" if value and abs(value) < 1 else number(value)


def log_shortfalls(folder: RunFolder, judged: bool) -> None:
    metrics, path = folder.metrics, shlex.quote(str(folder.path))
    if metrics["n_failed"]:
        errors = Counter(result["error"] for result in folder.results() if result["error"])
        listed = "".join(f"\n  {count} x {error}" for error, count in errors.most_common(5))
        logger.error(
            "%d questions failed, and score as empty answers. The same command tries them again.%s",
            metrics["n_failed"],
            listed,
        )
    if judged and metrics["n_unjudged"]:
        logger.error(
            "%d answers are unjudged. `verdict` in scores.jsonl says why. To try again: mccot score %s",
            metrics["n_unjudged"],
            path,
        )
    if missing := len(folder.manifest["question_ids"]) - metrics["n"]:
        logger.error("%d questions are not answered yet. Repeat the command that started this run.", missing)


def print_next_steps(folder: RunFolder, judged: bool) -> None:
    log_shortfalls(folder, judged)
    metrics, path = folder.metrics, shlex.quote(str(folder.path))
    if not metrics["n_scored"]:
        print("The questions have no references, so they are answered and not scored.")
    print(f"Run folder:  {folder.path}\nRead it:     mccot report {path}")
    if metrics.keys() & {"sensitivity", "specificity"} or any(own.get("finding") for own in folder.results()):
        print(f"By finding:  mccot diagnostic {path}")
    print(f"Export it:   mccot export {path} out=answers.xlsx\n{NOTICE}")


def print_sweep(folders: Sequence[RunFolder]) -> None:
    asked = [[Question.of(result) for result in folder.results()] for folder in folders]
    chief = (metric for folder, own in zip(folders, asked, strict=True) for metric in _leading(folder, own))
    metrics = {own.name: own for metric in chief for own in (metric, metric.floor) if own}.values()
    rows = []
    for folder, questions in zip(folders, asked, strict=True):
        measured, sizes = folder.metrics, {own.name: sum(map(own.covers, questions)) for own in metrics}
        figures = (_figure(measured, name) + f" (n={n})" * (0 < n < len(questions)) for name, n in sizes.items())
        rows.append((folder.name, measured["n"], *figures, measured["n_failed"]))
    print_table(("Run", "n", *(own.name for own in metrics), "failed"), rows)
    print("Compare them: mccot compare", shlex.join(str(folder.path) for folder in folders))


def print_dry_run(plans: Sequence[Plan]) -> None:
    def span(low: str, high: str) -> str:
        return low if low == high else f"{low} to {high}"

    def cells(work: estimate.Estimate) -> tuple[str, str]:
        return span(*(f"{calls:,}" for calls in work.calls)), span(*map(dollars, work.cost)) if work.cost else "unknown"

    rows, answering, judging, questions = [], estimate.NOTHING, estimate.NOTHING, 0
    for plan in plans:
        count = estimate.questions_left(plan)
        answers, grades = estimate.answering(plan), estimate.per_grade(plan) * count
        name = " ".join(str(plan.labels[key]) for key in ("dataset", "method", "model", "llm") if plan.labels[key])
        rows.append((name, f"{count:,}", *cells(answers), *cells(grades)))
        answering, judging, questions = answering + answers, judging + grades, questions + count
    rows.append(("Total", f"{questions:,}", *cells(answering), *cells(judging)))
    print_table(("Run", "Questions left", "Calls", "Estimated cost", "Judge calls", "Judge cost"), rows)
    print(
        "Nothing was called. Costs assume 200 tokens a reply and 600 an image, and that no reply comes from the cache."
    )
    for sentence in dict.fromkeys(map(_detectable, plans)):
        print(printable(sentence), end="\n" * bool(sentence))


def _detectable(plan: Plan) -> str:
    size = published_size(plan.config.dataset)
    return detectable(min(size, plan.config.limit or size) if size else plan.dataset.questions)
