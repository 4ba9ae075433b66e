"""Command: measure a judge against labelled answers."""

import csv
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.preflight import announce
from backends.prompting.answers import find_answer
from eval.command import parser, run_command
from eval.grading.judges import BEST_GRADE, Case, EntailmentJudge, Judge, open_judge
from eval.grading.nli_judge import Evidence
from eval.questions import Question
from eval.records import Settings
from eval.runs.summary import print_table
from eval.settings import compose

_HELP = """Measures how often a judge agrees with labels. judge= names it.

  labels=FILE   A file of predictions with a further column: `right` (true or false) or `grade` (1 to 4).
  grades=FILE   Grades that people saved from the page of eval.review: one file or several. Also key=FILE, out=FILE.

With neither, it uses the model-labelled pairs that come with MC-CoT."""
_TRUTHS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
_LONGEST_SHORT_ANSWER = 5

Pair = dict[str, str]
_THRESHOLDS = [step / 10 for step in range(1, 10)]


def read_pairs(half: str) -> list[Pair]:
    """`half` is `choose`, on which rules and thresholds were chosen, or `report`."""
    with (Path(__file__).parent / "grading" / "judge_pairs.tsv").open(encoding="utf-8") as stream:
        return [pair for pair in csv.DictReader(stream, delimiter="\t") if pair["half"] == half]


def cases_of(pairs: Sequence[Pair]) -> list[Case]:
    return [Case(pair["question"], pair["reference"], pair["answer"]) for pair in pairs]


def grades_of(judge: Judge, pairs: Sequence[Pair]) -> list[int | None]:
    grades = _grades(judge, cases_of(pairs))
    return [grades[case] for case in cases_of(pairs)]


def _grades(judge: Judge, cases: Sequence[Case]) -> dict[Case, int | None]:
    verdicts = {verdict.case: verdict for verdict in judge.grade(list(dict.fromkeys(cases)))}
    if reason := next((verdict.stopped for verdict in verdicts.values() if verdict.stopped), None):
        raise StopRun(reason)
    return {case: verdict.grade for case, verdict in verdicts.items()}


def agreement(pairs: Sequence[Pair], grades: Sequence[int | None]) -> tuple[float, float]:
    """In per cent: on right (3 or 4) against wrong, and on the grade itself. An unjudged pair disagrees."""
    both = [(int(pair["grade"]), grade) for pair, grade in zip(pairs, grades, strict=True)]
    sides = fmean(grade is not None and (label > 2) == (grade > 2) for label, grade in both)
    return 100 * sides, 100 * fmean(label == grade for label, grade in both)


def best_thresholds(pairs: Sequence[Pair], evidence: Sequence[Evidence]) -> tuple[float, ...]:
    """Of equally good thresholds, those nearest one half."""

    def merit(thresholds: tuple[float, ...]) -> tuple[float, ...]:
        return *agreement(pairs, [item.grade(*thresholds) for item in evidence]), -sum(
            abs(value - 0.5) for value in thresholds
        )

    return max(product(_THRESHOLDS, repeat=2), key=merit)


def regrade(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[int | None]:
    """Each answer's best grade over its references."""
    cases = [judge.cases(own.question, own.references, find_answer(answer), "") for own, answer in answered]
    grades = _grades(judge, [case for own in cases for case in own if case.answer])
    found = [[grades.get(case, 1) for case in own] for own in cases]
    return [max(filter(None, own), default=None) if all(own) or BEST_GRADE in own else None for own in found]


def print_labelled(judge: Judge, file: Path, columns: dict[str, str | None]) -> bool:
    """Agreement on right (3 or 4) against wrong, also by the label and by the answer's length."""
    from scipy.stats import binomtest

    from eval.loaders.question_file import read_predictions

    answered = read_predictions(file, columns)
    labels = [_label(question, file) for question, _ in answered]
    grades = regrade(judge, answered)
    groups: dict[str, list[tuple[bool, int | None]]] = {"all": [], "labelled right": [], "labelled wrong": []}
    for (_, answer), label, grade in zip(answered, labels, grades, strict=True):
        short = len(find_answer(answer).split()) <= _LONGEST_SHORT_ANSWER
        length = f"{'up to' if short else 'over'} {_LONGEST_SHORT_ANSWER} words"
        for name in ("all", f"labelled {'right' if label else 'wrong'}", length):
            groups.setdefault(name, []).append((label, grade))
    rows = []
    for name, own in filter(lambda group: group[1], groups.items()):
        judged = [(label, grade > 2) for label, grade in own if grade]
        agreed = sum(label == passed for label, passed in judged)
        low, high = binomtest(agreed, len(own)).proportion_ci(method="wilson")
        errors = judged.count((False, True)), judged.count((True, False)), len(own) - len(judged)
        rows.append((name, len(own), agreed, f"{agreed / len(own):.1%}", f"{low:.1%} to {high:.1%}", *errors))
    print_table(("", "Answers", "Agreed", "Share", "95% interval", "Too kind", "Too harsh", "Unjudged"), rows)
    return all(grades)


def _label(question: Question, file: Path) -> bool:
    cells = {name.strip().lower(): cell.strip().lower().removesuffix(".0") for name, cell in question.extra.items()}
    if question.reference is not None and cells.get("grade") in ("1", "2", "3", "4"):
        return int(cells["grade"]) > 2
    if question.reference is not None and cells.get("right") in _TRUTHS:
        return _TRUTHS[cells["right"]]
    raise UserError(f"{file}: answer {question.id} needs a reference, and `right` (true or false) or `grade` (1 to 4).")


def print_shipped(judge: Judge) -> bool:
    if isinstance(judge, EntailmentJudge):
        choose = read_pairs("choose")
        covers, follows = best_thresholds(choose, judge.weigh(cases_of(choose)))
        print(f"Best on the half to choose on: judge.covers={covers} judge.follows={follows}")
    pairs = read_pairs("report")
    graded = list(zip(pairs, grades_of(judge, pairs), strict=True))
    rows = []
    for kind in (*dict.fromkeys(pair["kind"] for pair in pairs), "all"):
        own = [(pair, grade) for pair, grade in graded if kind in ("all", pair["kind"])]
        shares = agreement([pair for pair, _ in own], [grade for _, grade in own])
        rows.append((kind, len(own), *(f"{share:.0f}%" for share in shares)))
    print_table(("Half to report, as configured", "Pairs", "Right or wrong", "Same grade"), rows)
    return True


def _judge(settings: Settings) -> Judge:
    announce(settings, ["judge"])
    judge = open_judge(settings, Budget(settings["max_calls"], settings["max_cost"]))
    if judge is None:
        raise UserError("judge=none has nothing to measure. Choose another judge.")
    return judge


def main() -> bool:
    arguments = parser("eval.calibrate", _HELP)
    arguments.add_argument("words", nargs="*", metavar="key=value", help="such as judge=deepseek_flash")
    # Paths stay away from Hydra, whose grammar has no room for "grades (1).csv".
    files: list[str] = []
    paths: dict[str, str] = {}
    overrides = []
    for word in arguments.parse_args().words:
        key, equals, value = word.partition("=")
        if key == "grades" or (files and not equals):
            files.append(value if equals else word)
        elif key in ("labels", "key", "out"):
            paths[key] = value
        else:
            overrides.append(word)
    settings = compose("score", overrides)
    if misplaced := paths.keys() & ({"labels"} if files else {"key", "out"}):
        raise UserError(f"{min(misplaced)}= does not go {'with' if files else 'without'} grades=. See --help.")
    if "labels" in paths:
        return print_labelled(_judge(settings), Path(paths["labels"]).expanduser(), settings["columns"])
    if files:
        from eval.analysis.agreement import print_agreement

        # The runs hold their judge's grades. A judge is opened only to try another.
        named = any(word.lstrip("+").startswith("judge") for word in overrides)
        again = partial(regrade, _judge(settings)) if named else None
        out = Path(paths["out"]).expanduser() if "out" in paths else None
        return print_agreement(files, key=paths.get("key"), regrade=again, out=out)
    return print_shipped(_judge(settings))


if __name__ == "__main__":
    run_command(main)
