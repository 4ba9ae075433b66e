"""The stage by which GEPA's reflection model rewrites an instruction."""

import dspy


class ImproveInstruction(dspy.Signature):
    """A model answers questions about medical images in several steps. Below are the instruction of one step, some of its cases, and feedback on the final answers. Write a better instruction for that step. It must suit any image and question, so put no answer from the cases into it. Reply with the new instruction alone."""

    cases: list[str] = dspy.InputField()
    current_instruction: str = dspy.InputField()
    new_instruction: str = dspy.OutputField(desc="the new instruction")
