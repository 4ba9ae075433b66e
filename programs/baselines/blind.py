"""A control: what the LLM scores without looking."""

import dspy

from backends.roles import LLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.blind import AnswerBlind


class Blind(Method):
    def __init__(self) -> None:
        super().__init__()
        self.answer = Stage("blind", AnswerBlind, LLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        return self.answer(question=question)
