"""What all methods share."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import dspy

from backends.errors import UserError
from backends.imaging.images import ImageSource, View, load_scan
from backends.limits import check_question
from backends.prompting.message_images import as_image, groups_in
from backends.roles import MLLM, Models, model_for
from backends.steps import recording
from programs.custom.files import files_read
from programs.follow_up import follow_up
from programs.query import Options, Query
from programs.stage import Stage


class Method(dspy.Module):
    """A way of answering a question about an image.

    `forward(image, question)` is given a `Query`, and returns a prediction with `answer` and perhaps `rationale`.
    Calling the program also accepts a path, a PIL image, an array or a list of those as the image. It adds to the
    prediction the `steps` that were made, and the `record` that a run stores of it.
    """

    shows_cases = False
    """Whether solved cases reach a model."""
    has_user_code = False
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
                returned = super().__call__(image=image, question=query)
            # While GEPA traces a program, `forward` returns the prediction together with its trace.
            prediction = returned[0] if isinstance(returned, tuple) else returned
            prediction.rationale = prediction.get("rationale", "")
            if "answer" in prediction:
                follow_up(prediction, image, query, steps)
        # As attributes, they leave the method's own outputs of these names alone.
        vars(prediction).update(steps=steps, record=_record(prediction, files))
        return returned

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


def _record(prediction: dspy.Prediction, files: dict[str, str]) -> dict[str, Any]:
    cited = ("cases", "cases_left_out") * ("cases_left_out" in prediction)
    record = {name: prediction.get(name) for name in ("answer", "rationale", "confidence", *cited)}
    return record | ({"files": files} if files else {})
