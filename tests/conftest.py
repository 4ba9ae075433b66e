import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from backends.local.weights import model_folder
from eval.grading.overlap import paper_tokenizer
from tests.fakes import Provider

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "tiny_models"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def tokenizer_downloaded():
    """Commands that tests start cannot reach the hub."""
    paper_tokenizer()


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """An empty working directory and cache, and none of the developer's keys, servers or stores."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCCOT_CACHE", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name.startswith(
            ("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT")
        ):
            monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def served(provider):
    """The overrides that route both roles to `provider`."""
    return provider.plays("model", "llm")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("MCCOT_DATA"):
        pytest.skip("MCCOT_DATA does not name a folder with the benchmarks' official downloads")
    return Path(os.environ["MCCOT_DATA"]).absolute()


@pytest.fixture(scope="session")
def tiny_models():
    """The overrides for the smallest real models, downloaded."""
    for name in ("HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        model_folder(name)
    return ["model=smolvlm_tiny", "llm=smollm_tiny"]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            # No host name resolves, so the browser cannot reach anything but loopback and files.
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
        except Error:
            if os.environ.get("MCCOT_NEEDS_BROWSER"):
                raise
            pytest.skip("Chromium is missing: .venv/bin/playwright install chromium")
        yield chromium
        chromium.close()
