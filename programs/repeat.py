"""Command: make a run anew from its folder, as a colleague would."""

import shlex
import sys
from collections.abc import Collection
from typing import Any

from backends.errors import UserError
from backends.routed.addresses import is_loopback
from eval.command import parser, printable, run_command
from eval.config import RunConfig
from eval.files import replacing
from eval.records import flattened
from eval.runs.finding import RUNS, find_run
from eval.runs.store import RunFolder
from programs.resume import run_as_stored, stored_config

_HELP = """Answers a run's questions anew, with its settings, prompts and method, and with no reply from the cache.
Give the settings that differ on this machine. The same command resumes.

  mccot repeat theirs/slake-mccot dataset.path=data/slake
  mccot repeat theirs/mine model.api_base=http://127.0.0.1:8001/v1 out=runs/again --trust"""


def main() -> bool:
    arguments = parser("programs.repeat", _HELP)
    arguments.add_argument("run", metavar="RUN")
    arguments.add_argument("words", nargs="*", metavar="key=value")
    arguments.add_argument("--trust", action="store_true", help="run its code, and send to the servers that it names")
    parsed = arguments.parse_intermixed_args()
    folder = RunFolder(find_run(parsed.run))
    config = stored_config(folder, parsed.words)
    typed = {word.partition("=")[0].lstrip("+") for word in parsed.words}
    if not parsed.trust and (risks := _risks(config, typed)):
        raise UserError(f"This run would {', and '.join(risks)}. If you trust its author, add --trust.")
    copies = {name: str((folder.path / place).absolute()) for name, place in folder.manifest.get("copies", {}).items()}
    settings = flattened(config.resolved)
    values: dict[str, Any] = {"out": str(RUNS / f"{folder.path.resolve().name}-repeated"), "cache": False}
    for name in settings.keys() & {"prompts.path", "specialists", "add_specialists", "method.specialists"}:
        own = settings[name]
        values[name] = [copies.get(str(it), it) for it in own] if isinstance(own, list) else copies.get(own, own)
    config = config.changed({name: value for name, value in values.items() if name not in typed})
    config.overrides.extend([f"out={config.out}", *["cache=false"] * (not config.cache)])
    if RunFolder(str(config.out)).path.resolve() == folder.path.resolve():
        raise UserError("A repeat needs a folder of its own. Choose another with out=.")
    if parsed.trust:
        sys.path.insert(0, str(folder.source.absolute()))
        _provide_files(folder, copies.values())
    complete = run_as_stored(config)
    if not config.dry_run:
        print("Compare the two: mccot compare", shlex.join([str(folder.path), str(config.out)]))
    return complete


def _provide_files(folder: RunFolder, named: Collection[str]) -> None:
    """The method may open its files, such as a prompt, by their paths from the working directory."""
    for file in sorted(folder.source.absolute().rglob("*")):
        if file.is_file() and file.suffix not in (".py", ".pyc") and not any(map(file.is_relative_to, named)):
            here = file.relative_to(folder.source.absolute())
            if not here.exists():
                with replacing(here) as draft:
                    draft.write_bytes(file.read_bytes())
                print(printable(f"Copied {here} into this directory, since the method reads it."))
            elif here.read_bytes() != file.read_bytes():
                raise UserError(f"The method reads {here}, and yours differs. Repeat the run in another directory.")


def _risks(config: RunConfig, typed: Collection[str]) -> list[str]:
    """What the stored settings would do with the user's rights, keys and data."""
    from programs.targets import is_shipped

    risks = []
    for name, value in flattened(config.resolved).items():
        group, last = name.partition(".")[0], name.rpartition(".")[2]
        if not value or name in typed or group in typed:
            continue
        is_target = group == "method" and last in ("_target_", "wraps") and "." in str(value) and not is_shipped(value)
        if is_target or name == "metrics" or (name == "judge.name" and config.judge.backend == "function"):
            risks.append(f"run the code of {value}, which its folder keeps in source/")
        elif last == "trust_remote_code":
            risks.append(f"run the code that comes with its {group}")
        elif last in ("api_base", "address") and not is_loopback(value):
            risks.append(f"send your data and keys to {value}")
    return risks


if __name__ == "__main__":
    run_command(main)
