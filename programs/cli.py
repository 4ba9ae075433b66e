"""The `mccot` command. Each of its commands is the `main` of a module that `python -m` runs too."""

import os
import sys
from importlib import import_module

from backends.errors import UserError, nearest
from eval.command import NOTICE, run_command

COMMANDS = {
    "Ask and answer": {
        "serve": ("programs.serve", "ask about a scan, or run a whole study, in the browser"),
        "ask": ("programs.ask", "answer one question, and show the reasoning"),
        "run": ("programs.run", "answer a benchmark or your own sheet, and score it"),
    },
    "Keep track of runs": {
        "runs": ("eval.listing", "list them"),
        "resume": ("programs.resume", "go on with one"),
        "repeat": ("programs.repeat", "make one anew from its folder"),
        "delete": ("eval.delete", "remove one, with its MLflow entries and cached replies"),
        "ui": ("eval.ui", "browse them in MLflow"),
    },
    "Read the results": {
        "compare": ("eval.compare", "scores with intervals and tests, as tables and figures"),
        "diagnostic": ("eval.diagnostic", "sensitivity, specificity and AUROC for each finding"),
        "report": ("eval.report", "one page with every step of every answer"),
        "export": ("eval.export", "the answers as a spreadsheet, or a methods paragraph"),
        "score": ("eval.score", "score a run again, or a file of predictions"),
    },
    "Check that they hold": {
        "audit": ("programs.audit", "whether a score rests on the image, on luck or on memory"),
        "review": ("eval.review", "a page on which a colleague grades blind"),
        "calibrate": ("eval.calibrate", "a judge beside people's grades"),
    },
    "Improve": {
        "losses": ("eval.losses", "find the stage that loses right answers"),
        "optimize": ("optimize.run", "tune the prompts on a validation split"),
        "bench": ("programs.bench", "measure the speed"),
    },
}
MODULES = {name: module for group in COMMANDS.values() for name, (module, _) in group.items()}


def main() -> None:
    run_command(dispatch)


def dispatch() -> bool:
    name, *words = sys.argv[1:] or ["help"]
    if name == "help" and words:
        name, words = words[0], ["--help"]
    if name in ("help", "--help", "-h"):
        print(_overview())
        return True
    if name == "--version":
        print(import_module("importlib.metadata").version("mccot"))
        return True
    if name not in MODULES:
        hint = f" Did you mean: mccot run {name} ...?" if "=" in name else nearest(name, MODULES)
        raise UserError(f"There is no command {name}.{hint} `mccot` alone lists them.")
    # A user's own method is found in the working directory. Our packages come before an eval.py or a conf.py there.
    for package in ("conf", "optimize", "signatures"):
        import_module(package)
    sys.path.append(os.getcwd())
    sys.argv[:] = [f"mccot {name}", *words]
    return bool(import_module(MODULES[name]).main())


def _overview() -> str:
    lines = ["MC-CoT answers questions about medical images.", "", "usage: mccot COMMAND [key=value ...]"]
    for purpose, group in COMMANDS.items():
        lines += ["", purpose, *(f"  {name:12}{job}" for name, (_, job) in group.items())]
    lines += ["", "`mccot COMMAND --help` has examples. Name a run by its beginning, or as `last`.", NOTICE]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
