"""Release 0fb4577's names, settings, keys, folders and prompts still hold. Its own code wrote the fixture."""

import json
import shutil
from functools import reduce
from importlib import import_module

import pytest

from backends.budget import Budget
from backends.local.engine import LocalEngine, LocalSettings
from tests import released
from tests.commands import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
PROMISED = json.loads((FIXTURES / "0fb4577" / "promised.json").read_text())


@pytest.fixture
def stored():
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "0fb4577" / "replies", "cache/replies")


def test_public_names_keep_their_arguments():
    for module, names in PROMISED["names"].items():
        for name, before in names.items():
            value = reduce(getattr, name.split("."), import_module(module))
            if before is None:
                continue
            now = released.arguments(value.__init__ if isinstance(value, type) else value)
            in_order = [argument.rstrip("=") for argument in before if not argument.startswith("*")]
            assert [argument.rstrip("=") for argument in now][: len(in_order)] == in_order, f"{module}.{name}"
            old, new = ({own.strip("*="): own.endswith("=") for own in side} for side in (before, now))
            assert old.keys() <= new.keys(), f"{module}.{name}"
            assert all(optional or not old.get(own, True) for own, optional in new.items()), f"{module}.{name}"


def test_settings_are_still_there():
    now = {name for choice in PROMISED["choices"] for name in released.setting_names(choice)}
    assert not set(PROMISED["settings"]) - now


def test_default_folders_keep_their_names(stored):
    assert {command: released.default_folder(command) for command in PROMISED["folders"]} == PROMISED["folders"]


def test_cache_keys_stay():
    before = PROMISED["local_identity"]
    engine = LocalEngine(LocalSettings(before["name"], dtype="float32"), None, Budget())
    identity = {**engine.identity, "revision": before["revision"]}
    assert identity == before and released.cache_keys(identity) == PROMISED["keys"]


def test_every_method_sends_its_released_prompts_and_the_released_cache_answers_them(stored, provider):
    with released.redirected(provider):
        assert {method: released.prompts_sent(method) for method in PROMISED["prompts"]} == PROMISED["prompts"]
    assert not provider.requests
