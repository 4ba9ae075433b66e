"""Command: answer a dataset, score it and log it to MLflow."""

from eval.command import run_command
from eval.config import RunConfig
from eval.settings import from_command_line

_HELP = """Answers a dataset, scores it and logs it to MLflow. The same command resumes.

  mccot run                                             the demo, with small local models
  mccot run model=llava llm=gpt35 dataset=slake         the paper's models
  mccot run dataset=file dataset.path=questions.xlsx    your own questions
  mccot run -m method=direct,mccot limit=100 dataset=slake dry_run=true    the calls and cost of two runs"""


def main() -> bool:
    runs = from_command_line(RunConfig, _HELP)
    if not runs:  # --cfg ends here, before the slow imports.
        return True
    from eval.loaders.datasets import Dataset
    from eval.runs.experiment import run_all
    from eval.runs.plan import Plan
    from programs.build import recipe_of

    sweep = len(runs) > 1 or runs[0].choices["experiment"] is not None
    samples: dict[str, Dataset] = {}
    return run_all([Plan(config, recipe_of(config), sweep, samples) for config in runs])


if __name__ == "__main__":
    run_command(main)
