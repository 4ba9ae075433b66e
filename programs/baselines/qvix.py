"""QVix: the LLM's preliminary questions steer the MLLM's attention."""

import dspy

from backends.roles import LLM, MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.qvix import AnswerAfterPreQuestions, WritePreQuestions


class QVix(Method):
    def __init__(self) -> None:
        super().__init__()
        self.prepare = Stage("qvix_questions", WritePreQuestions, LLM)
        self.answer = Stage("qvix_answer", AnswerAfterPreQuestions, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        preliminary = self.prepare(question=question).preliminary_questions
        return self.answer(image=image, question=question, preliminary_questions=preliminary)
