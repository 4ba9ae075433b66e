"""Solved cases that a method can look up. They are encoded at the first look-up, and only once."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import dspy
import numpy as np
from PIL import Image

from backends.errors import StopRun, UserError
from backends.imaging.images import Scan, View, load_scan
from backends.prompting.message_images import as_image, groups_in
from eval.near_copies import Sketches, sketches
from programs.cases.embedding_cache import stored_or_computed
from programs.cases.index import Index, Rows, Vector
from programs.cases.vote import Thresholds, Vote
from programs.query import Query

logger = logging.getLogger(__name__)

_encoding = threading.Lock()
_MOST_TRIALS = 1000
_IMAGES_A_BATCH, _TEXTS_A_BATCH = 8, 128


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    image: str
    paths: tuple[str, ...]
    digest: str
    """Of its files' contents."""
    question: str
    answer: str
    cluster: str | None = None
    related: tuple[str, ...] = ()
    """See `Query.related`."""


@dataclass(frozen=True)
class Encoder:
    name: str
    revision: str = ""


@dataclass(frozen=True)
class Neighbours:
    cases: list[tuple[Case, float]]
    """With their nearness, the nearest first."""
    left_out: list[str]
    """The ids of the cases on the same pixels or a near copy, or of the same cluster."""


class Archive:
    """`revision` of each encoder is part of the key under which its vectors are kept."""

    def __init__(self, cases: Sequence[Case], view: View, image_encoder: Encoder, text_encoder: Encoder) -> None:
        self.cases, self.view = list(cases), view
        self.image_encoder, self.text_encoder = image_encoder, text_encoder
        self._indexes: dict[float, Index] = {}
        self._thresholds: dict[tuple[float, ...], Thresholds] = {}
        self._sketches = Sketches(())
        self._lock = threading.RLock()

    def nearest(self, image: dspy.Image, question: Query, count: int, image_weight: float = 1.0) -> Neighbours:
        """Never a case on the same pixels or a near copy of them, nor one of the same patient or cluster."""
        index = self._index(image_weight)
        urls = [url for group in groups_in(image) for url in group]
        excluded = index.excluded(
            [*map(_digest, urls), *self._sketches.matching(map(_picture, urls)), *question.related]
        )
        found = index.nearest(self._image_vector(urls), self._text_vectors([question.text])[0], excluded, count)
        return Neighbours(
            [(self.cases[case], near) for case, near in found], [self.cases[case].id for case in excluded]
        )

    def thresholds(self, count: int, image_weight: float, bar: float) -> Thresholds:
        with self._lock:
            if (key := (count, image_weight, bar)) not in self._thresholds:
                self._thresholds[key] = chosen = Thresholds.choose(self.trials(count, image_weight), bar)
                told = "Here a case is near from %.2f. A vote stands %s, and one for yes or no %s."
                logger.info(told, chosen.near, chosen.open, chosen.yes_or_no)
            return self._thresholds[key]

    def trials(self, count: int, image_weight: float) -> list[tuple[Vote, str]]:
        """The vote on each of the archive's own cases, or on evenly spaced ones, with its own image left out."""
        index = self._index(image_weight)
        tried = np.unique(np.linspace(0, len(self.cases) - 1, _MOST_TRIALS).round().astype(int)).tolist()

        def search(_: object) -> list[bytes]:
            return [json.dumps([index.nearest_to_case(case, count) for case in tried]).encode()]

        content = [(case.digest, case.question, case.image, case.related) for case in self.cases]
        key = _digest(repr([content, self.view, self.image_encoder, self.text_encoder, tried, count, image_weight]))
        neighbours = json.loads(stored_or_computed("nearest cases", {key: None}, search, 1)[key])
        trials = [
            (Vote.of([(self.cases[own].answer, near) for own, near in found]), self.cases[case].answer)
            for case, found in zip(tried, neighbours, strict=True)
            if found
        ]
        if not trials:
            raise StopRun("The solved cases are all on one image or one patient. Add cases on at least one more.")
        return trials

    def image_of(self, case: Case) -> dspy.Image:
        return as_image([scan.urls for scan in self._scans_of(case)])

    def _scans_of(self, case: Case) -> list[Scan]:
        """A study is not surveyed: a few evenly spaced slices stand for it."""
        try:
            return [load_scan(path, self.view) for path in case.paths]
        except UserError as error:
            raise StopRun(f"Solved case {case.id}: {error} Mend it, or remove its row.") from error

    def _index(self, image_weight: float) -> Index:
        with self._lock:
            if image_weight not in self._indexes:
                self._indexes[image_weight] = self._indexed(image_weight)
            return self._indexes[image_weight]

    def _indexed(self, image_weight: float) -> Index:
        by_content = {case.digest: case for case in self.cases}
        kind = json.dumps(["hashes, sketches and whole image", asdict(self.image_encoder), asdict(self.view)])
        stored = stored_or_computed(kind, by_content, self._encode_cases, _IMAGES_A_BATCH, "Encoding solved cases")
        hashes, drawn, vectors = zip(*(stored[digest].split(b"\n", 2) for digest in by_content), strict=True)
        self._sketches = Sketches(b" ".join(drawn).decode().split())
        image_of = _rows(list(by_content), [case.digest for case in self.cases])
        related = [
            [*hashes[row].decode().split(), *drawn[row].decode().split(), f"image {case.image}", *case.related]
            for case, row in zip(self.cases, image_of, strict=True)
        ]
        texts = list(dict.fromkeys(case.question for case in self.cases))
        return Index(
            (np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1), image_of),
            (self._text_vectors(texts), _rows(texts, [case.question for case in self.cases])),
            related,
            image_weight,
        )

    def _encode_cases(self, cases: Sequence[Case]) -> list[bytes]:
        """For each case a line of its pixels' hashes, a line of its sketches, and its vector."""
        scans = [self._scans_of(case) for case in cases]
        self._picture_vectors([url for own in scans for scan in own for url in scan.urls])  # In one batch.
        encoded = []
        for own in scans:
            urls = [url for scan in own for url in scan.urls]
            hashes = " ".join([*(scan.details["sha256"] for scan in own), *map(_digest, urls)])
            drawn = " ".join(sketches(map(_picture, urls)))
            encoded.append(f"{hashes}\n{drawn}\n".encode() + self._image_vector(urls).tobytes())
        return encoded

    def _image_vector(self, urls: Sequence[str]) -> Vector:
        mean = self._picture_vectors(urls).mean(0)
        vector: Vector = mean / np.linalg.norm(mean)
        return vector

    def _picture_vectors(self, urls: Sequence[str]) -> Vector:
        def encode(batch: Sequence[str]) -> Vector:
            from backends.local.encoders import embed_images

            return embed_images(self.image_encoder.name, list(map(_picture, batch)))

        # Earlier releases stored vectors of the centre alone, under the encoder's name.
        return _vectors(asdict(self.image_encoder) | {"whole": True}, urls, encode, _IMAGES_A_BATCH)

    def _text_vectors(self, texts: Sequence[str]) -> Vector:
        def encode(batch: Sequence[str]) -> Vector:
            from backends.local.encoders import embed_texts

            return embed_texts(self.text_encoder.name, batch)

        return _vectors(asdict(self.text_encoder), texts, encode, _TEXTS_A_BATCH)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.cases, self.view, self.image_encoder, self.text_encoder)


def _vectors(
    encoder: dict[str, Any], inputs: Sequence[str], encode: Callable[[Sequence[str]], Vector], batch: int
) -> Vector:
    keys = list(map(_digest, inputs))
    kind, by_key = json.dumps(encoder), dict(zip(keys, inputs, strict=True))
    # Questions on one image arrive together, and would each encode it.
    with _encoding:
        found = stored_or_computed(kind, by_key, lambda part: [vector.tobytes() for vector in encode(part)], batch)
    return np.frombuffer(b"".join(found[key] for key in keys), np.float32).reshape(len(keys), -1)


def _rows(distinct: Sequence[str], each: Sequence[str]) -> Rows:
    places = {value: place for place, value in enumerate(distinct)}
    return np.array([places[value] for value in each], np.intp)


def _picture(url: str) -> Image.Image:
    picture: Image.Image = dspy.Image(url).to_pil()
    return picture


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
