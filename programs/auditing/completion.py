"""The method of the check for memory."""

from functools import partial

import dspy

from backends.roles import LLM, MLLM
from eval.runs.recipe import Recipe
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from programs.variants import stage_prompts
from signatures.audit import CompleteQuestion


class Completion(Method):
    """Each model of the audited method completes the question. The answer has a line for each."""

    def __init__(self, roles: list[str]) -> None:
        super().__init__()
        seeing = CompleteQuestion.prepend("image", dspy.InputField(), dspy.Image)
        self.completers = [
            Stage(f"complete_{role}", seeing if role == MLLM else CompleteQuestion, role, concludes=False)
            for role in roles
        ]

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        halves = [
            stage(question=question, **({"image": image} if stage.role == MLLM else {})).second_half
            for stage in self.completers
        ]
        return dspy.Prediction(answer="\n".join(halves))


def completion_recipe(roles: set[str]) -> Recipe:
    build = partial(Completion, ordered := [role for role in (MLLM, LLM) if role in roles])
    options = {"_target_": f"{__name__}.Completion", "roles": ordered}
    return Recipe(build, options, "paper", stage_prompts(build()), label="completion")
