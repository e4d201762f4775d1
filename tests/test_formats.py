"""Runs that earlier releases stored. Each archive holds a tiny output and the ratings behind it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import samples

from prefspark.runs.record import FORMAT_VERSION

MODELS = ["auto", "bpr_mf", "pref_item_knn", "pref_user_knn"]
WITHOUT_SPARK = """
import json, sys
import numpy as np, pandas as pd
from scipy.sparse import csr_array
from prefspark.kernels.borda import rescore
from prefspark.runs.stored import StoredRun
from prefspark.runs.stored_model import load_model

own = pd.read_parquet("ratings.parquet").query("user_id == user_id.min()")
for name in sys.argv[1:]:
    model = load_model(StoredRun.open("out", name))
    row = own.set_index("item_id")["rating"].reindex(model.item_ids, fill_value=0)
    ratings = csr_array(row.to_numpy("f")[None])
    scorer = model.scorer({"ratings": ratings, "preferences": rescore(ratings, 1.0, 0.5)})
    print(json.dumps(list(zip(model.item_ids, scorer.scores(np.arange(1))[0].tolist()))))
assert "pyspark" not in sys.modules
"""


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_scores_a_user_in_a_process_without_spark(tmp_path, version):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", tmp_path)
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_SPARK, *MODELS], cwd=tmp_path)
    for model, line in zip(MODELS, said.splitlines(), strict=True):
        stored = pd.read_parquet(tmp_path / "out" / "runs" / model / "recommendations")
        listed = stored.query("user_id == user_id.min() and source == @model")
        assert len(listed) > 1
        scores = pd.Series(dict(json.loads(line)))[listed["item_id"]]
        assert scores.tolist() == pytest.approx(listed["score"].tolist(), rel=1e-4)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("model", MODELS)
def test_a_stored_model_gives_the_lists_that_it_gave(job, tmp_path, version, model):
    shutil.unpack_archive(Path(__file__).parent / "formats" / f"{version}.zip", tmp_path)
    config = {"ratings": tmp_path / "ratings.parquet", "recommend.from_run": model}
    stored = pd.read_parquet(tmp_path / "out" / "runs" / model / "recommendations")
    samples.assert_same_lists(job(config, "recommend")["recommendations"], stored)
