"""Runs a user's DSPy module or function as a `Method`, without changing it.

Each of its predictors gets a `Stage` that stands in for it. The stage has a name and a role, and takes the prompts
of variants and optimisers.
"""

import asyncio
import contextvars
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import dspy

from backends.errors import CallFailed, StopRun, UserError
from backends.prompting.prompts import as_text, image_fields, images_of
from backends.roles import LLM, MLLM, Models
from programs.asked import Asked
from programs.method import Method
from programs.custom.code import Makeup, makeup_of
from programs.stage import Stage

_IMAGE_NAMES = {"image", "images", "img", "scan", "picture"}
_BOUND = "{} has a language model of its own. Remove it, and choose models with model= and llm=, which a run records."


@dataclass(frozen=True)
class _Original:
    """Optimisers copy a program, and look into it for predictors. This keeps the user's object from both."""

    call: Callable[..., Any]
    predictors: dict[str, dspy.Predict]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class OwnMethod(Method):
    def __init__(self, method: Callable[..., Any], makeup: Makeup | None = None) -> None:
        super().__init__()
        makeup = makeup or makeup_of(method)
        self.original = _Original(method, _by_name(makeup.predictors))
        self.stand_ins = {name: _stand_in(name, own) for name, own in self.original.predictors.items()}
        self.takes = _inputs_of(method)
        self.reads_context = "context" in self.takes
        self.needs_all_roles = makeup.makes_predictors or not self.stand_ins

    def roles(self) -> set[str]:
        known = super().roles()
        return {LLM, MLLM} if self.needs_all_roles else known | ({MLLM} if "image" in self.takes else set())

    def forward(self, image: dspy.Image, question: str, context: str = "") -> dspy.Prediction:
        given = {"image": image, "question": question, "context": context, "options": Asked.now().options}
        models: Models | None = dspy.settings.get("models")
        if models is None:
            raise UserError("No model is loaded. Build the program with programs.build.load(method=...).")
        router = _Router(self, contextvars.copy_context())
        lm = (models.by_role.get(LLM) or models.by_role[MLLM]).lm
        # Only the stand-ins are traced, since they are the predictors that an optimiser knows.
        with dspy.context(lm=lm, adapter=router, stand_ins=router, trace=None, disable_history=True):
            returned = self.original.call(**{name: given[name] for name in self.takes})
            return _as_prediction(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)


class _Router(dspy.Adapter):
    """Hands the calls of one question to the stand-ins."""

    def __init__(self, method: OwnMethod, context: contextvars.Context) -> None:
        super().__init__()
        self._method, self._context = method, context
        self._trace = dspy.settings.trace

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
        stage = self._stage_for(predictor, signature)
        if stage.role == LLM and images_of(signature, inputs):
            stage = stage.seeing()
        call = {name: inputs[name] for name in signature.input_fields if name in inputs}
        call["config"] = {name: value for name, value in lm.kwargs.items() if value is not None} | lm_kwargs
        if signature is not predictor.signature:
            call["signature"] = signature
        if demos is not predictor.demos:
            call["demos"] = demos
        # The question's own context, since the user's threads may not have copied it.
        prediction = self._context.copy().run(stage, **call)
        return [dict(prediction.completions[place].items()) for place in range(len(prediction.completions))]

    async def acall(self, *arguments: Any, **named: Any) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self, *arguments, **named)

    def ask(self, stage: Stage, inputs: dict[str, Any]) -> dspy.Prediction:
        """For a `Stage` in the user's method, such as one of a shipped method that it builds on."""
        with dspy.context(stand_ins=None, trace=self._trace):
            return self._stage_for(stage, stage.signature)(**inputs)

    def _stage_for(self, predictor: dspy.Predict, signature: type[dspy.Signature]) -> Stage:
        known = self._method.original.predictors.items()
        # dspy.BestOfN and dspy.Refine call copies, which keep the original's `stage`.
        names = [name for name, own in known if own is predictor]
        names += [name for name, own in known if own.stage == predictor.stage]
        return self._method.stand_ins[names[0]] if names else _stand_in(_name_of("", signature), predictor, False)


def _stand_in(name: str, predictor: dspy.Predict, checked: bool = True) -> Stage:
    if checked and predictor.lm is not None:
        raise UserError(_BOUND.format(f"The predictor {name}"))
    if isinstance(predictor, Stage):
        stage: Stage = predictor.deepcopy()
        stage.name = name if checked else predictor.name
        return stage
    signature = predictor.signature
    sees = image_fields(signature) or _IMAGE_NAMES & signature.input_fields.keys()
    stage = Stage(name, signature, MLLM if sees else LLM, (1, None))
    stage.demos, stage.config = list(predictor.demos), {**predictor.config, "describe": True}
    return stage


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
        return ["image", "question", *["context"] * method.reads_context]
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
        values = {name: getattr(returned, name, None) for name in ("answer", "rationale", "confidence")}
    else:
        values = {"answer": returned if isinstance(returned, (str, int, float)) else None}
    answer = values.get("answer")
    if answer is None or not as_text(answer).strip():
        raise CallFailed("empty", f"the method returned no text and no `answer`, but {str(returned)[:200]!r}")
    confidence = values.get("confidence")
    return dspy.Prediction(
        **values
        | {
            "answer": ", ".join(map(as_text, answer)) if isinstance(answer, list) else as_text(answer),
            "rationale": as_text(values.get("rationale") or values.get("reasoning") or ""),
            "confidence": float(confidence) if isinstance(confidence, (int, float)) else None,
        }
    )
