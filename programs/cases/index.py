"""The nearest of many cases, by the sum of two cosines: of their images and of their questions."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Rows = NDArray[np.intp]


class Index:
    """Cases share images and questions, so each has a row number into the distinct vectors of either.

    Args:
        images: Distinct vectors of length 1, and each case's row.
        questions: Likewise.
        related: For each case, what excludes it from a question that has the same: its pixels, its patient.
        image_weight: Of the images' cosine. The questions' has 1.
    """

    def __init__(
        self,
        images: tuple[Vector, Rows],
        questions: tuple[Vector, Rows],
        related: Sequence[Collection[Hashable]],
        image_weight: float = 1.0,
    ) -> None:
        (self._images, self._image_of), (self._questions, self._question_of) = images, questions
        self._related, self._weight = related, image_weight
        self._cases_of: dict[Hashable, list[int]] = defaultdict(list)
        for case, marks in enumerate(related):
            for mark in marks:
                self._cases_of[mark].append(case)

    def excluded(self, related: Collection[Hashable]) -> list[int]:
        return sorted({case for mark in related for case in self._cases_of.get(mark, ())})

    def nearest(self, image: Vector, question: Vector, excluded: Sequence[int], count: int) -> list[tuple[int, float]]:
        """Cases with their nearness, the nearest first. Of equals, the earlier case comes first."""
        by_image, by_question = (self._images @ image)[self._image_of], (self._questions @ question)[self._question_of]
        nearness = (by_question + self._weight * by_image).round(5)
        nearness[list(excluded)] = -np.inf
        to_reach = np.partition(nearness, -min(count, len(nearness)))[-count:][0]
        cases = np.flatnonzero((nearness >= to_reach) & (nearness > -np.inf))
        best = cases[np.argsort(-nearness[cases], kind="stable")][:count]
        return [(int(case), round(float(nearness[case]), 5)) for case in best]

    def nearest_to_case(self, case: int, count: int) -> list[tuple[int, float]]:
        """As if the case were a new question, with its own image and patient left out."""
        image, question = self._images[self._image_of[case]], self._questions[self._question_of[case]]
        return self.nearest(image, question, self.excluded(self._related[case]), count)
