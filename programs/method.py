"""What all methods share."""

from contextlib import nullcontext
from typing import Any

import dspy

from backends.imaging.images import ImageSource, View, load_scan
from backends.limits import check_question
from backends.roles import Models
from backends.steps import recording
from programs.stage import Stage


class Method(dspy.Module):
    """A way of answering a question about an image.

    `forward(image, question, context)` returns a prediction with `answer` and perhaps `rationale`. Calling the
    program also accepts a path, a PIL image or an array as the image, and adds the `steps` that were made.
    """

    reads_context = False
    """Whether a patient's history reaches any stage."""
    models: Models | None = None
    """Set by `programs.build.load`. Models that are active in DSPy's context come first."""
    view = View()

    def __call__(self, image: ImageSource | dspy.Image, question: str, context: str = "") -> Any:
        check_question(question, context)
        if not isinstance(image, dspy.Image):
            image = dspy.Image(load_scan(image, self.view).url)
        own_models = self.models if dspy.settings.get("models") is None else None
        with own_models.active() if own_models else nullcontext(), recording() as steps:
            prediction = super().__call__(image=image, question=question, context=context)
        # While GEPA traces a program, `forward` returns the prediction together with its trace.
        own = prediction[0] if isinstance(prediction, tuple) else prediction
        own.rationale, own.steps = own.get("rationale", ""), steps
        return prediction

    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.predictors()}

    def roles(self) -> set[str]:
        return {stage.role for stage in self.predictors()}
