"""What all methods share."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, astuple
from types import MappingProxyType
from typing import Any, TypeAlias

import dspy
from pydantic_core import to_jsonable_python

from backends.errors import UserError
from backends.imaging.images import ImageSource, Scan, View
from backends.limits import check_question
from backends.prompting.message_images import Images, as_image, groups_in
from backends.prompting.sampling import UNCAPPED_TIMES
from backends.roles import MLLM, Models, model_for
from backends.steps import Step, recording
from programs.confidence import Confidence, from_samples, stated_or_from_tokens
from programs.custom.files import files_read
from programs.follow_up import follow_up
from programs.query import Options, Query
from programs.stage import Stage
from programs.survey import Survey
from programs.voting import draw_samples

AnyImage: TypeAlias = ImageSource | dspy.Image | Scan


class Method(dspy.Module):
    """A way of answering a question about an image.

    `forward(image, question)` is given a `Query`, and returns a prediction with `answer` and perhaps `rationale`.
    Calling the program also accepts a path, a PIL image, an array, a `Scan` or a list of those as the image. It adds
    to the prediction the `steps` that were made, and the `record` that a run stores of it.
    """

    shows_cases = False
    """Whether solved cases reach a model."""
    has_user_code = False
    confidence, confidence_samples = "auto", 0
    models: Models | None = None
    """Set by `programs.build.load`. Models that are active in DSPy's context come first."""
    view = View()
    survey_instructions: Mapping[str, str] = MappingProxyType({})
    """By stage, where a prompt variant changes them."""

    def __call__(
        self,
        image: AnyImage | Sequence[AnyImage],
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
            scans = [] if isinstance(image, Images) else self.survey(self._loaded(image), query)
            image = shown(scans) if scans else image
            query.related = [*query.related, *(scan.details["sha256"] for scan in scans if "sha256" in scan.details)]
            watching: AbstractContextManager[dict[str, str]] = files_read() if self.has_user_code else nullcontext({})
            with watching as files:
                returned, prediction, source = self._answer(image, query)
                confidence = self._confidence(prediction, source, image, query)
        record = _record(prediction) | {name: own for name, own in asdict(confidence).items() if own is not None}
        details = [scan.details for scan in scans]
        further = {"files": files, "scan": details and details[0], "more_scans": details[1:]}
        prediction.confidence, prediction.probability, prediction.confidence_from = astuple(confidence)
        # As attributes, they leave the method's own outputs of these names alone.
        vars(prediction).update(steps=steps, record=record | {name: own for name, own in further.items() if own})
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
            stage.times = fewest * repeats, (UNCAPPED_TIMES if most is None else most) * repeats

    def _loaded(self, source: Any) -> list[Scan]:
        # Nested lists of numbers are one image's pixels.
        items = source if isinstance(source, (list, tuple)) and not any(map(_is_row, source)) else [source]
        if not items:
            raise UserError("The list of images is empty.")
        if (paths := [str(own) for own in items if isinstance(own, (str, os.PathLike))]) and MLLM in self.roles():
            model_for(MLLM).engine.check_images(paths, self.view)
        return [scan for item in items for scan in _scans_in(item, self.view)]

    def survey(self, scans: Sequence[Scan], query: Query) -> list[Scan]:
        """Each study narrowed to the pictures that matter. Without an MLLM, its sample stays."""
        needed = any(scan.study is not None for scan in scans) and MLLM in self.roles()
        return list(self.surveyor()(scans, query) if needed else scans)

    def surveyor(self) -> Survey:
        """It is no part of the program, which is the same with and without it to optimisers and in a run's identity."""
        survey = Survey()
        for stage in survey.predictors():
            if stage.name in self.survey_instructions:
                stage.signature = stage.signature.with_instructions(self.survey_instructions[stage.name])
        return survey

    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.predictors()}

    def roles(self) -> set[str]:
        return {stage.role for stage in self.predictors()}


def shown(scans: Sequence[Scan]) -> dspy.Image:
    """What a method is given as its image."""
    captions = [f"Image {at}: " * (len(scans) > 1) + own.caption for at, own in enumerate(scans, 1) if own.caption]
    return as_image([scan.urls for scan in scans], " ".join(captions))


def _scans_in(item: AnyImage, view: View) -> list[Scan]:
    if isinstance(item, Scan):
        return [item]
    if isinstance(item, dspy.Image):
        return [Scan(first, {}, tuple(more)) for first, *more in groups_in(item)]
    from backends.imaging.studies import load_study

    return [load_study(item, view)]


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
