"""Command: go on with a run, under the settings that it began with."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from backends.errors import UserError
from eval.command import parser, run_command
from eval.config import RunConfig
from eval.runs.finding import COMPILATION, find_run
from eval.runs.store import RunFolder
from eval.settings import compose

_HELP = """Goes on with a run, in the directory where it began. Its settings need not be typed again.

  mccot resume last
  mccot resume slake-mccot limit=200 max_cost=5"""


def main() -> bool:
    arguments = parser("programs.resume", _HELP)
    arguments.add_argument("run", metavar="RUN")
    arguments.add_argument("words", nargs="*", metavar="key=value")
    parsed = arguments.parse_args()
    folder = RunFolder(find_run(parsed.run).absolute())
    if any(word.startswith("out=") for word in parsed.words):
        raise UserError("A run resumes in its own folder. For a new one: mccot repeat RUN out=FOLDER")
    from eval.outputs import input_files

    config = stored_config(folder, parsed.words).changed({"out": str(folder.path)})
    began = Path(folder.manifest.get("directory", "."))
    moved = folder.path.is_relative_to(Path.cwd()) and not folder.path.is_relative_to(began)
    # A run that was moved along with its data goes on where it is now.
    if not began.is_dir() or (moved and len(input_files(config.resolved)) >= len(folder.manifest.get("inputs", ()))):
        return run_as_stored(config)
    with contextlib.chdir(began):
        if not Path.cwd().is_relative_to(folder.source.resolve()):
            sys.path.append(str(Path.cwd()))  # A user's method and metrics lie there.
        return run_as_stored(config)


def stored_config(folder: RunFolder, words: Sequence[str]) -> RunConfig:
    """The run's own settings, under `words`."""
    if not folder.exists and (folder.path / COMPILATION).exists():
        raise UserError(f"{folder.path} is a compilation. Repeat the mccot optimize command that made it.")
    manifest = folder.manifest
    if manifest["imported"]:
        raise UserError(f"{folder.path} was made from a file of predictions. To score it again: mccot score RUN")
    if manifest["labels"].get("check"):
        raise UserError(f"{folder.path} is a part of an audit. Repeat the command of that audit.")
    config = compose(RunConfig, words, stored=manifest["settings"])
    return config.model_copy(update={"overrides": [*manifest.get("overrides", ()), *words]})


def run_as_stored(config: RunConfig) -> bool:
    from eval.runs.experiment import run_all
    from eval.runs.plan import Plan
    from programs.build import recipe_of
    from programs.targets import locate

    if "attributes" not in config.method:
        return run_all([Plan(config, recipe_of(config))])
    target = config.method["_target_"]
    if not target.startswith("__main__.") and "<" not in target:
        with contextlib.suppress(UserError):
            if (recipe := recipe_of(config, locate(target))).options == config.method:
                return run_all([Plan(config, recipe)])
    raise UserError(
        f"This run was started from Python, with a {config.choices['method']} that only that script can make. Run the "
        "script again. The run's folder has its source, and run.json has its command."
    )


if __name__ == "__main__":
    run_command(main)
