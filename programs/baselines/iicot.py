"""IICoT: the LLM writes a guide, and the MLLM analyses and answers."""

import dspy

from backends.roles import LLM, MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.iicot import Analyse, AnswerFromAnalysis, WriteLayGuide
from signatures.mccot import GUIDE_LEADS


class IICoT(Method):
    """`expert` is the role that the guide's writer is cast in. Each benchmark's config names one."""

    def __init__(self, expert: str | None = None) -> None:
        super().__init__()
        self.expert = expert or ""
        self.guide = Stage("iicot_guide", WriteLayGuide, LLM, leads=GUIDE_LEADS)
        self.analyse = Stage("iicot_analyse", Analyse, MLLM)
        self.answer = Stage("iicot_answer", AnswerFromAnalysis, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        guide = self.guide(question=question, your_role=self.expert).guide
        analysis = self.analyse(image=image, question=question, guide=guide).analysis
        answer = self.answer(image=image, question=question, analysis=analysis).answer
        return dspy.Prediction(answer=answer, rationale=analysis)
