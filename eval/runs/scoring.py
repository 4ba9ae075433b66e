"""Scores a run folder's answers into scores.jsonl and metrics.json."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, cast

from tqdm import tqdm

from backends.errors import StopRun, UserError
from backends.prompting.choices import read_choice
from eval.files import write_json, write_lines
from eval.grading import metrics
from eval.grading.closed import settle_closed
from eval.grading.judges import BEST_GRADE, Case, Judge, needs_judge
from eval.records import Grade, Record, Score
from eval.runs.answer_extraction import Found, found_answers
from eval.runs.store import RunFolder
from eval.runs.usage import COUNTED_OUTCOMES as COUNTED_OUTCOMES
from eval.runs.usage import total, usage

logger = logging.getLogger(__name__)

SCORING_RULES = 2
"""Raise it with any change that moves a score. Runs that were scored under different rules are not compared."""
SCORES = ("accuracy", "paper_recall", "paper_recall_floor", "recall", "f1", "exact")
_LOWEST_RIGHT_GRADE = 3


def score_run(folder: RunFolder, judge: Judge | None) -> dict[str, Any]:
    """Only answers that this judge has not graded before go to it."""
    answers = list(found_answers(folder))
    judge = judge if any(needs_judge(found.question) for found in answers) else None
    cases = [_cases(found, judge) if judge else [] for found in answers]
    grades = _grade(folder, judge, cases) if judge else {}
    verdicts = [_best(own, grades) if judge else None for own in cases]
    with_paper = any(found.question.references for found in answers) and _has_paper_tokenizer(folder)
    scores = [_score(found, verdict, with_paper) for found, verdict in zip(answers, verdicts, strict=True)]
    keys = {judge.key(case) for own in cases for case in own} if judge else set()
    measured = {
        **_means(scores),
        **usage(folder),
        "judge_cost": total(entry["cost"] for _, entry in folder.grades.entries() if entry["key"] in keys),
        "scoring_rules": SCORING_RULES,
        **folder.manifest.get("measures", {}),
    }
    if folder.manifest["imported"]:
        measured["n_truncated"] = sum(found.cut for found in answers)
    folder.forget_scores()
    folder.update(judge=judge and judge.identity, scoring_rules=SCORING_RULES)
    write_lines(folder.scores.file, scores)
    write_json(folder.path / "metrics.json", measured)
    return measured


def is_scored(folder: RunFolder, judge: Judge | None) -> bool:
    """Whether `score_run` would write what is there. Whatever changes a folder's answers first removes its scores."""
    files = [folder.answers.file, folder.scores.file, folder.path / "metrics.json"]
    if not all(file.is_file() for file in files):
        return False
    manifest, measured, written = folder.manifest, folder.metrics, [file.stat().st_mtime_ns for file in files]
    wanted = {"scoring_rules": SCORING_RULES, **manifest.get("measures", {})}
    return (
        written == sorted(written)
        and manifest["judge"] == (judge and judge.identity)
        and measured | wanted == measured
        and not (judge and measured["n_unjudged"])
        and not (measured["n_scored"] and measured["paper_recall"] is None)
    )


def _has_paper_tokenizer(folder: RunFolder) -> bool:
    try:
        metrics.paper_tokenizer()
    except UserError as error:
        logger.warning(
            "paper_recall is left out, and the other scores are written. %s Then: python -m eval.score %s",
            error,
            folder.path,
        )
        return False
    return True


def _cases(found: Found, judge: Judge) -> list[Case]:
    question = found.question
    if not needs_judge(question) or not found.answer:
        return []
    return judge.cases(question.question, question.references, found.answer, found.rationale)


def _grade(folder: RunFolder, judge: Judge, cases: Sequence[Sequence[Case]]) -> dict[Case, Grade]:
    """`cases` has a list for each answer. A further reference is tried only while the answer lacks the best grade."""
    stored = {entry["key"]: entry for _, entry in folder.grades.entries()}
    grades: dict[Case, Grade] = {
        case: {**entry, "grade": grade}
        for own in cases
        for case in own
        if (entry := stored.get(judge.key(case))) and entry["grade"]
        if (grade := judge.reread(entry["grade"], entry["reply"]))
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
    """While one reference is unjudged, only the best grade is sure to be the answer's."""
    nothing = Grade(key="", grade=1, reply="There is no answer.", cost=0.0)
    known = (grades[case] for case in cases if case in grades)
    return max(known, key=lambda entry: entry["grade"] or BEST_GRADE - 0.5, default=nothing)


def _score(found: Found, verdict: Grade | None, with_paper: bool) -> Score:
    question, answer = found.question, found.answer
    score: Record = {"id": question.id, "grade": None, **dict.fromkeys(SCORES), "answer_words": len(answer.split())}
    score.update(scored_answer=answer, unparsed=found.missing)
    if question.options:
        score["choice"] = choice = read_choice(answer, question.options)
        score["unparsed"] = choice is None and not found.failed
        answer = question.options[choice] if choice else ""
    if not (references := question.references):
        return cast(Score, score)
    score.update(metrics.best_word_scores(references, answer))
    if with_paper:
        for name, text in (("paper_recall", answer), ("paper_recall_floor", "")):
            score[name] = max(metrics.paper_recall(reference, text) for reference in references)
    if question.options:
        score["choice_accuracy"] = 100.0 * (score["choice"] in question.right_letters)
        score["choice_chance"] = 100 * len(question.right_letters) / len(question.options)
        return cast(Score, score)
    grade = verdict["grade"] if verdict else None
    if verdict:
        score.update(grade=grade, verdict=verdict["reply"], accuracy=grade and 100 * (grade - 1) / 3)
    if question.closed:
        settled = {settle_closed(question.question, reference, answer) for reference in references}
        left_open = True not in settled and None in settled
        score["closed_accuracy"] = 100.0 * (True in settled or (left_open and (grade or 1) >= _LOWEST_RIGHT_GRADE))
        score["unparsed"] |= left_open and grade is None
    return cast(Score, score)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _means(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    scored = [score for score in scores if score["f1"] is not None]
    chosen, closed = ([score for score in scored if name in score] for name in ("choice_accuracy", "closed_accuracy"))
    judged = sum(score["grade"] is not None for score in scored)
    means = {
        "n": len(scores),
        "n_scored": len(scored),
        "n_judged": judged,
        "n_unjudged": len(scored) - len(chosen) - judged,
        "n_unparsed": sum(score["unparsed"] for score in scores),
        **{name: _mean(score[name] for score in scores) for name in (*SCORES, "answer_words")},
    }
    if chosen:
        means["n_choice"] = len(chosen)
        means |= {name: _mean(score[name] for score in chosen) for name in ("choice_accuracy", "choice_chance")}
    if closed or 0 < len(chosen) < len(scored):
        open_ = [score for score in scored if "closed_accuracy" not in score and "choice_accuracy" not in score]
        means |= {
            "n_open": len(open_),
            "n_closed": len(closed),
            **{f"open_{name}": _mean(score[name] for score in open_) for name in ("accuracy", "recall", "f1", "exact")},
            "closed_accuracy": _mean(score["closed_accuracy"] for score in closed),
            "overall": _mean(own.get("choice_accuracy", own.get("closed_accuracy", own["recall"])) for own in scored),
        }
    return means
