"""Command: answer a dataset, score it and log it to MLflow."""

from eval.command import run_command
from eval.settings import from_command_line


def main() -> bool:
    runs = from_command_line("run")
    if not runs:  # --help and --cfg end here, before the slow imports.
        return True
    from eval.runs.experiment import run_all
    from eval.runs.plan import Plan
    from programs.build import recipe_of

    sweep = len(runs) > 1 or runs[0]["choices"]["experiment"] is not None
    return run_all([Plan(settings, recipe_of(settings), sweep) for settings in runs])


if __name__ == "__main__":
    run_command(main)
