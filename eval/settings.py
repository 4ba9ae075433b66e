"""From `key=value` words to checked settings, through Hydra."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from backends.errors import UserError
from backends.redaction import is_credential
from eval.config import Config, is_verbatim
from eval.records import Settings, flattened

CONF = Path(__file__).parent.parent / "conf"

_composing = threading.Lock()


def compose(config: str, overrides: Sequence[str]) -> Settings:
    """The settings of conf/`config`.yaml under `overrides`."""
    with _explained():
        if stray := [word for word in overrides if not isinstance(word, str)]:
            raise UserError(f'Give each setting as text by itself, as in "limit=50", not {stray[0]!r}.')
        words = [_prepared(word, sweep=False) for word in overrides]
        with _own_hydra():
            composed = hydra.compose(config, words, return_hydra_config=True)
        return _resolved(composed, composed.hydra)


def method_config(choice: str, settings: Settings) -> dict[str, Any]:
    """What `method` would be under these settings, had `choice` been chosen."""
    with _explained():
        word = _prepared(f"method={choice}", sweep=False)
        with _own_hydra():
            raw = OmegaConf.to_container(hydra.compose("ask", [word]).method)
        shared: dict[Any, Any] = {name: settings[name] for name in ("specialists", "dataset") if name in settings}
        resolved: Any = OmegaConf.to_container(OmegaConf.create({**shared, "method": raw}).method, resolve=True)
        return dict(resolved)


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
    name = key.lstrip("+~")
    verbatim = is_verbatim(name)
    if not verbatim and name.partition(".")[0] not in ("method", "prompts"):
        if is_credential(name, value) or re.search(r"api_?key|authorization|://[^/\s]*@", value, re.IGNORECASE):
            raise _key_refused(key)
    if key == "method":
        _offer_own_methods(value.split(","))
    if key == "reflection":
        return f"llm@reflection={value}"
    if not equals or value == "null" or re.fullmatch(r"""'.*'|".*"|\[.*\]""", value) and _parses(word):
        return word
    if _parses(word) and (not verbatim or (sweep and "," in value)):
        return word
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"


def _offer_own_methods(choices: Sequence[str]) -> None:
    """Make `module.Name` a choice of `method`, so that it also sweeps beside the shipped ones."""
    for choice in choices:
        if re.fullmatch(r"\w+(\.\w+)+", choice) and not choice.endswith(".yaml"):
            ConfigStore.instance().store(choice, {"_target_": choice}, group="method")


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
        if is_credential(key, value) and key.partition(".")[0] not in ("prompts", "choices") and not is_verbatim(key):
            raise _key_refused(key)
    Config.of(settings)
    return dict(settings)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons. A caller's are set aside, and put back afterwards."""
    kinds: tuple[type, ...] = (GlobalHydra, JobRuntime, VersionBase)
    with _composing:
        callers = {kind: Singleton._instances.pop(kind) for kind in kinds if kind in Singleton._instances}
        try:
            with hydra.initialize_config_dir(str(CONF), version_base=None):
                yield
        finally:
            for kind in kinds:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(callers)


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
