"""Scores a run folder's answers into scores.jsonl and metrics.json."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from tqdm import tqdm

from backends.errors import StopRun
from eval.files import write_json, write_lines
from eval.grading.judges import Case, Judge
from eval.grading.metrics import closed_is_right, paper_recall, word_scores
from eval.records import Grade, Question, Record, Result, Score
from eval.runs.store import RunFolder

SCORES = ("accuracy", "paper_recall", "paper_recall_floor", "recall", "f1", "exact")
COUNTED_OUTCOMES = ("refusal", "content_filter", "empty", "unreadable")


def score_run(folder: RunFolder, judge: Judge | None) -> dict[str, Any]:
    """Only answers that this judge has not graded before go to it."""
    grades = _grade(folder, judge) if judge else {}
    scores = [_score(result, judge, grades) for result in folder.results()]
    metrics = {**_means(scores), **_usage(folder), **folder.manifest.get("measures", {})}
    folder.forget_scores()
    folder.update(judge=judge and judge.identity)
    write_lines(folder.scores.file, scores)
    write_json(folder.path / "metrics.json", metrics)
    return metrics


def _case(result: Result, judge: Judge) -> Case | None:
    """None where there is nothing to grade."""
    question = Question.of(result)
    if question.reference is None or result["error"] or not result["answer"].strip():
        return None
    return judge.case(question.question, question.reference, result["answer"], result["rationale"])


def _grade(folder: RunFolder, judge: Judge) -> dict[str, Grade]:
    grades = {entry["key"]: entry for _, entry in folder.grades.entries()}
    cases = dict.fromkeys(filter(None, (_case(result, judge) for result in folder.results())))
    graded = {key for key, entry in grades.items() if entry["grade"] is not None}
    ungraded = [case for case in cases if judge.key(case) not in graded]
    stopped = None
    for verdict in tqdm(
        judge.grade(ungraded), "Judging", len(ungraded), disable=not ungraded, unit="answer", mininterval=1
    ):
        stopped = stopped or verdict.stopped
        if not verdict.stopped:
            key = judge.key(verdict.case)
            grades[key] = {"key": key, "grade": verdict.grade, "reply": verdict.reply, "cost": verdict.cost}
            folder.grades.append(grades[key])
    if stopped:
        raise StopRun(f"{stopped}\nThe answers, and the grades so far, are saved in {folder.path}.")
    return grades


def _score(result: Result, judge: Judge | None, grades: dict[str, Grade]) -> Score:
    question = Question.of(result)
    answer, reference = "" if result["error"] else result["answer"], question.reference
    score: Record = {"id": result["id"], "grade": None, **dict.fromkeys(SCORES), "answer_words": len(answer.split())}
    if reference is None:
        return cast(Score, score)
    score.update(
        word_scores(reference, answer),
        paper_recall=paper_recall(reference, answer),
        paper_recall_floor=paper_recall(reference, ""),
    )
    if question.closed:
        score["closed_accuracy"] = 100.0 * closed_is_right(question.question, reference, answer)
    if judge:
        case = _case(result, judge)
        verdict: Mapping[str, Any] = grades[judge.key(case)] if case else {"grade": 1, "reply": "There is no answer."}
        score.update(grade=verdict["grade"], verdict=verdict["reply"])
        score["accuracy"] = verdict["grade"] and 100 * (verdict["grade"] - 1) / 3
    return cast(Score, score)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _means(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    scored = [score for score in scores if score["f1"] is not None]
    means = {
        "n": len(scores),
        "n_scored": len(scored),
        "n_unjudged": sum(score["grade"] is None for score in scored),
        **{name: _mean(score[name] for score in scores) for name in (*SCORES, "answer_words")},
    }
    if closed := [score for score in scored if "closed_accuracy" in score]:
        open_ = [score for score in scored if "closed_accuracy" not in score]
        means |= {
            "n_open": len(open_),
            "n_closed": len(closed),
            **{f"open_{name}": _mean(score[name] for score in open_) for name in ("accuracy", "recall", "f1", "exact")},
            "closed_accuracy": _mean(score["closed_accuracy"] for score in closed),
            "overall": _mean(score.get("closed_accuracy", score["recall"]) for score in scored),
        }
    return means


def _usage(folder: RunFolder) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for result in folder.results():
        counts.update(n=1, n_failed=int(bool(result["error"])), calls=len(result["steps"]))
        for step in result["steps"]:
            counts.update(n_cached=step["cached"], n_truncated=step["truncated"], n_shortened=step["shortened"])
            counts.update(input_tokens=step["input_tokens"], output_tokens=step["output_tokens"])
            counts[f"n_{step['outcome']}"] += 1
    names = ("n_failed", "calls", "input_tokens", "output_tokens", "n_cached", "n_truncated", "n_shortened")
    usage: dict[str, Any] = {name: counts[name] for name in (*names, *(f"n_{outcome}" for outcome in COUNTED_OUTCOMES))}
    # Attempts that failed and were repeated were paid for too.
    usage["cost"] = _total(step["cost"] for _, result in folder.answers.entries() for step in result["steps"])
    usage["judge_cost"] = _total(entry["cost"] for _, entry in folder.grades.entries())
    usage["calls_per_question"] = counts["calls"] / max(counts["n"], 1)
    usage["seconds"] = folder.manifest.get("seconds")
    if folder.manifest["imported"]:  # A file of predictions does not say what they took.
        usage |= dict.fromkeys(("calls", "calls_per_question", "input_tokens", "output_tokens", "cost"))
    return usage


def _total(costs: Iterable[float | None]) -> float | None:
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total
