"""Fitted baselines in a work directory."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedjax_cvd as fc
from fedjax_cvd.data.splitting.assignment import TEST
from fedjax_cvd.sweep.evaluation import fitted_baselines
from fedjax_cvd.workdir.predictions import baseline_outputs, held_out
from tests.sweep import toy

SIMPLE = {"constant", "site-majority"}
ALL = SIMPLE | {"ridge-local", "ridge-pooled", "boosting-pooled"}


def models(results):
    return [set(rows["model"]) for _, rows in results.baselines.groupby("baseline", observed=True)]


@pytest.mark.slow
def test_they_are_fitted_once_for_each_split_and_can_be_added_or_left_out(tmp_path, monkeypatch, caplog):
    fits, fit = [], fitted_baselines.fit
    monkeypatch.setattr(fitted_baselines, "fit", lambda *given: fits.append(given) or fit(*given))
    monkeypatch.setattr(fitted_baselines, "seconds", lambda *_: 90)
    grid = {"split": "random", "seeds": "1,2", "lr": "0.1,0.2", "rounds": 1}

    first = toy.sweep(tmp_path, **grid, baselines="auto")
    names = list(first.runs["run"])
    assert models(first) == [SIMPLE] * 2 and not fits
    assert "about 3.0 minutes for 2 splits" in caplog.text and "--baselines=all" in caplog.text

    with monkeypatch.context() as patch:
        patch.setattr(fitted_baselines, "seconds", lambda *_: 1)
        patch.setattr(fitted_baselines, "memory", lambda *_: 2e9)
        assert models(toy.sweep(tmp_path, **grid, baselines="auto")) == [SIMPLE] * 2
        assert "2.0 GB beside the sweep's memory" in caplog.text

    assert models(toy.sweep(tmp_path, **grid, baselines="all", time_limit=0)) == [SIMPLE] * 2
    assert "not all fitted" in caplog.text

    with monkeypatch.context() as patch:
        patch.setattr(fitted_baselines, "fit", lambda *_: 1 / 0)
        assert models(toy.sweep(tmp_path, **grid, baselines="all")) == [SIMPLE] * 2
        assert "a fit raised ZeroDivisionError" in caplog.text

    results = toy.sweep(tmp_path, **grid, baselines="all")
    written = (tmp_path / "baselines.csv").read_bytes()
    assert models(results) == [ALL] * 2 and len(fits) == 2 and list(results.runs["run"]) == names
    rows = results.baselines.query("site == 'GLOBAL' and split == 'test' and slice == '' and metric == 'auc'")
    for run in results.runs.itertuples():
        examples, outputs = held_out(results, run.run), baseline_outputs(results, run.run)
        test = examples.split == TEST
        for row in rows[rows["baseline"] == run.baseline].itertuples():
            area = roc_auc_score(examples.truth["targets"][test], outputs[row.model]["logits"][0, test])
            assert row.value == pytest.approx(area)

    assert models(toy.sweep(tmp_path, **grid, baselines="simple")) == [SIMPLE] * 2
    toy.sweep(tmp_path, **grid, baselines="auto")
    assert (tmp_path / "baselines.csv").read_bytes() == written and len(fits) == 2


def test_simulated_clients_get_their_commonest_class_and_no_fits(tmp_path):
    """Each client trains on one class, so knowing the client is knowing the answer, even beside `central`."""
    data = fc.Federation.from_arrays(
        np.zeros((40, 1)), np.arange(40) % 2, attributes={"arm": np.arange(40) % 3}
    )
    skew = {"partition": "label-clusters", "clients": 2, "set": {"label-clusters.shards_per_client": 1}}
    results = toy.sweep(tmp_path, data=data, algorithm="central", rounds=1, baselines="all", **skew)
    rows = results.baselines.query("site == 'GLOBAL' and metric == 'accuracy'")
    assert dict(rows.query("slice == ''")[["model", "value"]].to_numpy()) == {
        "constant": 0.5,
        "client-majority": 1,
    }
    assert {"arm=0", "arm=1", "arm=2"} & set(results.metrics["slice"]) == set(rows["slice"]) - {""} != set()


@pytest.mark.slow
def test_ridge_does_as_well_on_the_stroke_trial_as_a_statistician_found(samples, tmp_path):
    source = samples / "clinical" / "ist10.csv"
    data = fc.prepare("table", source, out=tmp_path / "ist10", label="DIED", site_column="hospital")
    results = toy.sweep(tmp_path / "work", data=data, validation=0.2, rounds=1, baselines="auto")
    rows = results.baselines.query("site == 'GLOBAL' and split == 'test' and slice == '' and metric == 'auc'")
    assert rows.set_index("model")["value"][["ridge-local", "ridge-pooled"]].between(0.72, 0.8).all()
