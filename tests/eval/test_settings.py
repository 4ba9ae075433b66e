"""From key=value words to settings."""

import hydra
import pytest

from backends.errors import UserError
from eval.config import RunConfig
from eval.settings import CONF, compose, from_command_line, sweep
from tests.commands import ROOT, call, run


@pytest.mark.parametrize("sweep", [["-m", "dataset=slake,vqa_rad"], ["experiment=table4"]])
@pytest.mark.parametrize("root", ["2024", "my scans (2)/é", "C:\\scans\\", "${HOME}"])
def test_a_sweep_takes_settings_that_the_default_choices_lack(sweep, root, monkeypatch):
    words = [f"dataset.root={root}", "image.window=[40,80]", "image.frame=null", "llm.max_tokens.default=7"]
    monkeypatch.setattr("sys.argv", ["run", *sweep, *words, "method=direct"])
    runs = [config.resolved for config in from_command_line(RunConfig)]
    assert {"slake", "vqa_rad"} <= {settings["dataset"]["name"] for settings in runs}
    for settings in runs:
        assert settings["dataset"]["root"] == root and settings["llm"]["max_tokens"]["default"] == 7
        assert settings["image"]["window"] == [40, 80] and settings["image"]["frame"] is None


@pytest.mark.parametrize(
    "path", ["My data (1)/q, final.csv", "扫描/问题.csv", "007", "1e3", r"C:\data\it's.csv", "a${b}.csv", "a=b.csv"]
)
def test_paths_need_no_hydra_quoting(path):
    assert compose(RunConfig, ["dataset=file", f"dataset.path={path}"]).dataset.path == path


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("limit=0", "from 1 up"),
        ("limit=ten", "whole number"),
        ("concurrency=-1", "concurrency"),
        ("cache=maybe", "true or false"),
        ("limt=3", "no setting limt.*Did you mean limit"),
        ("window=lung", "Did you mean image.window"),
        ("+limits=3", "no setting limits"),
        ("+tracking.trace=false", "no setting tracking.trace"),
        ("+executor.address=auto", "no setting executor.address"),
        ("+judge.temperature=1", "no setting judge.temperature"),
        ("model.params.top_p=1", r"needs a \+"),
        ("limit=1,2", "--multirun"),
        ("model=lava", "llava"),
        ("llm=hf", "llm.name"),
        ("dataset=file", "dataset.path"),
        ("image.window=lungs2", "lung"),
        ("prompts=file", "prompts.path"),
        ("dataset.split=dev", "validation"),
        ("+llm.api_key=sk-1", "export"),
    ],
)
def test_mistakes_name_their_cause(provider, word, message):
    with pytest.raises(UserError, match=message):
        run(*provider.plays("model"), word) if word != "model=lava" else run(word)


@pytest.mark.slow
def test_every_choice_composes():
    groups = ("model", "llm", "judge", "method", "prompts", "dataset", "executor")
    choices = {group: sorted(file.stem for file in (CONF / group).iterdir()) for group in groups}
    for number in range(max(map(len, choices.values()))):
        chosen = {group: names[number % len(names)] for group, names in choices.items()}
        assert (
            compose(RunConfig, [f"{group}={name}" for group, name in chosen.items()]).choices.items() >= chosen.items()
        )


@pytest.mark.parametrize(
    ("words", "values"),
    [(["0.1", "0.5,0.9"], [0.5, 0.9]), (["0.5,0.9", "0.1"], [0.1]), (["0.1,0.2", "0.3,0.4"], [0.3, 0.4])],
)
def test_the_last_value_wins(words, values):
    runs = sweep(RunConfig, [f"model.temperature={word}" for word in words])
    assert [compose(RunConfig, run).model.temperature for run in runs] == values


@pytest.mark.parametrize(
    ("name", "size"), [("table3", 39), ("table4", 12), ("table5", 36), ("table6", 36), ("modules", 12)]
)
def test_the_command_line_replaces_what_an_experiment_sweeps(name, size):
    assert (
        len(sweep(RunConfig, [f"experiment={name}"]))
        == size
        == 3 * len(sweep(RunConfig, [f"experiment={name}", "dataset=slake"]))
    )


def test_a_users_own_choices_are_found_and_printed(workplace, capsys):
    (workplace / "my conf" / "llm").mkdir(parents=True)
    (workplace / "my conf" / "llm" / "ours.yaml").write_text("defaults: [/backend/routed@_here_, _self_]\nname: a/b")
    assert call("programs.run", "llm=ours", "--config-dir", "my conf", "--cfg", "job")
    assert "name: a/b" in capsys.readouterr().out


def test_a_callers_hydra_is_left_alone():
    with hydra.initialize_config_dir(str(ROOT / "conf" / "executor"), version_base=None):
        assert compose(RunConfig, ["judge=deepseek_flash", "prompts=sentence"]).choices["prompts"] == "sentence"
        assert hydra.compose("local") == {"name": "local"}
