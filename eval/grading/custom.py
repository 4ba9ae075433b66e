"""A user's own functions, as metrics and as the judge. docs/scores.md says what they may take and return."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from backends.errors import UserError, nearest
from eval.grading.answer import Answer
from eval.grading.metrics import METRICS, Metric
from eval.questions import Question
from eval.records import Result, fingerprint

_TAKEN = {
    *METRICS,
    *Question.__dataclass_fields__,
    *Result.__annotations__,
    *"grade verdict outcome unparsed said choice scored_answer answer_words choice_chance paper_recall_floor".split(),
    *"n overall calls calls_per_question input_tokens output_tokens cost paid judge_cost specialists".split(),
    *"questions tokens failed".split(),
}
"""A metric is stored under its name, beside these."""


class UserFunction:
    """`module.name`. It gets those of `offered` that it names, and the answer and the reference under any names."""

    def __init__(self, target: str, offered: Sequence[str]) -> None:
        try:
            self.function: Callable[..., Any] = resolve_name(target)
            signature = inspect.signature(self.function)
        except Exception as error:  # Importing runs the user's code.
            raise UserError(
                f"The function {target} cannot be imported ({type(error).__name__}: {error}). For the function f in "
                "the file mine.py of the working directory, write mine.f."
            ) from error
        names, self._by_place = list(signature.parameters), ["answer", "reference"]
        if set(self._by_place) <= set(names):
            self._by_place = []
        elif names[:1] == ["reference"] or names[1:2] == ["answer"]:
            self._by_place.reverse()
        self.named = [name for name in offered if name in names and name not in self._by_place]
        try:
            signature.bind(*self._by_place, **dict.fromkeys(self.named))
        except TypeError:
            raise UserError(
                f"{target} must take `answer` and `reference`, and may take: {', '.join(offered[2:])}."
            ) from None

    def __call__(self, **values: str) -> Any:
        return self.function(*map(values.get, self._by_place), **{name: values[name] for name in self.named})

    def source_hash(self, whole_file: bool = False) -> str | None:
        """None where there is no source to read."""
        code = self.function if inspect.isroutine(self.function) else type(self.function)
        with suppress(OSError, TypeError):
            return fingerprint(inspect.getsource((whole_file and inspect.getmodule(code)) or code))
        return None


def metric_named(name: str) -> Metric:
    """One of ours, or the user's function `module.name`."""
    if name in METRICS:
        return METRICS[name]
    if "." not in name:
        raise UserError(
            f"There is no metric {name}.{nearest(name, METRICS)} Ours are {', '.join(METRICS)}. For your own function "
            f"{name} in mine.py, write mine.{name}."
        )
    short, function = name.rpartition(".")[2], UserFunction(name, ("answer", "reference", "question"))
    if short in _TAKEN or short.startswith(("n_", "open_")):
        raise UserError(
            f"The metric {name} would be stored as {short}, which is taken. Give the function another name."
        )
    higher = bool(getattr(function.function, "higher_is_better", True))

    def value(answer: Answer, reference: str) -> float | None:
        try:
            found = function(answer=answer.content, reference=reference, question=answer.question.question)
            if found is not None and (isinstance(found, str) or not math.isfinite(found)):
                raise ValueError(f"it returned {found!r}")
        except Exception as error:
            raise UserError(
                f"The metric {name} failed on question {answer.question.id}, whose answer is {answer.content[:80]!r} "
                f"({type(error).__name__}: {error}). It must return a number, also for an empty answer, or None where "
                "it does not apply. Mend it and repeat the command: no answer is asked for again."
            ) from error
        return None if found is None else float(found)

    def best(answer: Answer) -> float | None:
        values = (value(answer, reference) for reference in answer.question.references)
        return (max if higher else min)((own for own in values if own is not None), default=None)

    label, bounds = getattr(function.function, "label", short), getattr(function.function, "bounds", None)
    source = {"target": name, "code": function.source_hash()}
    return Metric(short, str(label), best, higher_is_better=higher, bounds=bounds and tuple(bounds), source=source)


def own_metrics(names: Sequence[str]) -> list[Metric]:
    """Those of the `metrics` setting. Ours are always worked out."""
    metrics = [metric_named(name) for name in dict.fromkeys(names) if name not in METRICS]
    if len({metric.name for metric in metrics}) < len(metrics):
        raise UserError(f"Two of the metrics {', '.join(names)} end in the same name. Rename one of the functions.")
    return metrics
