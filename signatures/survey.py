"""The survey, which looks through a whole study before a method sees part of it."""

import dspy


class SurveySlice(dspy.Signature):
    """This is one slice or frame of a study. Does this very picture show the finding or the structure that the question asks about?"""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: bool = dspy.OutputField()


class SurveyTile(dspy.Signature):
    """This is one field of a pathology slide. Does this very field show something that the question asks about, and so deserve a closer look?"""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: bool = dspy.OutputField()
