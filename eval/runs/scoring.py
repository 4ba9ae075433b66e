"""Scores a run folder's answers into scores.jsonl and metrics.json."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tqdm import tqdm

from backends.budget import total
from backends.errors import StopRun, UserError
from eval.files import replacing, write_json, write_lines
from eval.grading import overlap
from eval.grading.answer import SHORTFALLS, Answer, count_outcomes, needs_judge
from eval.grading.custom import own_metrics
from eval.grading.judges import BEST_GRADE, Case, FunctionJudge, Judge, rank
from eval.grading.metrics import METRICS, Metric, is_settled, is_yes_or_no, kind_of, suited
from eval.records import Grade, Record
from eval.runs.answer_extraction import extract_answers
from eval.runs.provenance import keep_functions
from eval.runs.store import RunFolder
from eval.runs.usage import usage

logger = logging.getLogger(__name__)

SCORING_RULES = 3
"""Raise it with any change that moves a score. Runs that were scored under different rules are not compared."""
_ALWAYS_WRITTEN = ("accuracy", "paper_recall", "paper_recall_floor", "recall", "f1", "exact")


def score_run(folder: RunFolder, judge: Judge | None, names: Sequence[str] = ()) -> dict[str, Any]:
    """`names` are the user's own metrics. The judge gets only the answers that it has not graded before.

    The old scores stay until the new are on disk.
    """
    answers, users = list(extract_answers(folder)), own_metrics(names)
    keep_functions(folder, [*names, *([judge.identity["name"]] if isinstance(judge, FunctionJudge) else [])])
    judge = judge if any(needs_judge(answer.question) for answer in answers) else None
    cases = [judge.cases_of(answer) if judge else [] for answer in answers]
    grades = _grade(folder, judge, cases) if judge else {}
    verdicts = [
        _best(own, grades) if judge and needs_judge(it.question) else None
        for it, own in zip(answers, cases, strict=True)
    ]
    answers = [
        replace(it, grade=own["grade"], judged=True) if own else it for it, own in zip(answers, verdicts, strict=True)
    ]
    metrics = suited(METRICS | {metric.name: metric for metric in users}, [answer.question for answer in answers])
    if metrics and not _has_paper_tokenizer(folder):
        metrics = [metric for metric in metrics if not metric.name.startswith("paper_recall")]
    scores = [
        score_line(answer, metrics) | ({"verdict": verdict["reply"]} if verdict else {})
        for answer, verdict in zip(answers, verdicts, strict=True)
    ]
    keys = {judge.key(case) for own in cases for case in own} if judge else set()
    measured = {
        **_means(answers, scores, metrics),
        **usage(folder),
        "judge_cost": total(entry["cost"] for _, entry in folder.grades.entries() if entry["key"] in keys),
        "scoring_rules": SCORING_RULES,
        **folder.manifest.get("measures", {}),
    }
    if folder.manifest["imported"]:
        measured["n_truncated"] = sum(answer.missing and not answer.rationale for answer in answers)
    with replacing(folder.path / "metrics.json") as new_metrics, replacing(folder.scores.file) as new_scores:
        write_lines(new_scores, scores)
        write_json(new_metrics, measured)
        folder.update(
            judge=judge and judge.identity, scoring_rules=SCORING_RULES, metrics=[it.record() for it in users]
        )
        folder.forget_scores()
    return measured


def is_scored(folder: RunFolder, judge: Judge | None, names: Sequence[str] = ()) -> bool:
    """Whether `score_run` would write what is there. Whatever changes a folder's answers first removes its scores."""
    files = [folder.answers.file, folder.scores.file, folder.path / "metrics.json"]
    if not all(file.is_file() for file in files):
        return False
    if names or folder.manifest.get("metrics") or isinstance(judge, FunctionJudge):
        return False  # The user's code may have been edited.
    manifest, measured, written = folder.manifest, folder.metrics, [file.stat().st_mtime_ns for file in files]
    wanted = {"scoring_rules": SCORING_RULES, "n_unjudged": 0, **manifest.get("measures", {})}
    return (
        written == sorted(written)
        and manifest["judge"] == (judge and judge.identity)
        and measured | wanted == measured
        and "paid" in measured
        and not (measured["n_scored"] and measured["paper_recall"] is None)
    )


def score_line(answer: Answer, metrics: Iterable[Metric]) -> Record:
    """An answer's line of scores.jsonl."""
    question = answer.question
    return {
        "id": question.id,
        "grade": answer.grade,
        **dict.fromkeys(_ALWAYS_WRITTEN),
        **{metric.name: metric.score(answer) for metric in metrics if metric.covers(question)},
        "answer_words": len(answer.text.split()),
        "scored_answer": answer.text,
        "outcome": answer.outcome,
        "unparsed": answer.outcome == "unparsed",
        **({"choice": answer.choice} if question.options else {}),
        **({"said": answer.said} if is_yes_or_no(question.reference) and not question.options else {}),
    }


def _has_paper_tokenizer(folder: RunFolder) -> bool:
    try:
        overlap.paper_tokenizer()
    except UserError as error:
        logger.warning("paper_recall is left out. %s Then: mccot score %s", error, folder.path)
        return False
    return True


def _grade(folder: RunFolder, judge: Judge, cases: Sequence[Sequence[Case]]) -> dict[Case, Grade]:
    """`cases` has a list for each answer. A further reference is tried only while the answer lacks the best grade."""
    stored = {entry["key"]: entry for _, entry in folder.grades.entries()}
    grades: dict[Case, Grade] = {
        case: {**entry, "grade": grade}
        for own in cases
        for case in own
        if (entry := stored.get(judge.key(case))) and entry["grade"]
        if (grade := judge.reread(case, entry["grade"], entry["reply"]))
    }
    for turn in range(max(map(len, cases), default=0)):
        open_ = (own for own in cases if not any(grades[case]["grade"] == BEST_GRADE for case in own if case in grades))
        ungraded = list(dict.fromkeys(own[turn] for own in open_ if turn < len(own) and own[turn] not in grades))
        stopped = None
        for verdict in tqdm(
            judge.grade(ungraded), "Judging", len(ungraded), disable=not ungraded, unit="answer", mininterval=1
        ):
            stopped = stopped or verdict.stopped
            if not verdict.stopped:
                key = judge.key(verdict.case)
                grades[verdict.case] = Grade(key=key, grade=verdict.grade, reply=verdict.reply, cost=verdict.cost)
                folder.grades.append(grades[verdict.case])
        if stopped:
            raise StopRun(f"{stopped}\nThe answers, and the grades so far, are saved in {folder.path}.")
    return grades


def _best(cases: Sequence[Case], grades: Mapping[Case, Grade]) -> Grade:
    nothing = Grade(key="", grade=1, reply="There is no answer.", cost=0.0)
    known = (grades[case] for case in cases if case in grades)
    return max(known, key=lambda entry: rank(entry["grade"]), default=nothing)


def _mean(metric: Metric, scores: Sequence[Record], name: str) -> dict[str, float | None]:
    """Where answers are unjudged, with the least and the most that it could be."""
    values = [score[metric.name] for score in scores if score.get(metric.name) is not None]
    mean = fmean(values) if values else None
    unjudged = sum(score["outcome"] == "unjudged" and score.get(metric.name, 0) is None for score in scores)
    if not unjudged or not (metric.needs_judge and metric.bounds):
        return {name: mean}
    least, most = ((sum(values) + end * unjudged) / (len(values) + unjudged) for end in metric.bounds)
    return {name: mean if is_settled(mean or 0.0, (least, most)) else None, f"{name}_min": least, f"{name}_max": most}


def _means(answers: Sequence[Answer], scores: Sequence[Record], metrics: Sequence[Metric]) -> dict[str, Any]:
    by_kind: dict[str, list[Record]] = {"choice": [], "closed": [], "open": []}
    for answer, score in zip(answers, scores, strict=True):
        by_kind[kind_of(answer.question)] += [score] * bool(answer.question.references)
    outcomes = count_outcomes({**score, "error": answer.error} for answer, score in zip(answers, scores, strict=True))
    means: dict[str, Any] = {
        "n": len(scores),
        "n_scored": sum(map(len, by_kind.values())),
        "n_judged": sum(score["grade"] is not None for score in scores),
        **{f"n_{name}": outcomes[name] for name in SHORTFALLS},
        **dict.fromkeys(_ALWAYS_WRITTEN),
        "answer_words": fmean(score["answer_words"] for score in scores) if scores else None,
    }
    for metric in metrics:
        means |= _mean(metric, scores, metric.name)
    if by_kind["choice"]:
        means["n_choice"] = len(by_kind["choice"])
    if by_kind["closed"] or (by_kind["choice"] and by_kind["open"]):
        means |= {"n_open": len(by_kind["open"]), "n_closed": len(by_kind["closed"])}
        for name in ("accuracy", "recall", "f1", "exact"):
            means |= _mean(METRICS[name], by_kind["open"], f"open_{name}")
        names = {"choice": "choice_accuracy", "closed": "closed_accuracy", "open": "recall"}
        parts = [{**score, "recall": score[names[kind]]} for kind, own in by_kind.items() for score in own]
        means |= _mean(METRICS["recall"], parts, "overall")
    return means
