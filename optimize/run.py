"""Command: compile a method's prompts on a validation split."""

import logging

from eval.command import run_command
from eval.settings import from_command_line


def main() -> bool:
    runs = from_command_line("optimize")
    if not runs:
        return True
    from optimize.compiler import compile_prompts

    # DSPy logs whole examples with each error. What matters of them is reported afterwards.
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    if len(runs) > 1:
        runs = [
            {**settings, "out": settings["out"] and f"{settings['out']}/{number}"}
            for number, settings in enumerate(runs, 1)
        ]
    logged = [compile_prompts(settings) for settings in runs]
    return all(logged)


if __name__ == "__main__":
    run_command(main)
