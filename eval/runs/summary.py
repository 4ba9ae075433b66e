"""What a run prints."""

import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eval.command import NOTICE, printable
from eval.records import Question
from eval.runs import estimate
from eval.runs.plan import Plan
from eval.runs.scoring import COUNTED_OUTCOMES
from eval.runs.store import RunFolder

logger = logging.getLogger(__name__)

_MOST_ANSWERS_SHOWN = 10
_SCORES = {
    "accuracy": "accuracy (judge)",
    "f1": "f1",
    "exact": "exact",
    "recall": "recall",
    "answer_words": "  words per answer",
    "paper_recall": "paper_recall",
    "paper_recall_floor": "  its floor (an empty answer)",
    "open_recall": "open questions: recall",
    "open_accuracy": "open questions: accuracy (judge)",
    "closed_accuracy": "closed questions: accuracy",
    "overall": "overall (open recall, closed accuracy)",
}


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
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
    return "unknown" if value is None else f"${value:,.4f}" if 0 < value < 1 else f"${value:,.2f}"


def print_run(folder: RunFolder) -> None:
    metrics = folder.metrics
    if metrics["n"] <= _MOST_ANSWERS_SHOWN:
        scores = folder.scores_by_id()
        answers = [
            (
                Question.of(result).question[:120],
                Question.of(result).reference or "-",
                "(failed)" if result["error"] else result["answer"][:160],
                scores[result["id"]]["grade"] or "-",
            )
            for result in folder.results()
        ]
        print_table(("Question", "Reference", "Answer", "Grade"), answers)
    rows = [(label, number(metrics[name])) for name, label in _SCORES.items() if metrics.get(name) is not None]
    rows += [("questions", metrics["n"]), ("failed", metrics["n_failed"])]
    if folder.manifest["judge"]:
        rows += [("unjudged", metrics["n_unjudged"]), ("cost of judging", dollars(metrics["judge_cost"]))]
    if metrics["calls"] is not None:
        rows += [("calls", metrics["calls"]), ("cost of answering", dollars(metrics["cost"]))]
    rows += [
        (f"calls marked {name}", metrics[f"n_{name}"])
        for name in ("cached", "truncated", "shortened", *COUNTED_OUTCOMES)
        if metrics[f"n_{name}"]
    ]
    print_table((folder.name, ""), rows)


def print_next_steps(folder: RunFolder, judged: bool) -> None:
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
            "%d answers are unjudged. `verdict` in scores.jsonl says why. To try again: python -m eval.score %s",
            metrics["n_unjudged"],
            path,
        )
    if missing := len(folder.manifest["question_ids"]) - metrics["n"]:
        logger.error("%d questions are not answered yet. Repeat the command that started this run.", missing)
    if not metrics["n_scored"]:
        print("The questions have no references, so they are answered and not scored.")
    print(f"Run folder:  {folder.path}\nRead it:     python -m eval.report {path}")
    print(f"Export it:   python -m eval.export {path} out=answers.xlsx\n{NOTICE}")


def print_sweep(folders: Sequence[RunFolder]) -> None:
    names = ("accuracy", "f1", "paper_recall", "paper_recall_floor")
    print_table(
        ("Run", *names, "failed"),
        [
            (folder.name, *(number(folder.metrics[name]) for name in names), folder.metrics["n_failed"])
            for folder in folders
        ],
    )
    print("Compare them: python -m eval.compare", shlex.join(str(folder.path) for folder in folders))


def print_dry_run(plans: Sequence[Plan]) -> None:
    def span(low: str, high: str) -> str:
        return low if low == high else f"{low} to {high}"

    def cells(work: estimate.Estimate) -> tuple[str, str]:
        return span(*(f"{calls:,}" for calls in work.calls)), span(*map(dollars, work.cost)) if work.cost else "unknown"

    rows, answering, judging, questions = [], estimate.NOTHING, estimate.NOTHING, 0
    for plan in plans:
        count = estimate.questions_left(plan)
        answers, grades = estimate.per_question(plan) * count, estimate.per_grade(plan) * count
        name = " ".join(str(plan.labels[key]) for key in ("dataset", "method", "model", "llm") if plan.labels[key])
        rows.append((name, f"{count:,}", *cells(answers), *cells(grades)))
        answering, judging, questions = answering + answers, judging + grades, questions + count
    rows.append(("Total", f"{questions:,}", *cells(answering), *cells(judging)))
    print_table(("Run", "Questions left", "Calls", "Estimated cost", "Judge calls", "Judge cost"), rows)
    print(
        "Nothing was called. Costs assume 200 tokens a reply and 600 an image, and that no reply comes from the cache."
    )
