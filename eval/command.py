"""What all commands share: messages, exit codes and interruption."""

import argparse
import gc
import io
import logging
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from backends.errors import UserError, nearest
from backends.redaction import redact
from eval.runs.finding import find_run

CONF = Path(__file__).parent.parent / "conf"
NOTICE = "For research, not for diagnosis."
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""With Python's 700, a quarter of the libraries' import time goes to looking for garbage."""


class _Messages(logging.Handler):
    """Writes above any progress bar, and without keys."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        with suppress(OSError):  # A closed pipe or a full disk must not stop a run.
            tqdm.write(prefix + printable(redact(record.getMessage())), file=sys.stderr)


def printable(text: str) -> str:
    """Without the control characters by which a model's reply or a file's cell could steer the terminal."""
    return "".join(
        letter if letter in "\n\t" or not (letter < " " or "\x7f" <= letter <= "\x9f") else "?" for letter in text
    )


def run_command(main: Callable[[], bool]) -> NoReturn:
    """Run `main`, which returns whether it did all that it was asked, and exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    handler = _Messages()
    for package in ("backends", "eval", "programs", "optimize", "__main__"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.default_int_handler)
    try:
        sys.exit(0 if main() else 1)
    except UserError as error:
        logger.error("%s", error)
        code = 1
    except KeyboardInterrupt:
        logger.info("\nInterrupted. What was finished is saved, and the same command resumes.")
        code = _INTERRUPTED
    except BrokenPipeError:  # As in `mccot runs | head`.
        code = 1
    except OSError as error:
        logger.error("%s. Check the path, its permissions and the free space, then repeat the command.", error)
        code = 1
    except Exception:
        logger.error("This is a fault in MC-CoT. Please report it with these lines.\n%s", traceback.format_exc())
        code = 1
    os._exit(code)  # A normal exit would wait for the calls in flight, whose replies nobody will store.


def parser(module: str, description: str, groups: Sequence[str] = ()) -> argparse.ArgumentParser:
    """`description` holds a few examples. The help lists the choices in each of `groups`, such as `model`."""
    choices = [
        textwrap.fill(
            ", ".join(sorted(file.stem for file in (CONF / group).glob("*.yaml"))),
            width=110,
            initial_indent=f"  {group + '=':13}",
            subsequent_indent=" " * 15,
        )
        for group in groups
    ]
    return argparse.ArgumentParser(
        sys.argv[0] if sys.argv[0].startswith("mccot ") else f"python -m {module}",
        description=description,
        epilog="\n".join(["choices:", *choices, ""] * bool(choices) + [NOTICE]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def paths_and_options(words: Sequence[str], defaults: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Tell `key=value` options from runs, for the commands that need no Hydra config."""
    paths, options = [], dict(defaults)
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key in defaults:
            options[key] = value
        elif equals and not os.path.exists(word):
            raise UserError(
                f"There is no setting {key}.{nearest(key, defaults)} This command takes: {', '.join(defaults)}."
            )
        else:
            paths.append(word if os.path.isfile(f"{word}/run.json") else str(find_run(word)))
    return paths, options
