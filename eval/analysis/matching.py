"""Finds a question of one run in another, whatever its id and place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eval.analysis.rows import StudyRow
from eval.questions import Question


@dataclass(frozen=True, slots=True)
class _Image:
    name: str
    digests: frozenset[str]
    """Of its file and of its pixels, so that it is known under another window and in another format."""

    def is_named_as(self, other: "_Image") -> bool:
        """Other people's files name images by their own paths, or not at all."""
        short, long = sorted((f"/{own.name}".casefold().replace("\\", "/") for own in (self, other)), key=len)
        return short == "/" or long.endswith(short) or long.rpartition(".")[0].endswith(short)

    def is_same(self, other: "_Image") -> bool:
        return bool(self.digests & other.digests) if self.digests and other.digests else self.is_named_as(other)


@dataclass(frozen=True, slots=True)
class Traits:
    """All that a run knows of what was asked."""

    id: str
    text: tuple[str, str]
    options: frozenset[str]
    """Without their order, which a control shuffles."""
    images: tuple[_Image, ...]

    def fits(self, other: "Traits") -> bool:
        if self.options and other.options and self.options != other.options:
            return False
        return all(map(_Image.is_same, self.images, other.images))

    def joined(self, other: "Traits") -> "Traits":
        """With what only `other` knows, so that a file of predictions cannot hide that two later runs differ."""
        images = [
            _Image(a.name or b.name, a.digests | b.digests) for a, b in zip(self.images, other.images, strict=False)
        ]
        rest = max(self.images, other.images, key=len)[len(images) :]
        return replace(self, options=self.options or other.options, images=(*images, *rest))


def traits_of(rows: Sequence[StudyRow]) -> list[Traits]:
    questions = [Question.of(row) for row in rows]
    digests = [[_digests(scan) for scan in (row["scan"], *row.get("more_scans", ()))] for row in rows]
    # With swapped images, a question's own image was shown for another question.
    by_name = {asked.shown or asked.image: own[0] for asked, own in zip(questions, digests, strict=True) if own[0]}
    traits = []
    for question, own in zip(questions, digests, strict=True):
        known = dict(enumerate([by_name.get(question.image, frozenset())] if question.shown or not own[0] else own))
        images = tuple(_Image(name, known.get(at, frozenset())) for at, name in enumerate(question.images))
        text = _plain(question.question), _plain(question.reference or "")
        traits.append(Traits(question.id, text, frozenset(map(_plain, question.options.values())), images))
    return traits


def match(wanted: Sequence[Traits], offered: Sequence[Traits]) -> dict[int, int]:
    """For each wanted question that is offered, its place there. Ids only settle ties."""
    by_id = {(own.text, own.id): at for at, own in enumerate(offered)}
    places = {
        index: at
        for index, own in enumerate(wanted)
        if (at := by_id.get((own.text, own.id))) is not None and own.fits(offered[at])
    }
    taken, free = set(places.values()), dict[tuple[str, str], list[int]]()
    for at, own in enumerate(offered):
        if at not in taken:
            free.setdefault(own.text, []).append(at)
    for index, own in enumerate(wanted):
        alike = [] if index in places else free.get(own.text, [])
        if (at := next((at for at in alike if own.fits(offered[at])), None)) is not None:
            places[index] = at
            alike.remove(at)
    return places


def why_different(one: Sequence[Traits], other: Sequence[Traits]) -> str:
    places = match(one, other)
    by_name = match(*([_without_pixels(own) for own in side] for side in (one, other)))
    if repainted := sorted({other[by_name[index]].images[0].name for index in by_name.keys() - places.keys()}):
        return f"{len(by_name) - len(places)} have images of the same name and different pixels, such as {repainted[0]}"
    if sorted(own.text for own in one) == sorted(own.text for own in other):
        return "the texts agree, but the images or the options do not"
    return f"they have {len(one)} and {len(other)}, and share {len(places)}"


def _without_pixels(traits: Traits) -> Traits:
    return replace(traits, images=tuple(_Image(image.name, frozenset()) for image in traits.images))


def _digests(scan: dict[str, str] | None) -> frozenset[str]:
    return frozenset(scan[key] for key in ("sha256", "file_sha256") if scan and scan.get(key))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
