"""What a run prints."""

import logging
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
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
    "choice_accuracy": "choice_accuracy",
    "choice_chance": "  its chance level",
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
    return "unknown" if value is None else f"${value:,.4f}" if 0 < value < 1 else f"${value:,.2f}"


def print_run(folder: RunFolder) -> None:
    metrics, scores = folder.metrics, folder.scores_by_id()
    if metrics["n"] <= _MOST_ANSWERS_SHOWN:
        answers = [
            (
                Question.of(result).question[:120],
                Question.of(result).reference or "-",
                "(failed)"
                if result["error"]
                else str(scores[result["id"]].get("scored_answer", result["answer"]))[:160],
                _verdict(scores[result["id"]]),
            )
            for result in folder.results()
        ]
        print_table(("Question", "Reference", "Answer", "Grade"), answers)
    sizes = _sizes(list(scores.values()))
    figures = [
        (label, number(metrics[name]), sizes[name]) for name, label in _SCORES.items() if metrics.get(name) is not None
    ]
    counts = [("questions", metrics["n"]), ("failed", metrics["n_failed"])]
    if metrics.get("n_unparsed") or sizes["choice_accuracy"]:
        counts.append(("unparsed, and counted as wrong", metrics.get("n_unparsed", 0)))
    if "n_cases_left_out" in metrics:
        counts.append(("solved cases left out (same image or cluster)", metrics["n_cases_left_out"]))
    if folder.manifest["judge"]:
        counts += [("unjudged", metrics["n_unjudged"]), ("cost of judging", dollars(metrics["judge_cost"]))]
    if metrics["calls"] is not None:
        counts += [("calls", metrics["calls"]), ("cost of answering", dollars(metrics["cost"]))]
    counts += [
        (f"calls marked {name}", metrics[f"n_{name}"])
        for name in ("cached", "truncated", "shortened", "sampled", *COUNTED_OUTCOMES)
        if metrics.get(f"n_{name}")
    ]
    print_table((folder.name, "", "n"), [*figures, *((*count, "") for count in counts)])
    if folder.manifest["labels"].get("cases"):
        print("This run is not zero-shot: it draws on solved cases.")


def _verdict(score: Mapping[str, Any]) -> str:
    if score.get("choice_accuracy") is None:
        return str(score["grade"] or "-")
    return "unparsed" if score.get("unparsed") else "right" if score["choice_accuracy"] else "wrong"


def _sizes(scores: Sequence[Mapping[str, Any]]) -> Counter[str]:
    """The number of questions behind each figure."""
    sizes: Counter[str] = Counter()
    for score in scores:
        known = [name for name, value in score.items() if value is not None]
        sizes.update(known + ["overall"] * ("f1" in known))
        if "f1" in known and not {"choice_accuracy", "closed_accuracy"} & set(known):
            sizes.update(f"open_{name}" for name in known)
    return sizes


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
            "%d answers are unjudged. `verdict` in scores.jsonl says why. To try again: python -m eval.score %s",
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
    print(f"Run folder:  {folder.path}\nRead it:     python -m eval.report {path}")
    print(f"Export it:   python -m eval.export {path} out=answers.xlsx\n{NOTICE}")


def print_sweep(folders: Sequence[RunFolder]) -> None:
    names = ["accuracy", "f1", "paper_recall", "paper_recall_floor"]
    if any(folder.metrics.get("choice_accuracy") is not None for folder in folders):
        names[:0] = "choice_accuracy", "choice_chance"
    rows = []
    for folder in folders:
        metrics, sizes = folder.metrics, _sizes(list(folder.scores_by_id().values()))
        fewer = {name: f" (n={sizes[name]})" for name in names if 0 < sizes[name] < metrics["n"]}
        figures = (number(metrics.get(name)) + fewer.get(name, "") for name in names)
        rows.append((folder.name, metrics["n"], *figures, metrics["n_failed"]))
    print_table(("Run", "n", *names, "failed"), rows)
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
