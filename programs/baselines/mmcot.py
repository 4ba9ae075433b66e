"""MMCoT: a rationale first, then the answer that follows from it."""

import dspy

from backends.roles import MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.mmcot import AnswerFromRationale, WriteRationale


class MMCoT(Method):
    def __init__(self) -> None:
        super().__init__()
        self.reason = Stage("mmcot_rationale", WriteRationale, MLLM)
        self.answer = Stage("mmcot_answer", AnswerFromRationale, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        rationale = self.reason(image=image, question=question).rationale
        answer = self.answer(image=image, question=question, rationale=rationale).answer
        return dspy.Prediction(answer=answer, rationale=rationale)
