"""Runs a user's DSPy module or function as a `Method`, without changing it.

Each of its predictors is copied into a `Stage`, which has a name and a role, and takes the prompts of variants and
optimisers. An adapter forwards the predictor's calls to that copy.
"""

import asyncio
import contextvars
import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import dspy

from backends.errors import CallFailed, StopRun, UserError
from backends.prompting.prompts import as_text, image_fields, images_of
from backends.roles import LLM, MLLM, Models
from backends.steps import recording
from programs.custom.identity import identity_of
from programs.method import Method
from programs.query import Query
from programs.stage import ForwardingAdapter, Stage

_IMAGE_NAMES = {"image", "images", "img", "scan", "picture"}
_BOUND = "{} has a language model of its own. Remove it, and choose models with model= and llm=, which a run records."


@dataclass(frozen=True)
class _Original:
    """Optimisers copy a program, and look into it for predictors. This keeps the user's object from both."""

    call: Callable[..., Any]
    predictors: dict[str, dspy.Predict]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class CustomMethod(Method):
    def __init__(self, method: Callable[..., Any]) -> None:
        super().__init__()
        identity = identity_of(method)
        self.original = _Original(method, _by_name(identity.predictors))
        self.copies = {name: _as_stage(own, name) for name, own in self.original.predictors.items()}
        self.takes = _inputs_of(method)
        self.needs_all_roles = identity.makes_predictors or not self.copies

    def roles(self) -> set[str]:
        known = super().roles()
        return {LLM, MLLM} if self.needs_all_roles else known | ({MLLM} if "image" in self.takes else set())

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        models: Models | None = dspy.settings.get("models")
        if models is None:
            raise UserError("No model is loaded. Build the program with programs.build.load(method=...).")
        # What the method does not take by name stands in the question, so that it survives any change to that text.
        options, history = "options" not in self.takes, "context" not in self.takes
        text = question.written(options=options, history=history)
        query = Query(question.text, question.options, question.history * history, question.related, text)
        given = {"image": image, "question": query, "context": question.history, "options": question.options}
        lm = (models.by_role.get(LLM) or models.by_role[MLLM]).lm
        # Only the copies are traced, since they are the predictors that an optimiser knows.
        with recording() as steps, dspy.context(lm=lm, adapter=_ToStages(self), trace=None, disable_history=True):
            returned = self.original.call(**{name: given[name] for name in self.takes})
            prediction = _as_prediction(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
        shown = _letters_and_digits(" ".join(step.prompt for step in steps))
        if steps and options and not all(_letters_and_digits(own) in shown for own in question.options.values()):
            raise UserError("No model was shown the options. Hand a predictor the whole `question`, or take `options`.")
        return prediction


class _ToStages(ForwardingAdapter):
    """Forwards the calls of one question."""

    def __init__(self, method: CustomMethod) -> None:
        super().__init__()
        self._method, self._context, self._trace = method, contextvars.copy_context(), dspy.settings.trace

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: type[dspy.Signature],
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        models: Models = dspy.settings.get("models")
        if not any(getattr(lm, "engine", None) is model.engine for model in models.by_role.values()):
            raise StopRun(_BOUND.format("A predictor"))
        predictor = dspy.settings.caller_modules[-1]
        stage = self._stage_for(predictor)
        if stage.role == LLM and images_of(signature, inputs):
            stage = copy.copy(stage)
            stage.role = MLLM
        call = {name: inputs[name] for name in signature.input_fields if name in inputs}
        call["config"] = {name: value for name, value in lm.kwargs.items() if value is not None} | lm_kwargs
        if signature is not predictor.signature:
            call["signature"] = signature
        if demos is not predictor.demos:
            call["demos"] = demos
        # The user's threads may not have copied the question's context. A shipped method adds to its copy.
        context = contextvars.copy_context() if isinstance(predictor, Stage) else self._context.copy()
        completions = context.run(self._ask, stage, call).completions
        return [dict(completions[place].items()) for place in range(len(completions))]

    async def acall(self, *arguments: Any, **named: Any) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self, *arguments, **named)

    def _ask(self, stage: Stage, call: dict[str, Any]) -> dspy.Prediction:
        with dspy.context(adapter=None, trace=self._trace):
            return stage(**call)

    def _stage_for(self, predictor: dspy.Predict) -> Stage:
        known = self._method.original.predictors.items()
        # dspy.BestOfN and dspy.Refine call copies, which keep the original's `stage`.
        names = [name for name, own in known if own is predictor]
        names += [name for name, own in known if own.stage == predictor.stage]
        return self._method.copies[names[0]] if names else _as_stage(predictor)


def _as_stage(predictor: dspy.Predict, name: str = "") -> Stage:
    """Without a `name`, the predictor was only made while the method answered."""
    if name and predictor.lm is not None:
        raise UserError(_BOUND.format(f"The predictor {name}"))
    if isinstance(predictor, Stage):
        stage: Stage = predictor.deepcopy()
        stage.name = name or predictor.name
        return stage
    signature = predictor.signature
    sees = image_fields(signature) or _IMAGE_NAMES & signature.input_fields.keys()
    stage = Stage(name or _name_of("", signature), signature, MLLM if sees else LLM, (1, None))
    # The reply of any of them may become the answer.
    stage.demos, stage.config = list(predictor.demos), {**predictor.config, "describe": True, "final": True}
    return stage


def _letters_and_digits(text: str) -> str:
    return re.sub(r"<image[ _]?\d+>|[\W_]", "", text.casefold())


def _by_name(found: list[tuple[str, dspy.Predict]]) -> dict[str, dspy.Predict]:
    named: dict[str, dspy.Predict] = {}
    for path, predictor in found:
        first = name = predictor.name if isinstance(predictor, Stage) else _name_of(path, predictor.signature)
        while name in named:
            name = f"{first}_{len(named) + 1}" if name == first else f"{name}_"
        named[name] = predictor
    return named


def _name_of(path: str, signature: type[dspy.Signature]) -> str:
    """The attribute that holds the predictor or, without one, its last output."""
    name = re.sub(r"\W+", "_", re.sub(r"(?<=.)\.predict$|^\.predict$", "", path)).strip("_").lower()
    return name or list(signature.output_fields)[-1]


def _inputs_of(method: Any) -> list[str]:
    offered = ("image", "question", "context", "options")
    if isinstance(method, Method):
        return ["image", "question"]
    function = inspect.getattr_static(type(method), "forward", None) if isinstance(method, dspy.Module) else None
    parameters = list(inspect.signature(function or method).parameters.values())[bool(function) :]
    named = {
        own.name: own.default is own.empty
        for own in parameters
        if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)
    }
    if any(own.kind == own.VAR_KEYWORD for own in parameters):
        # As dspy.Predict and dspy.ChainOfThought do, it hands all on to a predictor.
        predictors = method.predictors() if isinstance(method, dspy.Module) else []
        fields = predictors[0].signature.input_fields if len(predictors) == 1 and not named else {}
        named = {name: own.is_required() for name, own in fields.items()} or {"image": True, "question": True} | named
    unknown = [name for name, needed in named.items() if needed and name not in offered]
    if unknown or "question" not in named:
        raise UserError(
            f"A method takes `image` and `question`, and perhaps `context` and `options`. This one takes: "
            f"{', '.join(named) or 'nothing'}."
        )
    return [name for name in offered if name in named]


def _as_prediction(returned: Any) -> dspy.Prediction:
    if isinstance(returned, (dspy.Example, Mapping)):
        values = dict(returned.items())
    elif hasattr(returned, "answer"):
        names = getattr(returned, "_fields", None) or getattr(returned, "__dict__", ())
        values = {name: getattr(returned, name) for name in ("answer", *names) if not name.startswith("_")}
    else:
        values = {"answer": returned if isinstance(returned, (str, int, float)) else None}
    answer = values.get("answer")
    if answer is None or not as_text(answer).strip():
        raise CallFailed("empty", f"the method returned no text and no `answer`, but {str(returned)[:200]!r}")
    values["answer"] = ", ".join(map(as_text, answer)) if isinstance(answer, list) else as_text(answer)
    values["rationale"] = as_text(values.get("rationale") or values.get("reasoning") or "")
    for name in ("confidence", "probability"):
        if isinstance(stated := values.pop(name, None), Real) and 0 <= float(stated) <= 1:
            values[name] = float(stated)
        elif stated is not None:  # Such as 90 or "high". Its scale is not guessed.
            values[f"stated_{name}"] = stated
    return dspy.Prediction(**values)
