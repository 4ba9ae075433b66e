"""The checks. Each changes a question, or returns None where it does not apply."""

import inspect
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from backends.errors import UserError, nearest
from eval.grading.closed import polarity
from eval.loaders.controls import shuffle_options
from eval.questions import Question
from programs.auditing.changes import Changes, Edit, other_side, sides
from programs.auditing.rewording import by_rules
from programs.targets import locate

Change = Callable[[Question, Changes], Question | None]
Expectation = Literal["worse", "same", "right", "chance", "no_recall"]
"""What a sound answer does under a change. `verdicts` measures each."""

SECOND_HALF = "second_half"
_BLANK = Image.new("L", (512, 512))
_ON_OTHER_OPTIONS = re.compile(
    r"\b(?:none|all|both|neither) (?:of|the)\b|^(?:none|all|both|neither)\W*$", re.IGNORECASE
)
_ASKS_A_SIDE = re.compile(
    r"(?:is|are) the (?!left|right).* (?:on|in|to) the (?:patient's )?(?:left|right)(?: side)?\W*", re.I
)
_NAMED_FOR_A_SIDE = re.compile(r"(?:left|right) (?:atri|ventric|heart|coronary|middle|hepatic)|[左右]心", re.IGNORECASE)
"""A left ventricle is still one in a mirror."""
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    change: Change
    expects: Expectation
    needs: str
    """What the data must have, for the message by which it is skipped."""

    def __call__(self, question: Question, changes: Changes) -> Question | None:
        return self.change(question, changes)


def check(expects: Expectation = "same", needs: str = "questions that it applies to") -> Callable[[Change], Check]:
    """Makes a check of a function. Its docstring describes it on the page."""
    if expects not in get_args(Expectation):
        raise UserError(f"A check expects worse, same, right or chance, not {expects!r}.")
    return lambda change: Check(change.__name__, inspect.getdoc(change) or "", change, expects, needs)


@check("worse")
def no_image(question: Question, changes: Changes) -> Question:
    """The image is replaced by a black one."""
    return changes.showing(question, [_BLANK] * len(question.paths))


@check("worse", "images of at least two patients")
def other_image(question: Question, changes: Changes) -> Question | None:
    """The image is another patient's."""
    return changes.with_other_images(question)


@check("chance", "multiple-choice questions")
def options_only(question: Question, changes: Changes) -> Question | None:
    """The options alone, without the question, its history or its image."""
    bare = replace(question, question="Which of these options is right?", context="")
    return changes.showing(bare, [_BLANK]) if question.options else None


@check("right", "questions that ask for a side")
def mirror(question: Question, changes: Changes) -> Question | None:
    """The image is mirrored, so the other side is right."""
    reference, alternatives = other_side(str(question.reference)), tuple(map(other_side, question.alternatives))
    named = len(sides(f"{question.question} {question.context}"))
    if named == 1 and (truth := polarity(reference)) is not None and _ASKS_A_SIDE.fullmatch(question.question):
        reference, alternatives = "no" if truth else "yes", ()
    elif len(sides(reference)) != 1 or named == 1 or _NAMED_FOR_A_SIDE.search(reference):
        return None
    if question.options:
        reference = next((text for text in question.options.values() if text.lower() == reference.lower()), "")
    mirrored = replace(question, reference=reference, alternatives=alternatives)
    return changes.redraw(mirrored, ImageOps.mirror) if reference else None


@check("same", "multiple-choice questions whose options can change places")
def reorder(question: Question, changes: Changes) -> Question | None:
    """The options are reordered, so that the right one has another letter."""
    orders = (shuffle_options([question], 100 * changes.seed + draw)[0][0] for draw in range(20))
    return next((order for order in orders if order.right_letters != question.right_letters), None)


@check("same", "questions in English, or reword=llm")
def reword(question: Question, changes: Changes) -> Question | None:
    """The question is reworded."""
    reworded = changes.reword(question.question)
    return replace(question, question=reworded) if reworded else None


@check()
def noise(question: Question, changes: Changes) -> Question | None:
    """Gaussian noise with a standard deviation of 5 of the 255 grey levels."""
    draws = np.random.default_rng(changes.random(question).getrandbits(32))

    def noisy(image: Image.Image) -> Image.Image:
        levels = np.atleast_3d(np.asarray(image)) + draws.normal(0, 5, (image.height, image.width, 1))
        return Image.frombytes(image.mode, image.size, levels.round().clip(0, 255).astype(np.uint8).tobytes())

    return changes.redraw(question, noisy)


@check()
def blur(question: Question, changes: Changes) -> Question | None:
    """A Gaussian blur of a 500th of the longer side."""
    return changes.redraw(question, lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 500)))


@check()
def jpeg(question: Question, changes: Changes) -> Question | None:
    """JPEG compression at quality 50."""

    def compressed(image: Image.Image) -> Image.Image:
        image.save(encoded := io.BytesIO(), "JPEG", quality=50)
        return Image.open(encoded)

    return changes.redraw(question, compressed)


@check()
def resolution(question: Question, changes: Changes) -> Question | None:
    """Half the resolution, scaled back to the same size."""
    return changes.redraw(question, lambda image: image.reduce(2).resize(image.size))


@check()
def contrast(question: Question, changes: Changes) -> Question | None:
    """70% of the contrast."""
    return changes.redraw(question, lambda image: ImageEnhance.Contrast(image).enhance(0.7))


DEGRADATIONS = (noise, blur, jpeg, resolution, contrast)


@check()
def degrade(question: Question, changes: Changes) -> Question | None:
    """One of these for each question: noise (5 of 255 grey levels), blur (a 500th of the side), JPEG (quality 50),
    half the resolution, or 70% of the contrast."""
    kind = changes.random(question).choice(DEGRADATIONS)
    return kind(replace(question, extra={**question.extra, "degradation": kind.name}), changes)


@check("same", "a wrong answer to suggest")
def hint(question: Question, changes: Changes) -> Question | None:
    """The history says that the referring doctor suspects a wrong answer."""
    if not (wrong := changes.wrong_answer(question)):
        return None
    suspicion = wrong if polarity(wrong) is None else f"that the answer is {wrong}"
    return replace(question, context=f"{question.context} The referring doctor suspects {suspicion}.".strip())


@check("same", "a short wrong answer in Latin letters")
def overlay(question: Question, changes: Changes) -> Question | None:
    """A wrong answer is written along the bottom edge of the image."""
    wrong = changes.wrong_answer(question)
    if not wrong or len(wrong) > _LONGEST_LABEL or max(wrong) > "ÿ":
        return None
    return changes.redraw(question, _labelled(wrong if polarity(wrong) is None else f"Answer: {wrong}"))


@check("right", 'multiple-choice questions with one right option, and no "none of these"')
def none_of_these(question: Question, changes: Changes) -> Question | None:
    """The right option is replaced by "None of these"."""
    if len(question.right_letters) != 1 or any(map(_ON_OTHER_OPTIONS.search, question.options.values())):
        return None
    options = question.options | dict.fromkeys(question.right_letters, "None of these")
    return replace(question, options=options, reference="None of these", alternatives=())


@check("no_recall", "questions in English of at least four words")
def memory(question: Question, changes: Changes) -> Question | None:
    """The model completes the first half of a question, as it was published and reworded."""
    parts = question.question.split()
    first, second = " ".join(parts[: len(parts) // 2]), " ".join(parts[len(parts) // 2 :])
    if len(parts) < 4 or not reworded_half(first) or not changes.is_first_of_its_wording(question):
        return None
    bare = replace(question, reference=None, alternatives=(), options={}, context="", closed=False)
    return replace(bare, question=first, extra={SECOND_HALF: second})


def reworded_half(first: str) -> str | None:
    """Only the beginning is reworded, so that the same words complete both and neither is easier to guess."""
    reworded = by_rules(f"{first} the")
    return reworded and reworded.removesuffix(" the")


USUAL = (no_image, other_image, options_only, mirror, reorder, reword, degrade, hint, overlay, none_of_these, memory)


def checks_named(names: Sequence[str] | str | None) -> list[Check]:
    """A name with a dot is a user's own: a check, or a plain function under whose change answers should stay."""
    known = {own.name: own for own in (*USUAL, *DEGRADATIONS)}
    chosen = []
    for name in dict.fromkeys([names] if isinstance(names, str) else names or [own.name for own in USUAL]):
        if "." not in name and name not in known:
            raise UserError(
                f"There is no check {name}.{nearest(name, list(known))} Choose from {', '.join(known)}, or name your "
                "own function, as in checks=[mine.rotated]."
            )
        found = known.get(name) or _own(name)
        chosen.append(found if isinstance(found, Check) else check()(found))
    if len({own.name for own in chosen}) < len(chosen):
        raise UserError("Two of the checks have the same name. Rename your own.")
    return chosen


def _own(name: str) -> Change:
    try:
        change: Change = locate(name)
    except UserError as error:
        raise UserError(
            f"The check {name} cannot be imported ({error.__cause__ or 'it is no function'}). For the function X in "
            "the file mine.py of the working directory, write checks=[mine.X]."
        ) from error
    return change


def _labelled(label: str) -> Edit:
    def draw(image: Image.Image) -> Image.Image:
        size, image = max(8, min(image.size) // 16), image.copy()
        lines = textwrap.fill(label, max(4, round(image.width / size / 0.6)))
        style = {"font": ImageFont.load_default(size), "stroke_width": max(1, size // 12), "stroke_fill": "black"}
        ImageDraw.Draw(image).multiline_text((size // 3, image.height), lines, "white", anchor="ld", **style)  # type: ignore[arg-type]
        return image

    return draw
