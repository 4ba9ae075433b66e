"""The stage that `mccot_cases` adds."""

import dspy


class CompareWithCases(dspy.Signature):
    """The solved cases are other patients, so their answers may not hold here. Answer the question about the new image."""

    images: list[dspy.Image] = dspy.InputField()
    solved_cases: str = dspy.InputField()
    new_image: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
