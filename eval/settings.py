"""From `key=value` words to a command's typed settings, through Hydra."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel

from backends.errors import UserError, nearest
from backends.redaction import is_credential, is_masked
from backends.validation import VERBATIM
from eval.command import CONF as CONF
from eval.command import parser
from eval.config import Config
from eval.records import Settings, flattened

Kind = TypeVar("Kind", bound=Config)

_GROUPS = ("model", "llm", "judge", "method", "prompts", "dataset", "executor", "experiment", "optimizer", "reflection")
_composing = threading.Lock()


def compose(
    kind: type[Kind], words: Sequence[str], config_dir: str | None = None, stored: Settings | None = None
) -> Kind:
    """The settings of `kind.yaml` under `words`, of which the last wins.

    `config_dir` holds further choices. A run's `stored` settings take the place of the defaults.
    """
    if stray := [word for word in words if not isinstance(word, str) or "=" not in word and word[:1] != "~"]:
        raise UserError(f'Give each setting as text by itself, as in "limit=50", not {stray[0]!r}.')
    with _explained():
        overrides = [_parsed(kind, word, sweep=False) for word in _last_of_each(words)]
        if sweeping := [own for own in overrides if own.is_sweep_override()]:
            raise UserError(f"{sweeping[0].input_line} gives several values. Add --multirun, or put them in [ ].")
        settings = _chosen(kind.yaml, {own.key_or_group: own.value() for own in overrides}, config_dir)
        if stored:
            _restore(settings, stored, kind, rechosen={own.key_or_group for own in overrides} & set(_GROUPS))
        for override in overrides:
            if override.key_or_group not in _GROUPS:
                value = None if override.is_delete() else override.value()
                _set(settings, override.key_or_group, value, kind, override.is_add() or override.is_force_add())
        resolved: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    for key, value in flattened(resolved).items():
        if (
            is_credential(key, value)
            and key.partition(".")[0] not in ("prompts", "choices")
            and not _is_text(kind, key)
        ):
            raise _key_refused(key)
        if stored and is_masked(value):
            raise UserError(f"The run did not store {key}, which may hold a key. Type it again: {key}=...")
    return kind.of(resolved).model_copy(update={"overrides": list(words)})


def method_config(choice: str, config: Config) -> Settings:
    """What `method` would be under these settings, had `choice` been chosen."""
    settings = config.resolved
    with _explained():
        chosen = _chosen("load", {"method": choice})
        for name in settings.keys() & {"specialists", "dataset"}:
            chosen[name] = settings[name]
        resolved: Any = OmegaConf.to_container(chosen.method, resolve=True)
    return dict(resolved)


def sweep(kind: type[Kind], words: Sequence[str], config_dir: str | None = None) -> list[list[str]]:
    """The words of each run in a sweep. An `experiment` brings values to sweep, which `words` may replace."""
    with _explained():
        named = dict(word.partition("=")[::2] for word in words)
        experiment = (("experiment", named["experiment"]),) if named.get("experiment", "null") != "null" else ()
        swept = _hydra(kind.yaml, experiment, config_dir)[1] if experiment else []
        values = []
        for word in _last_of_each([*swept, *words]):
            override, key = _parsed(kind, word, sweep=True), word.partition("=")[0]
            many = override.is_sweep_override()
            values.append([f"{key}={value}" for value in override.sweep_string_iterator()] if many else [word])
    return [list(run) for run in product(*values)]


def from_command_line(kind: type[Kind], description: str = "") -> list[Kind]:
    """The settings of each run that the command line asks for, all checked before any starts."""
    module = "optimize.run" if kind.yaml == "optimize" else f"programs.{kind.yaml}"
    groups = ("optimizer",) * (kind.yaml == "optimize") + ("model", "llm", "method", "dataset", "prompts", "judge")
    arguments = parser(module, description, groups + ("experiment",) * (kind.yaml == "run"))
    arguments.add_argument("words", nargs="*", metavar="key=value")
    arguments.add_argument("-m", "--multirun", action="store_true", help="one run for each value of key=a,b")
    arguments.add_argument("-c", "--cfg", nargs="?", const="job", choices=["job"], help="print every setting, and stop")
    arguments.add_argument("--config-dir", metavar="FOLDER", help="your own choices, such as FOLDER/model/mine.yaml")
    parsed = arguments.parse_intermixed_args()
    many = parsed.multirun or any(word.startswith("experiment=") for word in parsed.words)
    runs = sweep(kind, parsed.words, parsed.config_dir) if many else [parsed.words]
    configs = [compose(kind, words, parsed.config_dir) for words in runs]
    if parsed.cfg:
        yaml.safe_dump_all((config.resolved for config in configs), sys.stdout, sort_keys=False, allow_unicode=True)
        return []
    return configs


def _last_of_each(words: Sequence[str]) -> list[str]:
    return list({word.partition("=")[0].lstrip("+~"): word for word in words}.values())


def _parsed(kind: type[Config], word: str, sweep: bool) -> Override:
    """Refuses keys, and quotes the paths and texts that Hydra's grammar would reject or turn into something else."""
    key, equals, value = word.partition("=")
    name = key.lstrip("+~")
    text = _is_text(kind, name)
    if not text and name.partition(".")[0] not in ("method", "prompts"):
        if is_credential(name, value) or re.search(r"api_?key|authorization|://[^/\s]*@", value, re.IGNORECASE):
            raise _key_refused(key)
    grammar = OverridesParser.create()
    if not text or not equals or (sweep and "," in value) or re.fullmatch(r"""null|'.*'|".*"|\[.*\]""", value):
        try:
            return grammar.parse_overrides([word])[0]
        except HydraException:
            pass
    literal = QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", value), Quote.single)
    return grammar.parse_overrides([f"{key}={literal.with_quotes()}"])[0]


def _chosen(name: str, values: dict[str, Any], config_dir: str | None = None) -> DictConfig:
    """conf/`name`.yaml with the groups that `values` choose. A method or a judge may be a user's `module.name`."""
    groups = {key: str(value).removesuffix(".yaml") for key, value in values.items() if key in _GROUPS and value}
    own = {group: groups.pop(group) for group in ("method", "judge") if "." in groups.get(group, "")}
    settings = OmegaConf.create(_hydra(name, tuple(groups.items()), config_dir)[0])
    for group, choice in own.items():
        settings[group] = {"_target_": choice} if group == "method" else {"backend": "function", "name": choice}
        settings.choices[group] = choice
    return settings


@cache
def _hydra(name: str, groups: tuple[tuple[str, str], ...], config_dir: str | None) -> tuple[Settings, list[str]]:
    """The settings and the values to sweep. Composing is slow, so values are set afterwards."""
    words = [f"{'llm@' * (group == 'reflection')}{group}='{choice}'" for group, choice in groups]
    words += [f"hydra.searchpath=['file://{Path(config_dir).absolute()}']"] if config_dir else []
    with _composing:
        callers = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(CONF), version_base=None):
                settings: Any = OmegaConf.to_container(hydra.compose(name, words, return_hydra_config=True))
        finally:
            GlobalHydra.instance().hydra = callers
    own = settings.pop("hydra")
    choices = {
        group.removeprefix("llm@"): value for group, value in own["runtime"]["choices"].items() if "/" not in group
    }
    return settings | {"choices": choices}, [
        f"{key}={value}" for key, value in (own["sweeper"]["params"] or {}).items()
    ]


def _restore(settings: DictConfig, stored: Settings, kind: type[Config], rechosen: set[str]) -> None:
    """A setting that a group did not have then keeps its type's default, which is how the run began."""
    # Stored text is never an interpolation, which could read the environment.
    stored = json.loads(re.sub(r"(\\*)\$\{", r"\1\1\\\\${", json.dumps(stored)))
    for name in stored.keys() & set(settings) - rechosen - {"choices"}:
        value = stored[name]
        if isinstance(value, dict):
            value = {key: own for key, own in value.items() if list(_types(kind, [name, key]))}
            value = value if name in _GROUPS else OmegaConf.merge(settings[name], value)
        settings[name] = value
    for name in stored["choices"].keys() - rechosen - {"experiment"}:
        settings.choices[name] = stored["choices"][name]


def _set(settings: DictConfig, key: str, value: Any, kind: type[Config], adds: bool) -> None:
    """A setting that these choices lack is refused, since nothing would read it. Only a free mapping takes new ones."""
    parent, _, last = key.rpartition(".")
    group = OmegaConf.select(settings, parent) if parent else settings
    known = isinstance(group, DictConfig) and last in list(group)
    free = any(get_origin(own) is dict or own is Any for own in _types(kind, parent.split(".")))
    if not known and not (free and adds):
        names = [*flattened(OmegaConf.to_container(settings)), *_GROUPS]  # type: ignore[arg-type]
        hint = nearest(key, names) + f" A new entry needs a +, as in +{key}=..." * free
        raise UserError(f"There is no setting {key} under these choices.{hint} `mccot run --cfg` lists them all.")
    if isinstance(value, dict) and isinstance(OmegaConf.select(settings, key), DictConfig):
        for name, inner in value.items():
            _set(settings, f"{key}.{name}", inner, kind, adds)
    else:
        OmegaConf.update(settings, key, value, merge=False)


def _types(kind: Any, path: Sequence[str]) -> Iterator[Any]:
    """The types and annotations that the setting at `path` may have."""
    if not path or kind is Any:
        yield kind
    if get_origin(kind) is dict:
        yield from _types(get_args(kind)[1], path[1:]) if path else ()
    elif isinstance(kind, type) and (issubclass(kind, BaseModel) or is_dataclass(kind)):
        if path and path[0] in _hints(kind):
            yield from _types(_hints(kind)[path[0]], path[1:])
    else:
        for member in get_args(kind):
            yield from _types(member, path)


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _is_text(kind: type[Config], key: str) -> bool:
    return key == "prompts.path" or any(own is VERBATIM for own in _types(kind, key.split(".")))


def _key_refused(key: str) -> UserError:
    return UserError(
        f"{key} would put a key into the settings. Set the provider's variable instead, as in: export "
        "OPENAI_API_KEY=..."
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, choice = str(error.missing_cfg_file).partition("/")
            hint = nearest(choice, error.options)
            raise UserError(f"There is no {group} {choice}.{hint} The choices: {', '.join(error.options)}.") from error
        message = (str(error) or str(error.__cause__)).split("Config search path")[0].strip()
        if unknown := re.match(r"Could not override '(.*?)'", message):
            raise UserError(f"There is no setting {unknown[1]} for this command. See --help.") from error
        raise UserError(f"The settings cannot be read. {message}") from error
