"""Debate: several agents answer, revise after reading one another, and vote."""

from functools import partial

import dspy

from backends.roles import MLLM
from backends.validation import Amount, Count
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from programs.voting import commonest, draw_samples
from signatures.baselines.debate import OpenDebate, ReviseAnswer


class Debate(Method):
    """Each agent is the MLLM, sampled by itself.

    Args:
        agents: How many take part.
        rounds: How often each speaks, its first answer included.
        temperature: None takes the model's own, or 0.7 where that is 0.
    """

    def __init__(self, agents: Count = 3, rounds: Count = 2, temperature: Amount | None = None) -> None:
        super().__init__()
        self.agents, self.rounds, self.temperature = agents, rounds, temperature
        self.open = Stage("debate_open", OpenDebate, MLLM, (agents, agents))
        self.revise = Stage("debate_revise", ReviseAnswer, MLLM, (agents * (rounds - 1),) * 2)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        views: dict[int, dspy.Prediction] = {}

        def speak(agent: int, round_: int) -> dspy.Prediction:
            config = {"specialist": f"agent {agent + 1}", "seed": round_}
            if not views:
                return self.open(image=image, question=question, config=config)
            stated = {number: f"{view.rationale} Answer: {view.answer}".strip() for number, view in views.items()}
            own = stated.pop(agent, "")
            return self.revise(
                image=image, question=question, your_last_view=own, other_views=list(stated.values()), config=config
            )

        for round_ in range(self.rounds):
            views = draw_samples(partial(speak, round_=round_), self.agents, self.temperature)
        return commonest(list(views.values()), question, self.agents)
