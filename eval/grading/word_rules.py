"""What an answer's words say of its grade. They settle the plain cases, and a model is asked about the rest."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from itertools import pairwise

from backends.prompting.parsing import is_refusal
from backends.prompting.words import words
from eval.grading import closed
from eval.grading.clauses import Clause, clauses, is_denial, is_unsure
from eval.grading.terms import LISTED, are_rivals, broader, content, family, terms

_VAGUE = set(
    words(
        "lesion abnormality abnormal disease disorder condition finding structure tissue organ body human medical "
        "imaging pathology process change problem thing something diagnosis specific various cell system factor "
        "treatment therapy promote section close up typical example gross specimen"
    )
)
_ITEM_BREAK = re.compile(r"[,;，、和]|\band\b|\bwith\b", re.IGNORECASE)
_LIST_BREAK = re.compile(r"(?:[,/、和]|\band\b)\s*\w")
_PLACES = {"organ", "region", "side", "height", "depth", "lobe"}
_LOOKS = _PLACES | {"size", "shape", "shade", "amount", "modality", "plane"}
_MOST_TERMS_FOR_ONE = 3
_LONGEST_READ = 4000
_COUNTS = {"bilateral": "2", "pair": "2", "single": "1", "no": "0", "none": "0"}
_NOTHING = (["none"], ["nothing"], ["not"])
_ASKS_FOR_SEVERAL = re.compile(r"\b(?:are|organs|structures|findings|diseases|abnormalities)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    settled: int | None = None
    hedged: bool = False
    """It offers several guesses."""
    shares: bool = False
    """It has a telling term of the reference, which the question did not give away."""
    whole: bool = False
    """It has all of them."""


def read(question: str, reference: str, answer: str) -> Reading:
    if words(answer) and words(answer) == words(reference):
        return Reading(4)
    answer = answer[:_LONGEST_READ]
    said = clauses(answer)
    if not said or is_refusal(answer) or words(answer) == words(question):
        return Reading(1)
    if (wanted := closed.polarity(reference)) is not None:
        verdicts = closed.verdicts(question, answer)
        return Reading(_grade_of(verdicts, wanted) if verdicts else None)
    if options := closed.offered(question, reference):
        if (picked := closed.picks(question, options, answer)) is not None:
            return Reading(_grade_of(picked, 0))
        if any(option <= set(content(answer)) for option in options):
            return Reading()
    return _Open(question, reference, answer, said).read()


def _grade_of(picked: Set[int], right: int) -> int:
    return 1 if right not in picked else 4 if len(picked) == 1 else 2


class _Open:
    """An answer to an open question. What the question already says counts neither for it nor against it."""

    def __init__(self, question: str, reference: str, answer: str, said: list[Clause]) -> None:
        self.question, self.reference, self.answer = question, reference, answer
        self.asked = set(content(question))
        self.expected = content(reference) or terms(reference)
        self.wanted = self._telling(self.expected)
        if "absent" in self.asked:
            said = [replace(clause, affirmed=clause.affirmed or clause.denied, denied=[]) for clause in said]
        self.said = said
        self.given = [term for clause in said for term in clause.affirmed]
        telling = [clause for clause in said if set(clause.affirmed) - self.asked - _VAGUE] or said
        self.lead = [term for clause in said if clause.sentence <= telling[0].sentence for term in clause.affirmed]
        """The terms up to the end of the first sentence that says anything new."""

    def _telling(self, expected: list[str]) -> set[str]:
        return set(expected) - self.asked - _VAGUE or set(expected) - self.asked or set(expected)

    def read(self) -> Reading:
        known = broader(self.given, "kind_of")
        shared = self.wanted & broader(self.given, "kind_of", "part_of")
        shares = bool(shared) and not self._is_only_a_place(shared)
        # Half of all wrong places are on the right side.
        shares &= not self._is_modifier(shared) or set(self.given) - self.asked - _VAGUE <= set(self.expected)
        # One word of a long description is no part of it.
        shares &= len(shared) * _MOST_TERMS_FOR_ONE >= len(self.wanted) or bool(
            "," in self.reference or "finding" in map(family, shared)
        )
        return Reading(self._settled(shares), self._hedged(), shares, self.wanted <= known)

    def _settled(self, shares: bool) -> int | None:
        if not self.expected:
            return 1
        if terms(self.answer) == terms(self.reference) or self._quotes_the_reference():
            return 4
        if (count := self._count()) is not None:
            return 4 if count == self.expected[0] else 1
        if any(map(is_denial, self.expected)):
            return 4 if self.expected in _NOTHING and self._finds_nothing() else None
        new = set(self.given) - self.asked - _VAGUE
        if not self.wanted & set(self.given) and (not new or is_unsure(self.answer) and not shares):
            return None if any(clause.negated for clause in self.said) and self._may_be_a_denial() else 1
        if self._contradicts():
            return 1
        if self.wanted <= self.asked:
            return 4 if set(self.given) == set(self.expected) else None
        if self._sizes_something_else():
            return None
        whole = self.wanted <= broader(self.lead, "kind_of")
        if not whole and not self._has_an_item() and not (shares and self._is_a_part(new)):
            return None if shares or not self._has_no_paraphrase() else 1
        return 2 if self._hedged() else self._among_rivals(4 if whole else 3)

    def _sizes_something_else(self) -> bool:
        """As "a large effusion beside the heart" does for "enlarged heart"."""
        if [family(term) for term in self.expected] != ["size", "organ"] or self.wanted != set(self.expected):
            return False
        return self.wanted not in [set(pair) for pair in pairwise(self.given)]

    def _quotes_the_reference(self) -> bool:
        """For long references that hold a negation or a comparison of their own."""
        quoted, said = (" ".join(words(text)) for text in (self.reference, self.answer))
        before, found, _ = f" {said} ".partition(f" {quoted} ")
        plain = not any(is_denial(word) or word == "or" for word in before.split())
        return bool(found) and plain and quoted.count(" ") >= 3 and not self.wanted <= self.asked

    def _has_an_item(self) -> bool:
        """It has one item of a reference that is a list, or names a part of the reference: "brain" for "head"."""
        if self.wanted <= broader(self.lead, "kind_of", "part_of") and not self._rivals(self.lead):
            return True
        items = (self._telling(own) for item in _ITEM_BREAK.split(self.reference) if (own := content(item)))
        known = broader(self.lead, "kind_of")
        held = (item for item in items if item <= known and item - self.asked)
        return any(not self._is_modifier(item) and not self._is_only_a_place(item) for item in held)

    def _is_a_part(self, new: set[str]) -> bool:
        """It says less than the reference, or has its modality, or has its finding with no other kind named."""
        if new <= set(self.expected):
            return self.reference.isascii() or len(new) > 1  # Many Chinese words share one character.
        for clause in self.said[:1]:
            for at, term in enumerate(clause.affirmed):
                kinds = {family(own) for own in set(clause.affirmed[:at]) & new - set(self.expected)}
                if term in self.wanted and (
                    family(term) == "modality" or family(term) == "finding" and kinds <= _LOOKS
                ):
                    return True
        return False

    def _has_no_paraphrase(self) -> bool:
        """The table knows every way to name a plane or a modality."""
        return all(family(term) in ("number", "plane", "modality", "weighting", "side") for term in self.wanted)

    def _is_only_a_place(self, shared: set[str]) -> bool:
        """Unless the question asks where, "brain" is no part of "brain edema", though "lung" is of "left lung"."""
        places = {term for term in self.wanted if family(term) in _PLACES or term in ("lobe", "hemisphere")}
        return shared <= places != self.wanted and "where" not in words(self.question)

    def _is_modifier(self, item: set[str]) -> bool:
        return all(family(term) in ("side", "height") for term in item)

    def _may_be_a_denial(self) -> bool:
        """As "not malignant" is for "benign"."""
        denied = {term for clause in self.said for term in clause.denied}
        return bool(denied - self.asked) and not self.wanted <= denied and not is_unsure(self.answer)

    def _count(self) -> str | None:
        """The number that the answer gives in other words than numerals."""
        if len(self.expected) > 1 or not self.expected[0].isdigit():
            return None
        said = content(self.answer)
        return None if any(map(str.isdigit, said)) else next((_COUNTS[term] for term in said if term in _COUNTS), None)

    def _finds_nothing(self) -> bool:
        return self.said[0].negated or "normal" in self.said[0].affirmed

    def _rivals(self, among: list[str]) -> list[str]:
        own = set(self.expected)
        return [
            term
            for term in among
            if term not in self.asked | own
            and (kin := [other for other in self.wanted if family(other) == family(term)])
            and all(are_rivals(term, other) for other in kin)
        ]

    def _contradicts(self) -> bool:
        """An entailment model is nearly blind to one swapped term in a sentence that otherwise matches."""
        known = broader(self.given, "kind_of", "part_of")
        led = broader(self.lead, "kind_of", "part_of")
        denied = {term for clause in self.said if clause.negated for term in clause.denied} - known
        if self.wanted <= denied or (self.wanted & denied and not _ITEM_BREAK.search(self.reference)):
            return True
        for kind in {family(term) for term in self._rivals(self.lead)}:
            own = {term for term in self.wanted if family(term) == kind}
            # A wrong organ or finding may stand beside a right part of the reference. A wrong side spoils all.
            beside = kind in LISTED and any(family(term) not in _PLACES for term in (self.wanted - own) & known)
            if not own & (led if own == self.wanted else known) and not beside:
                return True
        sides = [term for term in self.expected if family(term) == "side"]
        if len(set(sides)) > 1 and sides[0] not in known and known & set(sides):
            return True
        return self._swaps()

    def _swaps(self) -> bool:
        """The right terms in the wrong places: "left lung, right kidney", or "vein to artery"."""
        wanted, given = (set(pairwise(own)) for own in (self.expected, self.given))
        for one, noun in wanted - given:
            for other in set(self.expected):
                if family(one) not in ("organ", "finding") and are_rivals(one, other):
                    if (other, noun) in given - wanted and not are_rivals(other, noun):
                        return True
        links = [
            {(own[at - 1], own[at + 1]) for at in range(1, len(own) - 1) if own[at] in ("to", "into", "than")}
            for own in (terms(self.reference), terms(self.answer))
        ]
        return any((end, start) in links[1] for start, end in links[0] - links[1])

    def _hedged(self) -> bool:
        """Whether the clause that holds the reference, or else the first, has different guesses around an "or"."""
        if "or" in self.expected or len(_ITEM_BREAK.split(self.reference)) > 1 and "how" in words(self.question):
            # Treatments that a reference lists are alternatives themselves.
            return False
        clause = next((own for own in self.said if self.wanted & set(own.affirmed)), self.said[0])
        said = clause.affirmed
        for at in (at for at in range(1, len(said) - 1) if said[at] in ("or", "versus", "vs")):
            pair = said[at - 1], said[at + 1]
            alike = any(one in broader([other], "kind_of") for one, other in (pair, pair[::-1]))
            # In "pneumonia caused by a virus or a bacterium" the guesses are about something else.
            apart = re.search(r"\b(?:caused|due|from|with|in|by|of)\b.*\bor\b", self._after_reference(clause), re.I)
            if not alike and not apart:
                return True
        return False

    def _after_reference(self, clause: Clause) -> str:
        said = terms(clause.text)
        return " ".join(said[max((at for at, term in enumerate(said) if term in self.wanted), default=len(said)) :])

    def _among_rivals(self, grade: int) -> int | None:
        """The reference is there. Is it the answer, one of a list, or mentioned in passing?"""
        rivals = self._rivals(self.lead)
        if not rivals:
            return grade
        listed = any(
            set(rivals) & set(own.affirmed) and self.wanted & set(own.affirmed) and _LIST_BREAK.search(own.text)
            for own in self.said
        )
        if listed and set(self.lead) - self.asked <= {*rivals, *self.expected}:
            return 3 if _ASKS_FOR_SEVERAL.search(self.question) and len(set(rivals)) <= len(self.wanted) else 2
        kind = family(rivals[0])
        first = next(term for term in self.lead if family(term) == kind and term not in self.asked)
        if first not in rivals:
            return grade
        if kind in LISTED and any(family(term) != kind for term in self.wanted):
            return None
        return 2 if listed else 1
