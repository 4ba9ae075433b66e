"""Command: write a page on which a person grades answers blind."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.page.assembly import packed, page_path, whole_number, write_page
from eval.records import Question, Record

if TYPE_CHECKING:
    from eval.analysis.scored import Group
    from eval.page.gallery import Gallery

_IMAGE_SIDE = 2048
_SHOWN = ("question", "context", "options", "reference", "alternatives")
"""Never an id, a file's name or a further column, which could name a patient or hint at the answer."""
_HELP = """Writes one offline page on which a colleague grades the runs' answers, without knowing whose they are.
mccot calibrate grades=FILE reads the CSV file that the page saves.

  mccot review last
  mccot review slake-direct slake-mccot limit=100 out=review.html

  out=FILE.html  default: review.html
  limit=N        a seeded sample of this many questions, with each run's answer to them
  seed=N         for the sample and the order; default: 0
  images=FOLDER  looks there for images that have moved; images=false leaves them out"""


def write_review(
    paths: Sequence[str | Path], out: Path, *, limit: int | None = None, seed: int = 0, images: bool | Path = True
) -> tuple[Path, str]:
    """Returns the key's file, which stays with the researcher, and a line on what the page holds."""
    from eval.analysis.blinding import blind, write_key
    from eval.analysis.differences import log_notes
    from eval.analysis.study import open_study
    from eval.outputs import refuse_overwriting
    from eval.page.gallery import Gallery

    refuse_overwriting(out, paths)
    groups = open_study(paths, paired=False, graded=False)
    items, key = blind(groups, limit, seed)
    if not items:
        raise UserError("These runs have no answer to grade: all failed or are empty.")
    gallery, shown = Gallery(images, _IMAGE_SIDE), []
    sources = {group: _sources(group) for group in groups}
    for item in items:
        question = item.group.questions[item.index]
        cells = {name: text for name, text in question.columns().items() if name in _SHOWN}
        pictures = [
            _image(sources[item.group].get((item.index, at), []), gallery) for at in range(len(question.images))
        ]
        shown.append({"code": item.code, **cells, "answer": item.answer, "images": pictures})
    file = write_key(key, out)
    write_page(out, "review.html", [packed("index", {"review": key["review"], "items": shown}), *gallery.blocks()])
    log_notes(groups)
    gallery.warn()
    answers = [answer for run in key["runs"] for answer in run["answers"]]
    summary = f"{len(items)} distinct answers to {len({(item.group, item.index) for item in items})} questions"
    if lacking := sum(answer["item"] is None for answer in answers):
        summary += f". {lacking} failed or empty answers are not shown, and will count as grade 1"
    if bare := sum(not any(image["pictures"] for image in own["images"]) for own in shown):
        summary += f". {bare} answers are shown without an image"
    return file, summary


_Source = tuple[str, str, Record | None, Record, str | None]
"""An image's path, name, record, view and mask."""


def _sources(group: "Group") -> dict[tuple[int, int], list[_Source]]:
    """By question and place, where its own image may be found. All its answers get the same picture."""
    sources: dict[tuple[int, int], list[_Source]] = {}
    for run in sorted(group.runs, key=lambda run: run.folder.manifest["imported"]):
        view, questions, by_name = run.folder.manifest["settings"]["image"], list(map(Question.of, run.rows)), {}
        for question, row in zip(questions, run.rows, strict=True):
            # With swapped images, a question's own was shown for another question.
            by_name[question.shown or question.image] = question.path, row["scan"]
        for index, (question, row) in enumerate(zip(questions, run.rows, strict=True)):
            if question.shown:
                own = [by_name[question.image]] if question.image in by_name else []
            else:
                own = list(zip_longest(question.paths, [row["scan"], *row.get("more_scans", ())]))
            for at, (path, details) in enumerate(own):
                mask = None if at else question.mask_path
                sources.setdefault((index, at), []).append((path, question.images[at], details, view, mask))
    return sources


def _image(sources: Sequence[_Source], gallery: "Gallery") -> Record:
    from eval.page.answers import shown_data

    for source in sources:
        if pictures := gallery.add(*source):
            return {"pictures": pictures, **shown_data(source[2])}
    return {"pictures": []}


def main() -> bool:
    arguments = parser("eval.review", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(
        arguments.parse_args().words, {"out": "review.html", "limit": "null", "seed": "0", "images": "true"}
    )
    if not paths:
        raise UserError("Name at least one run: mccot review RUN out=review.html")
    out, seed = page_path(options["out"]), whole_number("seed", options["seed"], 0)
    limit = None if options["limit"] == "null" else whole_number("limit", options["limit"], 1)

    from eval.page.gallery import image_source

    key, summary = write_review(paths, out, limit=limit, seed=seed, images=image_source(options["images"]))
    print(f"Wrote {out}: {summary}.\nHand over that file alone. Keep {key}, which says whose each answer is.")
    print("When the grades come back: mccot calibrate grades=FILE.csv")
    return True


if __name__ == "__main__":
    run_command(main)
