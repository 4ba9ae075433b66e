"""Command: answer one question about one image, and show the reasoning."""

import os
import textwrap
from itertools import takewhile
from pathlib import Path

from backends.errors import UserError
from backends.limits import check_question
from backends.redaction import without_secrets
from backends.steps import Step
from eval.command import NOTICE, parser, printable, run_command
from eval.config import Config
from eval.files import write_json
from eval.loaders.options import read_options
from eval.loaders.placeholders import tidy_marks
from eval.outputs import input_files, refuse_overwriting
from eval.records import Question, Result, Settings
from eval.settings import compose

_HELP = """Answers one question about one or several images, showing each stage as it finishes. The question may be any
text. An image may be a folder with a DICOM series, or a NIfTI file.

  mccot ask scan.dcm "Which organ is shown?"
  mccot ask series/ "Is there a nodule?" image.window=lung model=gemini llm=same

  context="..."      the patient's history
  options="CT|MRI"   for multiple choice
  image.window=lung  or bone, brain, soft_tissue, [centre,width]
  image.frame=3      for a file of several frames (default: the middle one)
  image.slices=6     of a volume, or a list such as [40,44]
  cases.path=FILE    solved cases, for method=mccot_cases
  out=FILE           ends in .json or .html"""
_FREE_TEXT = ("context", "options")
"""These do not go through Hydra."""


def main() -> bool:
    arguments = parser("programs.ask", _HELP, ("model", "llm", "method", "prompts"))
    arguments.add_argument("image", metavar="IMAGE")
    arguments.add_argument("words", nargs="+", metavar='[IMAGE ...] "QUESTION" [key=value ...]')
    parsed = arguments.parse_args()
    more = list(takewhile(lambda word: os.path.exists(os.path.expanduser(word)), parsed.words[:-1]))
    images = [Path(name).expanduser() for name in (parsed.image, *more)]
    text, *overrides = parsed.words[len(more) :]
    if stray := [word for word in overrides if "=" not in word]:
        missing = f"If {text} is meant as an image, it does not exist. " * (" " not in text and "." in text)
        raise UserError(f"{missing}{stray[0]!r} is not a key=value setting. Put quotes around the whole question.")
    context, options = (
        [word.partition("=")[2] for word in overrides if word.startswith(f"{key}=")] for key in _FREE_TEXT
    )
    overrides = [word for word in overrides if word.partition("=")[0] not in _FREE_TEXT]
    named = {word.partition("=")[0] for word in overrides}
    if "cases.path" in named and not named & {"method", "method._target_"}:
        overrides.append("method=mccot_cases")
    config = compose(Config, overrides)
    out = Path(config.out).expanduser() if config.out else None
    if out and out.suffix.lower() not in (".json", ".html"):
        raise UserError(f"out={out} must end in .json or .html.")
    refuse_overwriting(out or Path(), files=[*images, *input_files(config.resolved)])
    result = ask(_question(images, text, "\n".join(context), "|".join(options)), config)
    if not result["error"]:
        if "cases" in result:
            print(f"{printable(result['rationale'])}\n")
        confidence = "" if result["confidence"] is None else f" (confidence {result['confidence']:.2f})"
        print(f"Answer: {printable(result['answer'])}{confidence}\n{NOTICE}")
    if out:
        _write(out, result, config.resolved)
        print(f"Wrote {out}")
    if result["error"]:
        raise UserError(f"The question was not answered: {result['error']}")
    return True


def _question(images: list[Path], text: str, context: str, options: str) -> Question:
    from eval.loaders.groups import with_dicom_patients

    text = tidy_marks(text, len(images))
    check_question(text, context)
    (name, *names), (path, *paths) = [image.name for image in images], [str(image.absolute()) for image in images]
    choices = read_options(options)
    question = Question(
        "1", name, path, text, context=context, options=choices, more_images=tuple(names), more_paths=tuple(paths)
    )
    return with_dicom_patients([question], None)[0]


def ask(question: Question, config: Config) -> Result:
    from backends.imaging.images import describe
    from eval.runs.runner import answer_one, scan_loader
    from programs.build import ready_program

    scans = scan_loader(config.image)
    shown = [describe(scans(path).details) for path in question.paths]
    program = ready_program(config)
    for name, how in zip(question.images, shown, strict=True):
        print(printable(f"{name}: {how}" if how else name))
    print()
    assert program.models
    return answer_one(program, program.models, question, scans, _show, config.image)


def _show(step: Step) -> None:
    title = f"{step.stage} ({step.specialist})" if step.specialist else step.stage
    marks = (
        ["cut at its token limit"] * step.truncated + ["cached"] * step.cached + [step.outcome] * (step.outcome != "ok")
    )
    facts = ", ".join([step.role, f"{step.seconds:.1f} s", *marks])
    text = f"{step.reply}\n({step.note})" if step.note else step.reply
    print(f"{title} [{facts}]\n{textwrap.indent(printable(text), '    ')}\n")


def _write(out: Path, result: Result, settings: Settings) -> None:
    if out.suffix.lower() == ".json":
        write_json(out, {**result, "settings": without_secrets(settings), "notice": NOTICE})
        return
    from eval.report import write_answer_page

    write_answer_page(result, settings, out)


if __name__ == "__main__":
    run_command(main)
