"""The config, the command line without Spark, and what is shown to people."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import samples
from typer.testing import CliRunner

from prefspark import InputError, __version__
from prefspark.cli import printing
from prefspark.cli.commands import EXAMPLES, app
from prefspark.cli.show import show
from prefspark.config.loading import _keys, read_settings, validated
from prefspark.config.recommenders import check_models
from prefspark.evaluation.splits import Fold
from prefspark.models.built_in import MODELS
from prefspark.runner.jobs import Job
from prefspark.runs.stored import StoredRun

ROOT = Path(__file__).parents[1]


def config(*assignments, file=None):
    result = validated(read_settings(file, assignments))
    check_models(result)
    return result


def test_set_takes_toml_values_and_bare_words(tmp_path):
    (tmp_path / "c.toml").write_bytes(
        b'\xef\xbb\xbfseed = 3\r\n[recommend]\r\nn = 4\r\nusers = "u.csv"\r\n'
    )
    got = config(
        "output=2027", "ratings.separator=::", "evaluate.cutoffs=[1, 2]", "evaluate.models=svd",
        "recommend.from_run=2027-01-02", "ratings.until=2027-01-02", "ratings.implicit=true",
        "recommend.users.separator=;", file=tmp_path / "c.toml",
    )  # fmt: skip
    assert (got.seed, got.recommend.n, got.output, got.ratings.separator) == (3, 4, "2027", "::")
    assert (got.evaluate.cutoffs, got.evaluate.models, got.ratings.implicit) == (
        [1, 2],
        ["svd"],
        True,
    )
    assert (got.recommend.from_run, str(got.ratings.until)) == (
        "2027-01-02",
        "2027-01-02 00:00:00+00:00",
    )
    assert (got.recommend.users.path, got.recommend.users.separator) == ("u.csv", ";")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("ratings.pth=x", "Did you mean ratings.path"),
        ("recomend.n=3", "Did you mean recommend"),
        ("Output=x", "Did you mean output"),
        ("evaluate.lists.mine.paht=x", "Did you mean evaluate.lists.mine.path"),
        ("models.pref_item_knn.neighbors=3", "Did you mean models.pref_item_knn.neighbours"),
        ("models.pref_als.factors=0", "models.pref_als.factors = 0 is not valid"),
        ("models.pref_alss.factors=3", "Did you mean pref_als"),
        ("models.auto.signal=binary", "Unknown key models.auto.signal"),
        ("recommend.model=pref_asl", "Did you mean pref_als"),
        ("recommend.n=ten", "recommend.n = 'ten' is not valid"),
        ("ratings.until=01/02/2027", "ratings.until"),
        ("engine=joins", "only pref_item_knn"),
        ("consensus.quantifier=[0.8, 0.3]", "a below b"),
        ("novalue", "key=value"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config(assignment)


@pytest.mark.parametrize("key", ["recommend.colour", "zebra", "models.pref_als.momentum"])
def test_an_unknown_key_that_is_near_none_gets_no_suggestion(key):
    with pytest.raises(InputError, match=f"^Unknown key {key}.$"):
        config(f"{key}=1")


def test_every_fault_of_a_config_is_in_one_message():
    wrong = ["ratings.pth=x", "recommend.n=ten", "recommend.model=pref_asl", "models.svd.rate=-1"]
    with pytest.raises(InputError) as caught:
        Job("run", read_settings(None, [*wrong, "models.svd.epocs=3"])).check()
    assert str(caught.value).startswith("6 things need mending:\n- ")
    for text in ("ratings.path?", "'ten'", "pref_als?", "rate = -1", "epochs?", "Set output"):
        assert text in str(caught.value)


def test_every_missing_column_and_path_is_in_one_message(job, tmp_path):
    config = {
        "ratings": samples.frame([(1, 2, 3)], ["who", "what", "rating"]),
        "items": pd.DataFrame({"item_id": [1]}),
        "recommend.deny_items": tmp_path / "nowhere.csv",
    }
    with pytest.raises(InputError) as caught:
        job(config)
    expected = ["no column 'user_id', and no 'item_id'", "no column 'title'", "does not exist"]
    assert all(text in fault for text, fault in zip(expected, caught.value.args, strict=True))
    assert not (tmp_path / "out").exists()


def test_the_version_and_the_examples_in_the_help():
    assert CliRunner().invoke(app, ["--version"]).output == f"prefspark {__version__}\n"
    for command, examples in EXAMPLES.items():
        page = CliRunner().invoke(app, [command, "--help"]).output
        assert f"\n    prefspark {command} {examples[0]}\n" in page


def test_tables_keep_every_word_whole_at_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    splits, models = [Fold(0, 2)], ["nonnormalized_item_knn", "item_popularity"]
    found = samples.study(
        samples.in_blocks(samples.planted()), splits, {name: samples.model(name) for name in models}
    )
    printing.metrics(*(each.replace({float("nan"): None}).to_dict("records") for each in found))
    title = "The Extraordinarily Distant Lighthouse Keeper (Adventure)"
    row = {"rank": 1, "item": title, "source": "nonnormalized_item_knn", "because": title}
    printing.user_list(7, [(title, 5.0)], [row])
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= 80
    assert len(re.findall(r"\d\.\d{3} to \d\.\d{3}", shown)) == 2
    words = shown.split()
    assert [words.count(each) for each in (*title.split()[1:], models[0])] == [3] * 6


@pytest.mark.parametrize(
    "file", sorted((ROOT / "conf").rglob("*.toml")), ids=lambda file: file.name
)
def test_the_example_configs_are_valid(file):
    assert config(file=file).model_fields_set


def test_the_docs_name_every_key_and_model():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = {key.rpartition(".")[2] for key in _keys([])} | set(MODELS)
    assert [name for name in sorted(names) if not re.search(rf"[`.\[]{name}[`\] ]", text)] == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "--set", "output=x"], 2, "Set ratings.path"),
        (["train", "--set", "output=x"], 2, "--run-id"),
        (["show", "--set", "output=x"], 2, "There is no run in x"),
        (["run", "--set", "output=x", "--set", "ratings.path=y"], 1, "install Java 17"),
        (
            ["run", "--set=output=x", "--set=ratings=y", "--set=recommend.deny_items.format=csv"],
            2,
            "[recommend.deny_items] needs a path",
        ),
        (["evaluate", "--if-configured"], 0, "skipped"),
    ],
)
def test_one_line_and_an_exit_status_without_java(tmp_path, arguments, status, message):
    done = subprocess.run(
        [sys.executable, "-m", "prefspark", *arguments],
        cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert message in done.stderr


def test_reading_a_small_table_leaves_no_thread_that_could_abort_the_exit(tmp_path):
    pd.DataFrame({"trial": [1, 2], "ndcg": [0.5, 0.25]}).to_parquet(tmp_path / "trials")
    program = """
import pathlib, types, psutil
from prefspark.runs.output import Output
files = types.SimpleNamespace(read=lambda _: pathlib.Path("trials").read_bytes())
before = psutil.Process().num_threads()
print(Output(files, "out").run("a").small_table("trials")[1])
print(psutil.Process().num_threads() - before)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["{'trial': 2, 'ndcg': 0.25}", "0"]


def test_titles_stay_text_in_the_report_and_the_terminal(job, tmp_path, capsys):
    title = "<script>[bold]=1+1\x1b[31m"
    run = job(
        {
            "ratings": samples.planted(),
            "items": pd.DataFrame({"item_id": range(40), "title": title}),
            "experts": samples.frame(
                [("<i>", "e", 1, 1)], ["topic", "expert", "item_id", "position"]
            ),
            "evaluate": {"models": ["item_popularity", "<b>$x^"], "folds": 2},
            "models": {"<b>$x^": {"algorithm": "item_knn"}},
            "recommend.samples": 2,
            "recommend.reasons": 1,
        }
    )
    page = (run.folder / "report.html").read_text()
    assert not re.search(r"<script|<b>\$|<h3><i>|https?://", page)
    assert "because of &lt;script&gt;" in page
    assert page.count("data:image/svg+xml") == 5
    stored = StoredRun.open(str(tmp_path / "out"), None)
    for table in ("recommendations", "metrics", "consensus"):
        show(stored, "3", table)
    shown = capsys.readouterr().out
    assert "<script>[bold]=1+1\\x1b[31m" in shown
    assert "\x1b" not in shown
    assert "<b>$x^" in shown
    with pytest.raises(InputError, match="User nobody has no list"):
        show(stored, "nobody")
