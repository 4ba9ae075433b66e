"""A built wheel works outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.commands import ROOT, finish, start

PACKAGES = ("backends", "conf", "eval", "optimize", "programs", "signatures")


def test_the_wheel_is_whole_and_runs_the_api_pages_method(provider, served, workplace):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__"))
    sources = {file.relative_to("source").as_posix() for file in Path("source").rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(Path("source/dist").glob("*.whl"))) as wheel:
        assert sources <= set(wheel.namelist())
        wheel.extractall("installed")

    method, example = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)[:2]
    settings = repr(["dataset=demo", *served, "judge=none", "tracking.enabled=false"])
    Path("mine.py").write_text(method)
    Path("example.py").write_text(
        example.replace('"dataset=demo"', f"*{settings}") + "import conf\nprint(conf.__file__)"
    )
    provider.reply = lambda request: "Modality: CT\nOrgans: 0" if "Organs: <" in request.prompt else None
    code, output = finish(start("example", PYTHONPATH=str(workplace / "installed")))
    assert code == 0 and "delta" in output and str(workplace / "installed") in output, output
    assert any("Organs: 0\nCareful: No" in request.prompt for request in provider.requests)
