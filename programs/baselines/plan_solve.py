"""Plan-and-Solve: plan and follow the plan, then extract the conclusion."""

import dspy

from backends.roles import MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.plan_solve import ExtractAnswer, PlanAndSolve


class PlanSolve(Method):
    def __init__(self) -> None:
        super().__init__()
        self.plan = Stage("plan_solve_plan", PlanAndSolve, MLLM)
        self.extract = Stage("plan_solve_extract", ExtractAnswer, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        reasoning = self.plan(image=image, question=question).reasoning
        answer = self.extract(image=image, question=question, reasoning=reasoning).answer
        return dspy.Prediction(answer=answer, rationale=reasoning)
