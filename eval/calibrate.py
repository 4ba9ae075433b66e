"""Command: measure a judge against labelled answers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from backends.errors import StopRun, UserError
from backends.prompting.answers import find_answer
from eval.command import parser, run_command
from eval.grading.answer import Answer
from eval.grading.judges import Judge, open_judge, rank
from eval.loaders.question_file import read_predictions
from eval.loaders.question_file.label_values import NO, YES, label_text, meaning
from eval.preflight import announce
from eval.questions import Question
from eval.runs.summary import print_table
from eval.score import ScoreConfig
from eval.settings import compose

_HELP = """Measures how often a judge agrees with labels. judge= names it.

  mccot calibrate labels=labelled.csv judge=deepseek_flash
  mccot calibrate grades=anna.csv,ben.csv out=agreement.json

  labels=FILE   A file of predictions with a further column: `right` (true or false) or `grade` (1 to 4).
  grades=FILE   Grades that people saved from the page of mccot review: one file or several.
                They also correct the judge's accuracy on the whole run. Also key=FILE, out=FILE, encoding=NAME.

With neither, it uses the model-labelled pairs that come with MC-CoT."""
_SHIPPED = Path(__file__).parent / "grading" / "judge_pairs.tsv"
_LONGEST_SHORT_ANSWER = 5


def regrade(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[int | None]:
    """Each answer's best grade over its references. A choice is graded by its text, as people grade it."""
    cases = [judge.cases_of(Answer(replace(own, options={}), find_answer(answer))) for own, answer in answered]
    verdicts = list(judge.grade(list(dict.fromkeys(case for own in cases for case in own))))
    if reason := next((verdict.stopped for verdict in verdicts if verdict.stopped), None):
        raise StopRun(reason)
    grades = {verdict.case: verdict.grade for verdict in verdicts}
    return [max(map(grades.get, own), key=rank, default=1) for own in cases]


def print_labelled(judge: Judge, file: Path, config: ScoreConfig) -> bool:
    """Agreement on right (3 or 4) against wrong, also by the label, the answer's length and any `kind`."""
    from scipy.stats import binomtest

    answered = read_predictions(file, config.columns, config.sheet, config.encoding)
    labels = [_label(question, file) for question, _ in answered]
    grades = regrade(judge, answered)
    groups: dict[str, list[tuple[bool, int | None]]] = {"all": [], "labelled right": [], "labelled wrong": []}
    for (question, answer), label, grade in zip(answered, labels, grades, strict=True):
        short = len(find_answer(answer).split()) <= _LONGEST_SHORT_ANSWER
        length = f"{'up to' if short else 'over'} {_LONGEST_SHORT_ANSWER} words"
        for name in filter(
            None, ("all", f"labelled {'right' if label else 'wrong'}", length, question.extra.get("kind"))
        ):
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
    cells = {name.strip().lower(): label_text(cell) for name, cell in question.extra.items()}
    if question.reference is not None and cells.get("grade") in ("1", "2", "3", "4"):
        return int(cells["grade"]) > 2
    if question.reference is not None and (right := meaning(cells.get("right", ""))) in (YES, NO):
        return right == YES
    raise UserError(f"{file}: answer {question.id} needs a reference, and `right` (true or false) or `grade` (1 to 4).")


def _judge(config: ScoreConfig) -> Judge:
    announce(config, ["judge"])
    judge = open_judge(config, config.budget())
    if judge is None:
        raise UserError("judge=none has nothing to measure. Choose another judge.")
    return judge


def main() -> bool:
    arguments = parser("eval.calibrate", _HELP, ["judge"])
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
    config = compose(ScoreConfig, overrides)
    if misplaced := paths.keys() & ({"labels"} if files else {"key", "out"}):
        raise UserError(f"{min(misplaced)}= does not go {'with' if files else 'without'} grades=. See --help.")
    if files:
        from eval.analysis.agreement import print_agreement

        # The runs hold their judge's grades. A judge is opened only to try another.
        named = any(word.lstrip("+").startswith("judge") for word in overrides)
        again = partial(regrade, _judge(config)) if named else None
        out = Path(paths["out"]).expanduser() if "out" in paths else None
        return print_agreement(files, key=paths.get("key"), encoding=config.encoding, regrade=again, out=out)
    return print_labelled(_judge(config), Path(paths.get("labels", _SHIPPED)).expanduser(), config)


if __name__ == "__main__":
    run_command(main)
