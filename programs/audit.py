"""Command: run a method under changed questions, and say what its score rests on."""

from typing import TYPE_CHECKING

from eval.command import NOTICE, printable, run_command
from eval.settings import from_command_line
from programs.auditing.settings import AuditConfig

if TYPE_CHECKING:
    from programs.auditing.audit import Audit

_HELP = """Checks whether a score rests on the image, on luck or on memory, and writes audit.html and audit.json.

  mccot audit dataset=slake dataset.path=data/slake method=direct limit=100
  mccot audit dataset=file dataset.path=questions.csv model=openai dry_run=true
  mccot audit --multirun method=direct,mccot dataset=slake checks=[no_image,other_image] out=runs/audit

It takes a run's settings. The checks are no_image, other_image, options_only, mirror, reorder, reword, degrade,
hint, overlay, none_of_these and memory, and your own, as in checks=[mine.rotated]. See docs/audit.md."""


def main() -> bool:
    configs = from_command_line(AuditConfig, _HELP)
    if not configs:
        return True
    if configs[0].dry_run:
        _print_estimates(configs)
        return True
    from programs.auditing.audit import audit

    done = audit(configs, configs[0].budget())
    _print(done)
    return done.complete


def _print_estimates(configs: list[AuditConfig]) -> None:
    from eval.runs.estimate import NOTHING
    from eval.runs.summary import dollars, print_table
    from programs.auditing.audit import estimates

    rows = estimates(configs)
    rows.append(("Total", sum(row[1] for row in rows), sum((row[2] for row in rows), NOTHING)))
    cells = [
        (name, f"{count:,}", *(" to ".join(dict.fromkeys(ends)) for ends in (calls, cost)))
        for name, count, work in rows
        for calls, cost in [((f"{own:,}" for own in work.calls), map(dollars, work.cost or [None]))]
    ]
    print_table(("Run", "Questions left", "Calls, with the judge's", "Estimated cost"), cells)
    print("Nothing was called. This assumes that no reply comes from the cache.")


def _print(done: "Audit") -> None:
    from eval.runs.summary import print_table
    from programs.auditing.page import VERDICTS, figure_of

    for method in done.methods:
        rows = [
            (
                finding.check.name,
                VERDICTS[row["verdict"]],
                f"{row['n']}" + f" ({row['n_left_out']} more failed or are unjudged)" * bool(row["n_left_out"]),
                figure_of(finding.delta, signed=True),
                f"{row['flipped']:.0%}" if row["n"] else "-",
                f"{figure_of(finding.size)} {finding.effect.label}" if finding.asked else f"needs {row['needs']}",
            )
            for finding in method.findings
            for row in [finding.row()]
        ]
        print_table((method.label, "Verdict", "n", "Change in score", "Flipped", "Effect"), rows)
        print(f"Accuracy {figure_of(method.accuracy)}. Grounded accuracy {figure_of(method.grounded_accuracy())}.")
        if method is not (first := done.methods[0]):
            difference = figure_of(method.grounded_accuracy(first), signed=True)
            print(printable(f"Grounded accuracy against {first.label}: {difference}."))
    print(f"\nRead it: {done.folder / 'audit.html'}\n{NOTICE}")


if __name__ == "__main__":
    run_command(main)
