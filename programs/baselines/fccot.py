"""FCCoT: draft, check the facts and the reasoning apart, and revise."""

from collections.abc import Callable

import dspy

from backends.roles import LLM, MLLM
from backends.steps import side_by_side
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.fccot import CheckFacts, CheckReasoning, Draft, Revise


class FCCoT(Method):
    def __init__(self) -> None:
        super().__init__()
        self.draft = Stage("fccot_draft", Draft, MLLM)
        self.check_facts = Stage("fccot_check_facts", CheckFacts, MLLM)
        self.check_reasoning = Stage("fccot_check_reasoning", CheckReasoning, LLM)
        self.revise = Stage("fccot_revise", Revise, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        draft = self.draft(image=image, question=question).draft
        checks: list[Callable[[], str]] = [
            lambda: self.check_facts(image=image, question=question, draft=draft).fact_check,
            lambda: self.check_reasoning(question=question, draft=draft).critique,
        ]
        fact_check, critique = side_by_side(lambda check: check(), checks)
        return self.revise(image=image, question=question, draft=draft, fact_check=fact_check, critique=critique)
