"""From `key=value` words to checked settings, through Hydra."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from backends.errors import UserError
from backends.redaction import SECRET_NAME
from eval.records import Settings, flattened

CONF = Path(__file__).parent.parent / "conf"

_TEXT = re.compile(r"out|name|context|add_specialists|.*\.(path|root|images|sheet)|(dataset\.)?columns\..*")
_OPTIONAL = re.compile(
    r"limit|max_calls|max_cost|latency|repeat_to|.*\.(max_tokens\..*|rpm|max_in_flight|context|\w+_price|cpus|gpus|seed)"
)
# The pattern of a setting's name, its type, and its least value.
_NUMBERS = (
    (
        r"limit|concurrency|repeat_to|reflection_tokens|\w+\.(max_tokens\..*|batch_size|max_in_flight|context|workers|rounds|budget|minibatch|candidates)",
        int,
        1,
    ),
    (r"max_calls|baseline_limit|(\w+\.)?seed|\w+\.(retries|demos)", int, 0),
    (r"max_cost|latency|\w+\.(\w+_price|backoff|max_wait|cpus|gpus|threshold)", float, 0),
    (r"choose_share|\w+\.(timeout|rpm)", float, 0.001),
)
_SWITCH = re.compile(
    r"cache|local_only|dry_run|tracking\.(enabled|traces)|\w+\.(swap_images|trust_remote_code|field_by_field|reads_rationale|caption|guide|join_images)"
)


def compose(config: str, overrides: Sequence[str]) -> Settings:
    """The settings of conf/`config`.yaml under `overrides`."""
    with _explained():
        words = [_prepared(word, sweep=False) for word in overrides]
        if GlobalHydra.instance().is_initialized():
            GlobalHydra.instance().clear()
        with hydra.initialize_config_dir(str(CONF), version_base=None):
            composed = hydra.compose(config, words, return_hydra_config=True)
        return _resolved(composed, composed.hydra)


def from_command_line(config: str) -> list[Settings]:
    """The settings of each run that the command line asks for.

    A sweep's runs are collected before any starts, so that a missing key in the last is reported at once.
    """
    flags, words = _split(sys.argv[1:])
    sweep = bool({"-m", "--multirun"} & set(flags))
    with _explained():
        words = [_prepared(word, sweep) for word in words]
        sweep = sweep or any(word.startswith("experiment=") for word in words)
        # Hydra tries a sweep's fixed overrides on the default choices too, which may lack the setting, as
        # dataset=demo lacks dataset.root. So these are held back, and applied to each run.
        held = list(filter(_is_fixed_in_a_group, words)) if sweep and not {"-c", "--cfg"} & set(flags) else []
        sys.argv[1:] = [*(word for word in words if word not in held), *flags]
    composed: list[tuple[DictConfig, Any]] = []

    @hydra.main(str(CONF), config, version_base=None)
    def collect(settings: DictConfig) -> None:
        runtime = HydraConfig.get()
        if held:
            settings = hydra.compose(config, [*runtime.overrides.task, *held])
        composed.append((settings, runtime))

    with tempfile.TemporaryDirectory() as scratch, _explained():
        OmegaConf.register_new_resolver("scratch", lambda: scratch, replace=True)
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Otherwise Hydra prints errors itself, some with a traceback.
        collect()
        return [_resolved(*pair) for pair in composed]


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags and the overrides, which it accepts only in one piece."""
    words = [word for word in arguments if "=" in word and not word.startswith("-")]
    return [word for word in arguments if word not in words], words


def _prepared(word: str, sweep: bool) -> str:
    """Refuse keys, and quote the paths and texts that Hydra's grammar would reject or turn into something else."""
    key, equals, value = word.partition("=")
    if (
        SECRET_NAME.search(key)
        or re.search(r"api_?key|authorization|://[^/\s]*@", value, re.IGNORECASE)
        and not _TEXT.fullmatch(key)
    ):
        raise _key_refused(key)
    if key == "reflection":
        return f"llm@reflection={value}"
    if not equals or value == "null" or re.fullmatch(r"""'.*'|".*"|\[.*\]""", value) and _parses(word):
        return word
    if _parses(word) and (not _TEXT.fullmatch(key.lstrip("+")) or (sweep and "," in value)):
        return word
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"


def _key_refused(key: str) -> UserError:
    return UserError(
        f"{key} would put a key into the settings. Set the provider's variable instead, as in: export "
        "OPENAI_API_KEY=..."
    )


def _is_fixed_in_a_group(word: str) -> bool:
    override = OverridesParser.create().parse_override(word)
    return "." in override.key_or_group and not (override.is_hydra_override() or override.is_sweep_override())


def _parses(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except HydraException:
        return False
    return True


def _resolved(config: DictConfig, runtime: Any) -> Settings:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    settings["choices"] = {
        group.removeprefix("llm@"): choice for group, choice in runtime.runtime.choices.items() if "/" not in group
    }
    for key, value in flattened(settings).items():
        _check(key, value)
    return dict(settings)


def _check(key: str, value: Any) -> None:
    if SECRET_NAME.search(key.rpartition(".")[2]) and isinstance(value, str):
        raise _key_refused(key)
    if key.startswith(("prompts.", "choices.")) or (value is None and _OPTIONAL.fullmatch(key)):
        return
    if _SWITCH.fullmatch(key) and not isinstance(value, bool):
        raise UserError(f"{key} must be true or false, not {value!r}.")
    for pattern, kind, least in _NUMBERS:
        if re.fullmatch(pattern, key) and (type(value) not in (int, kind) or not value >= least):
            raise UserError(f"{key} must be a {'whole ' * (kind is int)}number from {least} up, not {value!r}.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = (str(error) or str(error.__cause__)).split("Config search path")[0].strip()
        if unknown := re.match(r"Could not override '(.*?)'", message):
            raise UserError(
                f"There is no setting {unknown[1]} under these choices. See --help, or add a new entry with "
                "a leading +."
            ) from error
        raise UserError(f"The settings cannot be read. {message}") from error
