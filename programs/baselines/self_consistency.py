"""Self-consistency: sample a method several times, and take its commonest answer."""

import dspy

from backends.validation import Amount, Count
from programs.baselines.direct import Direct
from programs.method import Method
from programs.query import Query
from programs.voting import commonest, draw_samples


class SelfConsistency(Method):
    """Its prediction's `confidence` is the winner's share of the samples.

    Args:
        wraps: The method to sample, in all of its stages. `direct` by default.
        samples: How often.
        temperature: None takes each model's own, or 0.7 where that is 0.
    """

    def __init__(self, wraps: Method | None = None, samples: Count = 5, temperature: Amount | None = None) -> None:
        super().__init__()
        self.wraps = Direct() if wraps is None else wraps
        self.samples = samples
        self.temperature = temperature
        self.shows_cases = self.wraps.shows_cases
        self.count_repeats(samples)

    def roles(self) -> set[str]:
        return self.wraps.roles()

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        answers = draw_samples(lambda _: self.wraps(image, question), self.samples, self.temperature)
        return commonest(list(answers.values()), question, self.samples)
