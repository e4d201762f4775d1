"""Runs that earlier releases stored. Each archive holds a tiny output and the ratings behind it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import samples

from prefspark.runs.record import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("model", ["auto", "bpr_mf", "pref_item_knn", "pref_user_knn"])
def test_a_stored_model_gives_the_lists_that_it_gave(job, tmp_path, version, model):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", tmp_path)
    config = {"ratings": tmp_path / "ratings.parquet", "recommend.from_run": model}
    stored = pd.read_parquet(tmp_path / "out" / "runs" / model / "recommendations")
    samples.assert_same_lists(job(config, "recommend")["recommendations"], stored)
