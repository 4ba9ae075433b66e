"""IdealGPT: ask, look and reason, round after round, until the LLM is confident."""

import dspy

from backends.roles import LLM, MLLM
from backends.steps import side_by_side
from backends.validation import Count
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.idealgpt import AskSubQuestions, Conclude, Look, Reason, Summarize

_SUB_QUESTIONS_PER_ROUND = 5


class IdealGPT(Method):
    def __init__(self, rounds: Count = 4) -> None:
        super().__init__()
        self.rounds = rounds
        self.caption = Stage("idealgpt_caption", Summarize, MLLM)
        self.ask = Stage("idealgpt_ask", AskSubQuestions, LLM, (1, rounds))
        self.look = Stage("idealgpt_look", Look, MLLM, (0, rounds * _SUB_QUESTIONS_PER_ROUND))
        self.reason = Stage("idealgpt_reason", Reason, LLM, (min(1, rounds - 1), rounds - 1))
        self.conclude = Stage("idealgpt_conclude", Conclude, LLM, (int(rounds == 1), 1))

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        def look(sub_question: str) -> str:
            return f"{sub_question} Answer: {self.look(image=image, question=sub_question).answer}"

        caption = self.caption(image=image).caption
        evidence: list[str] = []
        analysis = ""
        for rounds_left in reversed(range(self.rounds)):
            asked = self.ask(question=question, caption=caption, evidence=evidence, analysis=analysis).sub_questions
            evidence = evidence + side_by_side(look, asked[:_SUB_QUESTIONS_PER_ROUND])
            weigh = self.reason if rounds_left else self.conclude
            verdict = weigh(question=question, caption=caption, evidence=evidence)
            analysis = verdict.analysis
            if verdict.get("confident") and verdict.answer:
                break
        return dspy.Prediction(answer=verdict.answer, rationale=analysis)
