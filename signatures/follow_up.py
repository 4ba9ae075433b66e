"""The stages that follow any method whose answer cannot be scored as it is."""

import dspy


class FinishAnswer(dspy.Signature):
    """This reply was cut off before it concluded. Do not reason any further. Give only the final answer to the question, in a few words."""

    image: dspy.Image | None = dspy.InputField(default=None)
    unfinished_reply: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="the final answer")


class NameChosenOption(dspy.Signature):
    """Which option does this reply choose? Do not answer the question anew. Give only that option's letter, or "None" if the reply chooses no single option."""

    image: dspy.Image | None = dspy.InputField(default=None)
    question: str = dspy.InputField()
    reply: str = dspy.InputField()
    letter: str = dspy.OutputField(desc="the letter")
