"""What all methods share."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, astuple
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from backends.errors import UserError
from backends.imaging.images import ImageSource, View, load_scan
from backends.limits import check_question
from backends.prompting.message_images import as_image, groups_in
from backends.roles import MLLM, Models, model_for
from backends.steps import Step, recording
from programs.confidence import Confidence, from_samples, stated_or_from_tokens
from programs.custom.files import files_read
from programs.follow_up import follow_up
from programs.query import Options, Query
from programs.stage import Stage
from programs.voting import draw_samples


class Method(dspy.Module):
    """A way of answering a question about an image.

    `forward(image, question)` is given a `Query`, and returns a prediction with `answer` and perhaps `rationale`.
    Calling the program also accepts a path, a PIL image, an array or a list of those as the image. It adds to the
    prediction the `steps` that were made, and the `record` that a run stores of it.
    """

    shows_cases = False
    """Whether solved cases reach a model."""
    has_user_code = False
    confidence, confidence_samples = "auto", 0
    models: Models | None = None
    """Set by `programs.build.load`. Models that are active in DSPy's context come first."""
    view = View()

    def __call__(
        self,
        image: ImageSource | dspy.Image | Sequence[ImageSource | dspy.Image],
        question: str,
        context: str = "",
        options: Options | None = None,
        related: Sequence[str] = (),
    ) -> Any:
        given = question if isinstance(question, Query) else Query(question)
        query = Query(given.text, options or given.options, context or given.history, related or given.related)
        check_question(query.text, query.history)
        own_models = self.models if dspy.settings.get("models") is None else None
        if own_models:
            own_models.restart()
        with own_models.active() if own_models else nullcontext(), recording() as steps:
            image = image if isinstance(image, dspy.Image) else self._loaded(image)
            with files_read() if self.has_user_code else nullcontext({}) as files:
                returned, prediction, source = self._answer(image, query)
                confidence = self._confidence(prediction, source, image, query)
        record = _record(prediction) | {name: own for name, own in asdict(confidence).items() if own is not None}
        prediction.confidence, prediction.probability, prediction.confidence_from = astuple(confidence)
        # As attributes, they leave the method's own outputs of these names alone.
        vars(prediction).update(steps=steps, record=record | ({"files": files} if files else {}))
        return returned

    def _answer(self, image: dspy.Image, query: Query) -> tuple[Any, dspy.Prediction, Step | None]:
        """What `forward` returned, the prediction in it, and the step that gave its answer."""
        with recording() as steps:
            returned = super().__call__(image=image, question=query)
        # While GEPA traces a program, `forward` returns the prediction together with its trace.
        prediction = returned[0] if isinstance(returned, tuple) else returned
        prediction.rationale = prediction.get("rationale", "")
        return returned, prediction, follow_up(prediction, image, query, steps) if "answer" in prediction else None

    def _confidence(
        self, prediction: dspy.Prediction, source: Step | None, image: dspy.Image, query: Query
    ) -> Confidence:
        if self.confidence == "none" or "answer" not in prediction:
            return Confidence()
        if self.confidence == "auto":
            return stated_or_from_tokens(prediction, query, source)
        with dspy.context(trace=None):
            drawn = draw_samples(lambda _: self._answer(image, query)[1], self.confidence_samples, None, may_fail=True)
        return from_samples(prediction.answer, query, [own.answer for own in drawn.values()], self.confidence_samples)

    def set_confidence(self, confidence: str, samples: int) -> None:
        """As the settings `confidence` and `confidence_samples` say."""
        self.confidence, self.confidence_samples = confidence, samples
        for stage in self.predictors():
            stage.config = {**stage.config, "top_logprobs": 0} if confidence == "none" else stage.config
        if confidence == "samples":
            self.count_repeats(1 + samples)

    def count_repeats(self, repeats: int) -> None:
        """Let the stages' `times` cover that many passes."""
        for stage in self.predictors():
            fewest, most = stage.times
            stage.times = fewest * repeats, most and most * repeats

    def _loaded(self, source: Any) -> dspy.Image:
        # Nested lists of numbers are one image's pixels.
        items = source if isinstance(source, (list, tuple)) and not any(map(_is_row, source)) else [source]
        if not items:
            raise UserError("The list of images is empty.")
        if (paths := [str(own) for own in items if isinstance(own, (str, os.PathLike))]) and MLLM in self.roles():
            model_for(MLLM).engine.check_images(paths, self.view)
        groups: list[tuple[str, ...]] = []
        for item in items:
            groups += groups_in(item) if isinstance(item, dspy.Image) else [load_scan(item, self.view).urls]
        return as_image(groups)

    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.predictors()}

    def roles(self) -> set[str]:
        return {stage.role for stage in self.predictors()}


def _is_row(item: Any) -> bool:
    return isinstance(item, (list, tuple)) or getattr(item, "ndim", 2) < 2


def _record(prediction: dspy.Prediction) -> dict[str, Any]:
    named = ("answer", "rationale", *("cases", "cases_left_out") * ("cases_left_out" in prediction))
    outputs = {
        name: to_jsonable_python(value, inf_nan_mode="null", bytes_mode="base64", fallback=_plain)
        for name, value in prediction.items()
        if name not in (*named, "reasoning", *asdict(Confidence())) and not groups_in(value)
    }
    return (
        {"confidence": None}
        | {name: prediction.get(name) for name in named}
        | ({"outputs": outputs} if outputs else {})
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value.toDict() if hasattr(value, "toDict") else str(value)
