"""The MLLM answers by itself."""

import dspy

from backends.roles import MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.direct import AnswerDirectly


class Direct(Method):
    def __init__(self) -> None:
        super().__init__()
        self.answer = Stage("direct", AnswerDirectly, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        return self.answer(image=image, question=question)
