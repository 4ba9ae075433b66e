"""Command: score a run again, or make a scored run from a file of predictions."""

import re
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from typing import ClassVar

from backends.errors import UserError
from backends.validation import Text
from eval.command import parser, run_command
from eval.config import Config
from eval.files import write_lines
from eval.loaders.settings import Columns
from eval.questions import Question, essences
from eval.records import fingerprint
from eval.runs.finding import find_run
from eval.runs.store import RunFolder
from eval.settings import compose

_HELP = """Scores a run again and logs it to MLflow, or makes a scored run from a file of predictions.

  mccot score last judge=deepseek_flash
  mccot score slake-mccot "metrics=[mine.bleu]"
  mccot score theirs.jsonl out=runs/theirs name=Theirs

A run keeps its judge and its own metrics unless judge= or metrics= names others.
A file has the columns question, answer (the reference) and pred, and perhaps id, image, options and alternatives.
Its settings: out=FOLDER, name=LABEL, columns.pred=HEADING, sheet=NAME, encoding=NAME, cluster=HEADING."""


class ScoreConfig(Config, frozen=True):
    yaml: ClassVar[str] = "score"

    name: Text | None
    columns: Columns
    sheet: Text | None
    encoding: Text | None
    cluster: Text | None


def main() -> bool:
    arguments = parser("eval.score", _HELP, ["judge"])
    arguments.add_argument("source", metavar="RUN_OR_FILE")
    arguments.add_argument("overrides", nargs="*", metavar="key=value")
    parsed = arguments.parse_args()
    source = find_run(parsed.source)
    # A file of predictions takes a question file's settings, with their prefix or without.
    overrides = [
        re.sub(r"^\+?dataset\.(?=columns\.|(?:sheet|encoding|cluster)=)", "", word) for word in parsed.overrides
    ]
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a file of predictions, or a run that `mccot runs` lists.")
    if source.name in ("answers.jsonl", "run.json") and RunFolder(source.parent).exists:
        source = source.parent
    config = _config_of_run(RunFolder(source), overrides) if source.is_dir() else compose(ScoreConfig, overrides)

    from eval.grading.answer import needs_judge
    from eval.grading.custom import own_metrics
    from eval.grading.judges import open_judge
    from eval.loaders.question_file import read_predictions
    from eval.preflight import announce
    from eval.runs.experiment import conclude

    folder = RunFolder(source if source.is_dir() else config.out or Path("runs") / source.stem)
    rows = (
        []
        if source.is_dir()
        else read_predictions(source, config.columns, config.sheet, config.encoding, config.cluster)
    )
    questions = map(Question.of, folder.results()) if source.is_dir() else (question for question, _ in rows)
    own_metrics(config.metrics)  # A mistake in these is found before a folder is made.
    judged = any(map(needs_judge, questions))
    announce(config, ["judge"] * judged, tracks=True)
    judge = open_judge(config, config.budget()) if judged else None
    with folder.locked():
        if source.is_dir():
            folder.repair()
        else:
            _store(rows, source, folder, config)
        return conclude(folder, judge, config)


def _config_of_run(folder: RunFolder, overrides: list[str]) -> ScoreConfig:
    """The run's own judge, tracking and `local_only`, under whatever the command line says of them."""
    stored = folder.manifest["settings"]
    named = {word.partition("=")[0].lstrip("+~") for word in overrides}
    config: ScoreConfig = compose(ScoreConfig, [f"judge={stored['choices']['judge']}", *overrides])
    if config.out:
        raise UserError(
            "A run is scored in its own folder, so out= is only for a file of predictions. To keep the old scores, "
            "copy the folder first."
        )
    kept = {f"{group}.{key}": value for group in {"judge", "tracking"} - named for key, value in stored[group].items()}
    kept["local_only"] = stored["local_only"]
    if "metrics" not in named:
        kept["metrics"] = [metric["source"]["target"] for metric in folder.manifest.get("metrics", ())]
        _check_own_code(folder, kept["metrics"], f'"metrics=[{",".join(kept["metrics"])}]", or drop it with metrics=[]')
    if kept.get("judge.backend") == "function":
        _check_own_code(folder, [kept["judge.name"]], f"judge={kept['judge.name']}, or choose another judge")
    changed = {".".join(name.split(".")[:2]) for name in named} | {"tracking.enabled"}
    return config.changed({key: value for key, value in kept.items() if key not in changed})


def _check_own_code(folder: RunFolder, targets: list[str], remedy: str) -> None:
    """A folder may come from anyone. Its record alone must not run a library's function, or code that came with it."""
    foreign = [str(folder.path), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    for target in targets:
        top, *rest = re.split("[.:]", target)
        spec = PathFinder.find_spec(top)  # This imports nothing.
        roots = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
        places = [Path(root, *rest).resolve() for root in roots]
        if not places or any(place.is_relative_to(Path(own).resolve()) for place in places for own in foreign):
            raise UserError(
                f"This run was scored by {target}, which is in no file of your own here, so it is not run unasked. "
                f"Put its file in the working directory if it is missing, and add {remedy}."
            )


def _store(rows: list[tuple[Question, str]], file: Path, folder: RunFolder, config: ScoreConfig) -> None:
    """Each prediction is stored whole. Scoring finds the answer in it."""
    from eval.runs.runner import blank_result

    digest = fingerprint(essences(question for question, _ in rows))
    labels = {"method": config.name or file.stem, "dataset": None, "swapped": False}
    folder.begin(
        {"predictions": fingerprint([digest, [answer for _, answer in rows]])},
        settings=config.resolved,
        labels={**dict.fromkeys(("prompts", "model", "llm", "split")), **labels},
        imported=True,
        inputs=[str(file.absolute())],
        revisions={},
        prompt_fingerprint=None,
        dataset_fingerprint=digest,
        prompts={},
        question_ids=[question.id for question, _ in rows],
    )
    write_lines(folder.answers.file, ({**blank_result(question), "answer": answer} for question, answer in rows))


if __name__ == "__main__":
    run_command(main)
