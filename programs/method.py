"""What all methods share."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import dspy

from backends.errors import UserError
from backends.imaging.images import ImageSource, View, load_scan
from backends.limits import check_question
from backends.prompting.message_images import as_image, groups_in
from backends.roles import Models
from backends.steps import recording
from programs.asked import Asked, Options, lettered
from programs.stage import Stage


class Method(dspy.Module):
    """A way of answering a question about an image.

    `forward(image, question, context)` returns a prediction with `answer` and perhaps `rationale`. Calling the
    program also accepts a path, a PIL image, an array or a list of those as the image, takes `options` for
    multiple choice, and adds the `steps` that were made.
    """

    reads_context = False
    """Whether a patient's history reaches any stage."""
    shows_cases = False
    """Whether solved cases reach a model."""
    models: Models | None = None
    """Set by `programs.build.load`. Models that are active in DSPy's context come first."""
    view = View()

    def __call__(
        self,
        image: ImageSource | dspy.Image | Sequence[ImageSource | dspy.Image],
        question: str,
        context: str = "",
        options: Options | None = None,
    ) -> Any:
        check_question(question, context)
        if not isinstance(image, dspy.Image):
            image = self._loaded(image)
        outer = Asked.now()
        asked = outer if options is None and outer.question == question else Asked(question, lettered(options))
        own_models = self.models if dspy.settings.get("models") is None else None
        if own_models:
            own_models.revive()
        with own_models.active() if own_models else nullcontext(), dspy.context(asked=asked), recording() as steps:
            prediction = super().__call__(image=image, question=question, context=context)
        # While GEPA traces a program, `forward` returns the prediction together with its trace.
        own = prediction[0] if isinstance(prediction, tuple) else prediction
        own.rationale, own.steps = own.get("rationale", ""), steps
        return prediction

    def _loaded(self, source: Any) -> dspy.Image:
        # Nested lists of numbers are one image's pixels.
        several = isinstance(source, (list, tuple)) and not any(_is_row(item) for item in source)
        if several and not source:
            raise UserError("The list of images is empty.")
        groups: list[tuple[str, ...]] = []
        for item in source if several else [source]:
            groups += groups_in(item) if isinstance(item, dspy.Image) else [load_scan(item, self.view).urls]
        return as_image(groups)

    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.predictors()}

    def roles(self) -> set[str]:
        return {stage.role for stage in self.predictors()}


def _is_row(item: Any) -> bool:
    return isinstance(item, (list, tuple)) or getattr(item, "ndim", 2) < 2
