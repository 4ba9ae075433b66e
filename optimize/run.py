"""Command: compile a method's prompts on a validation split."""

import logging
from typing import TYPE_CHECKING

from eval.command import printable, run_command
from eval.settings import from_command_line
from optimize.settings import OptimizeConfig

if TYPE_CHECKING:
    from optimize.compiler import Compiled

_HELP = """Improves a method's prompts on a validation split, and writes prompts.json.

  mccot optimize dataset=slake dataset.path=data/slake reflection=openai max_cost=5 out=runs/tuned
  mccot optimize dataset=file dataset.path=tuning.csv optimizer=bootstrap optimizer.stages=[synthesize]
  mccot optimize dataset=file dataset.path=tuning.csv optimizer.metric=mine.bleu

Then test them on other questions, with prompts=file prompts.path=runs/tuned. See docs/tuning.md."""


def main() -> bool:
    runs = from_command_line(OptimizeConfig, _HELP)
    if not runs:
        return True
    from optimize.compiler import compile_method
    from optimize.ledger import Ledger

    # DSPy logs whole examples with each error. What matters of them is reported afterwards.
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    complete, ledger = True, Ledger(runs[0].max_calls, runs[0].max_cost)
    for number, config in enumerate(runs, 1):
        apart = {"out": f"{config.out}/{number}"} if config.out and len(runs) > 1 else {}
        compiled = compile_method(config.changed(apart), ledger=ledger)
        _print(compiled)
        complete &= compiled.complete
    return complete


def _print(compiled: "Compiled") -> None:
    from eval.runs.summary import dollars

    for stage, new in compiled.stages.items():
        old = compiled.stages_before[stage]
        print(f"{stage}: {'unchanged' if new == old else 'changed'}")
        if new["instructions"] != old["instructions"]:
            print(printable(f"  - {old['instructions']}\n  + {new['instructions']}"))
        if new["demos"] != old["demos"]:
            print(f"  + {len(new['demos'])} worked examples")
    metrics, metric = compiled.metrics, compiled.metric
    before, after = metrics[f"{metric}_before"], metrics[f"{metric}_after"]
    outcome = (
        f"went from {before:.3g} to {after:.3g}. Those questions chose the prompts, so expect a smaller gain on others"
        if compiled.improved
        else f"stays at {before:.3g}. Nothing improved, so the prompts are unchanged"
    )
    print(f"On the {metrics['n_choose']} questions to choose on, {metric} {outcome}.")
    usage = f"prompts=file prompts.path={compiled.path}"
    print(f"{metrics['calls']} calls, cost {dollars(metrics['cost'])}. Use the prompts with: {usage}")


if __name__ == "__main__":
    run_command(main)
