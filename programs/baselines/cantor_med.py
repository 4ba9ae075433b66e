"""Cantor-med: the MLLM assigns tasks, carries them out as each specialist, and concludes."""

import re
from collections.abc import Mapping

import dspy

from backends.prompting.replies import Unreadable
from backends.roles import MLLM
from backends.steps import annotate, side_by_side
from programs.method import Method
from programs.query import Query
from programs.specialists import load_specialists
from programs.stage import Stage
from signatures.baselines.cantor_med import Decide, Execute, Synthesize
from signatures.mccot import ASSIGN_LEADS, with_tasks

_ECHOED_LAYOUT = re.compile(r"<.*>|the task for \w+\b(, or .*)?\.?", re.IGNORECASE | re.DOTALL)


class CantorMed(Method):
    def __init__(self, specialists: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.specialists = load_specialists() if specialists is None else dict(specialists)
        self.decide = Stage("cantor_med_decide", with_tasks(Decide, self.specialists), MLLM, leads=ASSIGN_LEADS)
        self.execute = Stage("cantor_med_execute", Execute, MLLM, (0, len(self.specialists)))
        self.synthesize = Stage("cantor_med_synthesize", Synthesize, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        try:
            decision = dict(self.decide(image=image, question=question, specialists=self.specialists).items())
        except Unreadable as unreadable:
            annotate("The raw reply serves as the supporting material.")
            decision = {"rationale": unreadable.text}
        active = [
            name for name in self.specialists if decision.get(name) and not _ECHOED_LAYOUT.fullmatch(decision[name])
        ]

        def execute(name: str) -> str:
            done = self.execute(image=image, specialist=name, task=decision[name], config={"specialist": name})
            return f"{decision[name]} Finding: {done.finding}"

        material = {"approach": decision["rationale"], **dict(zip(active, side_by_side(execute, active), strict=True))}
        return self.synthesize(image=image, question=question, supporting_material=material)
