"""eval.compare: which runs it pairs, and what its figures rest on."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from backends.errors import UserError
from eval.analysis.differences import compare_runs
from eval.analysis.study import open_study
from eval.loaders.datasets import swap_images
from eval.runs.store import RunFolder
from eval.runs.summary import print_run, print_sweep
from tests.commands import QUIET, call, make_questions, run, write_rows
from tests.studies import questions, scored, settings


def row_of(*runs, metric="exact", **options):
    return next(row for row in compare_runs(runs, **options) if row["metric"] == metric)


def predicted(name, right, count=12, order=1, images=3):
    rows = [
        {
            "image": f"/their/{n % images}.png",
            "question": f"What is number {n}?",
            "answer": f"truth{n}",
            "pred": f"truth{n}" if n < right else "no",
        }
        for n in range(count)
    ]
    write_rows(f"{name}.csv", rows[::order])
    call("eval.score", f"{name}.csv", f"out={name}", *QUIET)
    return name


def test_differences_between_prediction_files_in_any_order():
    runs = [predicted(name, right, 36, order, 9) for name, right, order in (("a", 3, 1), ("b", 15, -1), ("c", 3, 1))]
    assert call("eval.compare", *runs, "out=c.json")
    rows = {row["run"]: row for row in json.loads(Path("c.json").read_text()) if row["metric"] == "f1"}
    assert rows["b"]["low"] < rows["b"]["delta"] == pytest.approx(100 / 3) and rows["b"]["p"] == pytest.approx(
        2 * rows["b"]["p_uncorrected"]
    )
    assert (rows["c"]["delta"], rows["c"]["p"]) == (0, 1) and rows["c"]["low"] < 0 < rows["c"]["high"]
    assert "a" not in rows and json.loads(Path("c.json").read_text()) == compare_runs([Path("a"), "b", "c"])


@pytest.mark.slow
def test_our_run_compares_with_someone_elses_file(served):
    run(*served, *make_questions(12), "method=direct")
    call("eval.compare", "run", predicted("theirs", 6), "out=c.csv")
    with open("c.csv", encoding="utf-8-sig") as stream:
        assert [(row["delta"], row["calls"]) for row in csv.DictReader(stream) if row["metric"] == "exact"] == [
            ("", "12"),
            ("50.0", ""),
        ]


def test_other_questions_and_other_judges_are_refused(provider):
    with pytest.raises(UserError, match="different questions: they have 12 and 11"):
        call("eval.compare", predicted("a", 3), predicted("b", 3, count=11))
    provider.reply = lambda request: "4"
    call("eval.score", predicted("c", 3), *provider.plays("judge"), "tracking.enabled=false")
    with pytest.raises(UserError, match="different judges"):
        call("eval.compare", "a", "c")


def test_one_judge_at_two_addresses_is_one_judge():
    asked = questions(4)
    for name, port in (("a", 8000), ("b", 8001)):
        RunFolder(scored(name, asked, 2, grades={})).update(judge={"name": "j", "api_base": f"http://localhost:{port}"})
    assert row_of("a", "b", metric="accuracy")["delta"] == 0


def test_tables_escape_names_and_label_published_figures():
    runs = predicted("a", 3), predicted("b", 7)
    call("eval.score", "b.csv", "out=b", "name='50% <b>|x_y'", *QUIET)
    for suffix in ("md", "tex"):
        call("eval.compare", *runs, f"out=c.{suffix}", "published=3")
    markdown, latex = Path("c.md").read_text(), Path("c.tex").read_text()
    assert r"50% \<b\>\|x_y" in markdown and r"50\% \textless{}b\textgreater{}\textbar{}x\_y" in latex
    assert "mccot (published: LLaVA-v1.5-7B, GPT-3.5, judge DeepSeek-V2)" in markdown and "the floor" in markdown


def test_three_datasets_make_the_papers_table():
    runs = []
    for size, dataset in enumerate(("path_vqa", "vqa_rad", "slake"), 4):
        asked = questions(size, folder=dataset, seed=10 * size)
        for method, right in (("direct", 0), ("mccot", 3)):
            labels = {"method": method, "dataset": dataset, "split": "paper"}
            runs.append(scored(f"{dataset}-{method}", asked, right, labels=labels))
    call("eval.compare", *runs, "out=t.md", "published=3")
    mean = next(row for row in compare_runs(runs) if (row["dataset"], row["metric"]) == ("mean", "exact"))
    assert (mean["n"], mean["delta"]) == (15, pytest.approx((75 + 60 + 50) / 3)) and mean["low"] < mean["delta"]
    table = Path("t.md").read_text()
    assert "| Method | PathVQA f1 | PathVQA paper_recall |" in table and "Mean paper_recall" in table
    assert "| - | 49.90 |" in table and "| 58.93 |" in table and table.count("\n| mccot |") == 1


@pytest.mark.slow
def test_a_runs_own_input_is_never_overwritten(served):
    run(*served, *make_questions(3), "method=direct")
    predicted("theirs", 2, count=3)
    commands = {"eval.compare": ".csv", "eval.export": ".csv", "eval.report": ".html", "eval.review": ".html"}
    for folder, file in (("run", "questions.csv"), ("theirs", "theirs.csv"), ("run", "run/answers.jsonl")):
        before = Path(file).read_bytes()
        for command, suffix in commands.items():
            link = Path(f"{command} link to {Path(file).stem}{suffix}")
            link.symlink_to(file)
            for out in [link, *[f"run/../{file}"] * file.endswith(suffix)]:
                with pytest.raises(UserError, match="a run's own input or record"):
                    call(command, *([folder] if command == "eval.export" else ["run", "theirs"]), f"out={out}")
        assert Path(file).read_bytes() == before


def test_a_score_that_unjudged_answers_could_move_is_withheld_and_its_bounds_are_shown(capsys):
    asked = questions()
    first = scored("a", asked, range(6), grades={})
    second = scored("b", asked, range(5), grades=dict.fromkeys(range(8, 12)))
    row = row_of(first, second, metric="accuracy")
    assert [row[key] for key in ("score", "score_low", "delta", "p", "n_unjudged")] == [None, None, None, None, 4]
    assert (row["score_min"], row["score_max"]) == pytest.approx((500 / 12, 75))
    assert (row["delta_min"], row["delta_max"]) == pytest.approx((-100 / 12, 25))
    call("eval.compare", first, second, scored("c", asked, grades=dict.fromkeys(range(12))), "out=c.md")
    table = Path("c.md").read_text()
    assert "| b | 41.67 to 75.00 |" in table and "| c | 0.00 to 100.00 |" in table and "-8.3 to +25.0" in table


def test_a_score_stands_where_unjudged_answers_cannot_move_it_by_a_point():
    asked = questions(100, 10)
    row = row_of(scored("a", asked, grades={}), scored("b", asked, 50, grades={99: None}), metric="accuracy")
    assert (row["score"], row["delta"], row["n_paired"]) == pytest.approx((5000 / 99, 5000 / 99, 99))


def test_tuned_runs_are_marked_and_paired_on_the_questions_that_they_kept():
    asked, shown = questions(), {"answer": {"instructions": "", "demos": [{"answer": "truth0"}]}}
    stored = scored("stored", asked, measures={"overlap_questions": 4}, prompts=shown)
    clean = scored("clean", asked[4:], measures={"overlap_questions": 4, "overlap_left_out": 4})
    call("eval.compare", scored("plain", asked), stored, clean, "out=c.md")
    table = Path("c.md").read_text()
    assert "| stored (tuned on test questions, not zero-shot) |" in table and "| clean (tuned) |" in table
    assert "leaves out the 4 questions" in table and not row_of("plain", stored)["zero_shot"]


def test_the_terminal_gives_each_figure_its_n(capsys):
    asked = questions(
        reference=lambda n: None if n > 9 else "yes" if n > 6 else f"truth{n}",
        closed=lambda n: n > 6,
        cluster=lambda n: f"p{n // 3}",
        clustered_by="patient",
    )
    folder = RunFolder(scored("a", asked, 3, labels={"cases": "archive"}, measures={"n_cases_left_out": 7}))
    print_run(folder)
    print_sweep([folder])
    output = " ".join(capsys.readouterr().out.split())
    for words in ("f1 30.00 10", "open questions: recall 42.86 7", "closed_accuracy 0.00 3", "cluster) 7"):
        assert words in output
    assert "This run is not zero-shot" in output and "not zero-shot 12 30.00 (n=10)" in output
    assert "grouped by patient: 4 groups" in output


def test_runs_of_different_sizes_are_refused_or_compared_on_what_they_share(caplog):
    asked = questions()
    sample, whole = scored("a", asked[4:], 2), scored("b", asked, 9, labels={"split": "test"})
    with pytest.raises(UserError, match="they have 8 and 12, and share 8.*shared=true"):
        compare_runs([sample, scored("c", asked[4:]), whole, scored("d", asked, labels={"split": "test"})])
    row = row_of(sample, whole, shared=True)
    assert (row["n"], row["score"], row["delta"], row["calls"], row["cost"]) == (8, 62.5, 37.5, 8, 4)
    call("eval.compare", sample, whole, "shared=true", "out=c.md")
    assert "Only the 8 that all share" in Path("c.md").read_text()
    assert [group.name for group in open_study([sample, whole], paired=False)] == ["scans"]
    with pytest.raises(UserError, match="they have 8 and 4, and share 0"):
        open_study([sample, scored("e", asked[:4])], paired=False)


def test_images_are_matched_by_their_pixels():
    asked, other = questions(images=3), questions(images=3, folder="other", seed=50)
    ours, repainted = scored("a", asked), scored("b", asked[:10] + other[10:])
    for runs in ([ours, repainted], [predicted("theirs", 3), ours, repainted]):
        with pytest.raises(UserError, match="2 have images of the same name and different pixels, such as 1.png"):
            compare_runs(runs)
    assert row_of(ours, repainted, shared=True)["n"] == 10
    with pytest.raises(UserError, match="different pixels"):
        compare_runs([scored("swapped", swap_images(asked, 0), labels={"swapped": True}), scored("c", other)])
    renamed = scored("d", [replace(own, image=f"scan {own.id}") for own in asked], 6)
    assert row_of(ours, "swapped")["delta"] == 0 and row_of(ours, renamed)["delta"] == 50
    pairs = [
        [replace(own, more_images=("x.png",), more_paths=(side[0].path,)) for own in asked] for side in (asked, other)
    ]
    with pytest.raises(UserError, match="different pixels"):
        compare_runs([scored("e", pairs[0]), scored("f", pairs[1])])


def test_scores_by_other_rules_are_refused():
    asked = questions()
    old, new = RunFolder(scored("old one", asked)), RunFolder(scored("new", asked))
    old.manifest.pop("scoring_rules", None)
    old.update()
    new.update(scoring_rules=2)
    for command in ("eval.compare", "eval.report"):
        with pytest.raises(UserError, match=r"version 1 against 2(.|\n)*mccot score 'old one'$"):
            call(command, "new", "old one")


def test_patients_group_the_intervals(capsys):
    widths = []
    for name, cluster in (("image", None), ("patient", lambda n: f"p{n // 4}")):
        asked, stored = (
            questions(48, 48, cluster=cluster),
            {**settings(), "dataset": settings()["dataset"] | {"cluster": "patient_id"}},
        )
        runs = scored(f"{name}-a", asked), scored(f"{name}-b", asked, 24, settings=stored)
        widths.append(row_of(*runs)["high"] - row_of(*runs)["low"])
    call("eval.compare", *runs)
    assert widths[1] > 2 * widths[0] and "clustered by patient_id" in capsys.readouterr().out


def repeated(name, asked, rights):
    identities = ({"method": {"_target_": name}} | ({"repeat": n} if n else {}) for n in range(len(rights)))
    return [
        scored(f"{name}{n}", asked, rights[n], identity=identity, labels={"method": name})
        for n, identity in enumerate(identities)
    ]


def test_repeats_make_one_row_whose_interval_covers_their_spread(capsys):
    asked = questions(60, 60)
    base = scored("base", asked, range(0, 60, 5))
    steady, erratic = repeated("steady", asked, [30, 30, 30]), repeated("erratic", asked, [6, 30, 54])
    rows = {row["label"]: row for row in compare_runs([base, *erratic, *steady]) if row["metric"] == "exact"}
    assert list(rows) == ["erratic", "steady"]
    for row in rows.values():
        assert (row["score"], row["delta"]) == pytest.approx((50, 30))
        assert (row["repeats"], row["n"], row["calls"], row["comparisons"]) == (3, 60, 60, 2)
    assert rows["steady"]["low"] == pytest.approx(row_of(base, steady[0])["low"]) and rows["steady"]["low"] > 0
    assert rows["erratic"]["low"] < 0 and rows["erratic"]["score_low"] < 10
    assert row_of(*erratic, base)["delta"] == pytest.approx(-30) and row_of(*erratic)["delta"] is None
    call("eval.compare", base, *steady)
    assert "60 × 3" in capsys.readouterr().out
    shutil.copytree(steady[0], "copy")
    assert row_of(steady[0], "copy")["repeats"] == 1


def test_runs_are_labelled_by_the_settings_in_which_they_differ():
    asked, secret = questions(2), "https://me:hunter2@host/v1?key=hunter2"
    plain = {"image": {"window": None}, "llm": {"name": "x", "api_base": "http://one/v1", "params": {}}}
    variants = {
        "a-0123abcd": plain,
        "b": plain | {"image": {"window": "lung"}},
        "c": plain | {"llm": plain["llm"] | {"temperature": 0.7, "params": {"top_p": 0.9}}},
        "d": plain | {"llm": plain["llm"] | {"api_base": secret}},
    }
    runs = [scored(name, asked, identity=own, labels={"method": "m"}) for name, own in variants.items()]
    runs += [scored(key, asked, identity=plain, labels={"method": "m", key: "x"}) for key in ("shuffled", "cases")]
    assert [own.label for own in open_study(runs)[0].runs] == [
        "m (llm.api_base=one/v1)",
        "m (image.window=lung)",
        "m (llm.params.top_p=0.9, llm.temperature=0.7)",
        "m (llm.api_base=host/v1)",
        "m (shuffled options)",
        "m (not zero-shot)",
    ]


@pytest.mark.slow
def test_options_their_control_and_repeats_from_the_command_to_the_tables(provider, served, capsys):
    asked = [*served, *make_questions(8, 8, A="none", B="other", C="this", answer="C"), "method=direct"]
    provider.reply = lambda request: "I wonder." if "number 0" in request.prompt else "(C)"
    run(*asked, "out=plain")
    output = " ".join(capsys.readouterr().out.split())
    assert "choice_accuracy 87.50 8 a random choice (chance) 33.33 8" in output and "unparsed 1" in output
    run(*asked, "--multirun", "dataset.shuffle_options=true", "model.temperature=0.7", "repeat=0,1", "out=turned")
    call("eval.compare", "plain", *Path("turned").iterdir(), "out=c.md")
    table = Path("c.md").read_text(encoding="utf-8")
    assert "| direct | **87.50** | 8 |" in table and "| a random choice (chance) | 33.33 |" in table
    assert re.search(r"\| direct \(model.temperature=0.7, shuffled options\) \| \S+ ± \S+ \| 8 × 2 \|", table)
    call("eval.export", "plain", "out=e.csv")
    with open("e.csv", encoding="utf-8-sig") as stream:
        first, second, *_ = csv.DictReader(stream)
    assert (first["options"], first["unparsed"], second["choice"]) == ("A. none\nB. other\nC. this", "True", "C")
