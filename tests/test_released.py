"""Release 0fb4577's settings, keys, folders and prompts still hold. Its own code wrote the fixture."""

import json
import shutil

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
