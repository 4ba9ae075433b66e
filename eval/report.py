"""Command: write runs as one HTML page that opens offline."""

from collections.abc import Sequence
from pathlib import Path

from backends.errors import UserError
from eval.command import parser, paths_and_options, run_command
from eval.page.assembly import page_path, whole_number, write_page

_IMAGE_SIDE = 1024
_MOST_QUESTIONS = 2500
_HELP = """Writes one self-contained page with scores, breakdowns and every question's steps. Runs of different sizes
are compared on the questions that they share.

  mccot report last
  mccot report slake-direct slake-mccot out=slake.html
  mccot report runs/scans-* images=false 'share=[site]'

  out=FILE.html  default: report.html
  images=false   leaves the images out
  images=FOLDER  looks there for images that have moved
  questions=N    lists a sample of this many in a larger study (2500). Scores still cover all
  share=[A,B]    further columns of your own data to show, besides the runs' own `share`; image for file names"""


def write_report(
    paths: Sequence[str | Path],
    out: Path,
    *,
    images: bool | Path = True,
    share: Sequence[str] = (),
    questions: int = _MOST_QUESTIONS,
) -> None:
    """`images` may be a folder to which they have moved. `share` adds to the runs' own setting."""
    from eval.analysis.differences import log_notes
    from eval.analysis.study import label_runs, open_study
    from eval.outputs import refuse_overwriting
    from eval.page.gallery import Gallery
    from eval.page.report_data import report_blocks, screen_of
    from eval.privacy import check_share

    refuse_overwriting(out, paths)
    groups = open_study(paths, paired=False)
    check_share(share, (question for group in groups for question in group.questions))
    screens = [screen_of(group, share) for group in groups]
    if any(screen.hides_files for screen in screens):
        label_runs(groups, paths=False)
    gallery = Gallery(images, _IMAGE_SIDE)
    write_page(out, "report.html", report_blocks(groups, screens, gallery, questions))
    log_notes(groups)
    gallery.warn()


def main() -> bool:
    arguments = parser("eval.report", _HELP)
    arguments.add_argument("words", nargs="+", metavar="RUN")
    paths, options = paths_and_options(
        arguments.parse_args().words,
        {"out": "report.html", "images": "true", "share": "", "questions": str(_MOST_QUESTIONS)},
    )
    if not paths:
        raise UserError("Name at least one run: mccot report RUN")
    out, most = page_path(options["out"]), whole_number("questions", options["questions"], 1)

    from eval.page.gallery import image_source

    share = [name.strip(" '\"") for name in options["share"].strip("[]").split(",") if name.strip()]
    write_report(paths, out, images=image_source(options["images"]), share=share, questions=most)
    print(f"Wrote {out}")
    return True


if __name__ == "__main__":
    run_command(main)
