"""Command: measure a judge on the model-labelled pairs in judge_pairs.tsv."""

import csv
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.preflight import announce
from eval.command import parser, run_command
from eval.grading.judges import Case, EntailmentJudge, Judge, open_judge
from eval.grading.nli_judge import Evidence
from eval.runs.summary import print_table
from eval.settings import compose

Pair = dict[str, str]
_THRESHOLDS = [step / 10 for step in range(1, 10)]


def read_pairs(half: str) -> list[Pair]:
    """`half` is `choose`, on which rules and thresholds were chosen, or `report`."""
    with (Path(__file__).parent / "grading" / "judge_pairs.tsv").open(encoding="utf-8") as stream:
        return [pair for pair in csv.DictReader(stream, delimiter="\t") if pair["half"] == half]


def cases_of(pairs: Sequence[Pair]) -> list[Case]:
    return [Case(pair["question"], pair["reference"], pair["answer"]) for pair in pairs]


def grades_of(judge: Judge, pairs: Sequence[Pair]) -> list[int | None]:
    verdicts = {verdict.case: verdict for verdict in judge.grade(cases_of(pairs))}
    if reason := next((verdict.stopped for verdict in verdicts.values() if verdict.stopped), None):
        raise StopRun(reason)
    return [verdicts[case].grade for case in cases_of(pairs)]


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


def main() -> bool:
    arguments = parser("eval.calibrate", "Measures how often a judge agrees with the model-labelled pairs.")
    arguments.add_argument("overrides", nargs="*", metavar="key=value", help="such as judge=deepseek")
    settings = compose("score", arguments.parse_args().overrides)
    announce(settings, ["judge"])
    judge = open_judge(settings, Budget(settings["max_calls"], settings["max_cost"]))
    if judge is None:
        raise UserError("judge=none has nothing to measure. Choose another judge.")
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


if __name__ == "__main__":
    run_command(main)
