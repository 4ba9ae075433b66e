"""DDCoT: the LLM answers the sub-questions that it can, and the MLLM the rest."""

import dspy

from backends.prompting.adapter import Unreadable
from backends.roles import LLM, MLLM
from backends.steps import annotate, side_by_side
from programs.method import Method
from programs.stage import Stage
from signatures.baselines.ddcot import Decompose, Integrate, Look

_UNRESOLVED = ("uncertain", "insufficient", "cannot be determined", "not provide", "not possible")


class DDCoT(Method):
    def __init__(self) -> None:
        super().__init__()
        self.decompose = Stage("ddcot_decompose", Decompose, LLM)
        self.look = Stage("ddcot_look", Look, MLLM, (0, None))
        self.integrate = Stage("ddcot_integrate", Integrate, LLM)

    def forward(self, image: dspy.Image, question: str, context: str = "") -> dspy.Prediction:
        def resolve(pair: tuple[str, str]) -> str:
            sub_question, sub_answer = pair
            if any(marker in sub_answer.lower() for marker in _UNRESOLVED):
                sub_answer = self.look(image=image, question=sub_question).answer
            return f"{sub_question} Answer: {sub_answer}"

        try:
            parts = self.decompose(question=question)
        except Unreadable as unreadable:
            annotate("The raw reply is handed on, and the image is not consulted.")
            pairs = [unreadable.text]
        else:
            pairs = side_by_side(resolve, list(zip(parts.sub_questions, parts.sub_answers, strict=False)))
        return self.integrate(question=question, sub_answers=pairs)
