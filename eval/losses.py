"""Command: find the stage at which a run's right answers get lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from backends.errors import UserError
from backends.prompting.answers import find_answer, visible
from backends.prompting.choices import read_choice
from backends.prompting.words import words
from eval.command import parser, paths_and_options, run_command
from eval.grading.metrics import is_yes_or_no
from eval.records import Question, Result
from eval.runs.store import RunFolder

_HELP = """Counts, for each stage, the questions on which its reply names the reference, and how many of those the final
answer keeps or loses. To name the reference is to hold all its words, or those of an alternative; with options,
it is to choose the right one. Yes-or-no questions, and questions that name their own reference, are left out: any
reply may echo those.

  mccot losses last
  mccot losses slake-mccot slake-cantor_med"""
_FINAL, _ANY = "final answer", "any stage"


def count_losses(results: Iterable[Result]) -> dict[str, Counter[str]]:
    """By stage, the questions on which it `ran`, `named` the reference, and the final answer `kept` that."""
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        question = Question.of(result)
        asked = set(words(question.question))
        wanted = [own for text in question.references if not (own := set(words(text))) <= asked]
        if not wanted or is_yes_or_no(question.reference):
            continue
        kept = _names(question, wanted, find_answer(result["answer"] or ""))
        named: dict[str, bool] = {}
        for step in result["steps"]:
            named[step["stage"]] = named.get(step["stage"], False) or _names(question, wanted, visible(step["reply"]))
        for table, found in ((stages, named), (totals, {_ANY: any(named.values()), _FINAL: kept})):
            for stage, holds in found.items():
                table[stage].update(ran=1, named=int(holds), kept=int(holds and kept))
    return {**stages, **totals}


def _names(question: Question, wanted: list[set[str]], reply: str) -> bool:
    if question.options:
        return read_choice(reply, question.options) in question.right_letters
    given = set(words(reply))
    return any(own <= given for own in wanted)


def main() -> bool:
    arguments = parser("eval.losses", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, _ = paths_and_options(arguments.parse_args().words, {})

    from eval.runs.summary import print_table

    for path in paths:
        counts = count_losses(RunFolder(path).results())
        if not counts:
            raise UserError(f"{path} has no open question with a reference that the question does not itself name.")
        print(path)
        print_table(
            ["Stage", "Questions", "Names the reference", "Kept", "Lost"],
            [
                [stage, *map(str, (own["ran"], own["named"], own["kept"], own["named"] - own["kept"]))]
                for stage, own in counts.items()
            ],
        )
    return True


if __name__ == "__main__":
    run_command(main)
