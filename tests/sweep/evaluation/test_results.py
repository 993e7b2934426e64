"""What a finished sweep leaves behind, checked against the models that it kept."""

import json

import numpy as np
import pytest
from sklearn import metrics

import fedjax_cvd as fc
from fedjax_cvd.sweep.planning import planner
from fedjax_cvd.sweep.running import lookahead
from tests.sweep import toy

DATA = toy.federation()
TEST = DATA.records["split"] == "test"
GRID = {"algorithm": "fedavg,local", "lr": "0.1,1", "seeds": "1,2"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return toy.sweep(tmp_path_factory.mktemp("sweep"), **GRID)


def run_of(results, algorithm):
    return results.runs.query("algorithm == @algorithm").run.iloc[-1]


def logged(results, run, model, site, slice=""):
    rows = results.metrics.query("run == @run and round == 3 and split == 'test'")
    return rows[(rows.model == model) & (rows.site == site) & (rows.slice == slice)].set_index("metric").value


def assert_reproduces(scores, probabilities, chosen):
    truth, ill = DATA.arrays["targets"][chosen], probabilities[chosen, 1]
    assert scores["loss"] == pytest.approx(metrics.log_loss(truth, ill, labels=[0, 1]), rel=1e-4)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, ill > 0.5))


def test_the_files_have_the_documented_form(results):
    manifest = json.loads((results.path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["programs"], manifest["device_count"]) == (2, 1, 2)
    assert (manifest["data_fingerprint"], manifest["precision"]) == (DATA.fingerprint, "float32")
    assert list(results.metrics) == [
        "run",
        "stage",
        "round",
        "model",
        "site",
        "split",
        "slice",
        "metric",
        "value",
    ]
    assert list(results.runs.status) == ["done"] * 8
    assert sorted(set(results.metrics["round"])) == [1, 2, 3]
    assert set(results.metrics.query("slice != ''")["round"]) == {3}
    assert ",=east," not in (results.path / "metrics.csv").read_text()
    assert (results.path / "report.html").is_file()


def test_a_reloaded_global_model_reproduces_each_sites_and_subgroups_scores(results):
    run = run_of(results, "fedavg")
    _, probabilities = fc.predict(workdir=results.path, run=run, input=DATA)
    for site in toy.SITES:
        assert_reproduces(
            logged(results, run, "global", site), probabilities, TEST & (DATA.records["site"] == site)
        )
    assert_reproduces(logged(results, run, "global", "GLOBAL"), probabilities, TEST)
    women = TEST & (DATA.records["sex"] == "F")
    assert_reproduces(logged(results, run, "global", "GLOBAL", "sex=F"), probabilities, women)


def test_each_local_model_is_scored_at_every_site(results):
    run = run_of(results, "local")
    _, routed = fc.predict(workdir=results.path, run=run, input=DATA)
    assert_reproduces(logged(results, run, "personal", "GLOBAL"), routed, TEST)
    for owner in toy.SITES:
        _, probabilities = fc.predict(workdir=results.path, run=run, input=DATA, site=owner)
        for site in toy.SITES:
            here = TEST & (DATA.records["site"] == site)
            assert_reproduces(logged(results, run, f"site:{owner}", site), probabilities, here)


@pytest.mark.slow
def test_personal_models_that_are_fitted_when_scored_reload_too(tmp_path):
    results = toy.sweep(tmp_path, algorithm="pfedme", lr=0.01, scaling="per-site")
    run = run_of(results, "pfedme")
    with pytest.raises(fc.UserError, match="--data"):
        fc.predict(workdir=tmp_path, run=run, input=DATA, personal=True)
    with pytest.raises(fc.UserError, match="--site"):
        fc.predict(workdir=tmp_path, run=run, input=DATA.take([0])["inputs"])
    _, probabilities = fc.predict(workdir=tmp_path, run=run, input=DATA, personal=True, data=DATA)
    assert_reproduces(logged(results, run, "personal", "GLOBAL"), probabilities, TEST)


def test_the_constant_predictor_answers_with_the_training_rate(results):
    rate = DATA.arrays["targets"][~TEST].mean()
    scores = results.baselines.query("model == 'constant' and site == 'GLOBAL' and slice == ''")
    assert_reproduces(scores.set_index("metric").value, np.tile([1 - rate, rate], (len(DATA), 1)), TEST)


def test_traffic_is_the_size_of_the_model(results):
    sent = results.metrics.query("metric == 'bytes_up'").set_index("run").value
    assert (sent[run_of(results, "fedavg")], sent[run_of(results, "local")]) == (4 * 5, 0)


def test_a_run_inside_a_grid_equals_that_run_alone_in_a_loop(results, tmp_path):
    alone = toy.scores(toy.sweep(tmp_path, lr=1, seeds=2, execution="loop"))
    toy.assert_close(toy.scores(results).loc[[run_of(results, "fedavg")]], alone)


@pytest.mark.slow
def test_runs_with_their_own_shards_are_the_same_in_chunks_of_one_compilation(tmp_path, monkeypatch):
    grid = {"partition": "dirichlet", "clients": 5, "clients_per_round": 2, "seeds": "1-5", "split": "random"}
    together = toy.sweep(tmp_path / "vmap", **grid, execution="vmap")
    compiled, bundle = [], lookahead.Bundle
    monkeypatch.setattr(lookahead, "Bundle", lambda jobs: compiled.append(jobs) or bundle(jobs))
    monkeypatch.setattr(planner, "_MOST_LOOPED_RUNS", 1)
    chunked = toy.sweep(tmp_path / "loop", **grid, execution="loop")
    assert (len(compiled), chunked.manifest["plan"][0]["layout"]["run_loops"]) == (1, 1)
    toy.assert_close(toy.scores(together), toy.scores(chunked))


def test_a_diverged_run_is_marked_and_harms_no_other(results, tmp_path):
    mixed = toy.sweep(tmp_path, lr="1,3e38", seeds="1,2")
    assert list(mixed.runs.status) == ["done", "done", "diverged", "diverged"]
    assert np.isfinite(mixed.metrics.value).all()
    healthy = list(mixed.runs.run[:2])
    toy.assert_close(toy.scores(mixed).loc[healthy], toy.scores(results).loc[healthy])
    with pytest.raises(fc.UserError, match="diverged"):
        fc.predict(workdir=tmp_path, run=mixed.runs.run[3], input=DATA)


def test_training_rows_are_means_over_the_rounds_since_the_last_score(results, tmp_path):
    sparse = toy.sweep(tmp_path, **GRID | {"algorithm": "fedavg", "eval_every": 2})
    query = "split == 'train' and site == 'GLOBAL' and metric == 'loss' and model == 'global' and round <= 2"
    assert sorted(set(sparse.metrics["round"])) == [2, 3]
    np.testing.assert_allclose(
        sparse.metrics.query(query).value,
        results.metrics.query(query).groupby("run", observed=True, sort=False).value.mean(),
        rtol=1e-5,
    )


def test_keeping_the_best_keeps_each_algorithms_most_accurate_run_and_its_choice(results, tmp_path):
    runs = toy.sweep(tmp_path, **GRID, keep_models="best").runs
    for algorithm, model in (("fedavg", "global"), ("local", "personal")):
        own = runs[runs.algorithm == algorithm]
        accuracy, auc = (
            own.run.map(lambda run, m=model, name=name: logged(results, run, m, "GLOBAL")[name])
            for name in ("accuracy", "auc")
        )
        chosen = own.lr == auc.groupby(own.lr).mean().idxmax()
        assert list(own.kept) == list(chosen | (own.index == accuracy.idxmax()))
    with pytest.raises(fc.UserError, match="did not keep"):
        toy.sweep(tmp_path, **GRID, rounds=4)
    assert toy.sweep(tmp_path, **GRID).manifest["keep_models"] == "best"


def test_predictions_replace_only_earlier_predictions(results, tmp_path):
    arguments = {
        "workdir": results.path,
        "run": run_of(results, "fedavg"),
        "input": DATA,
        "out": tmp_path / "p.csv",
    }
    for _ in range(2):
        fc.predict(**arguments)
    lines = arguments["out"].read_text().splitlines()
    assert (lines[0], len(lines)) == ("record,well,ill", 1 + len(DATA))
    arguments["out"].write_text("my,own,table\n")
    with pytest.raises(fc.UserError, match="holds something else"):
        fc.predict(**arguments)


def test_bfloat16_is_close_to_float32_and_not_the_same(results, tmp_path):
    narrow = toy.sweep(tmp_path, lr=1, seeds=2, precision="bfloat16")
    losses = [logged(r, run_of(r, "fedavg"), "global", "GLOBAL")["loss"] for r in (results, narrow)]
    assert 0 < abs(losses[0] - losses[1]) < 0.02
    assert narrow.manifest["precision"] == "bfloat16"


@pytest.mark.slow
def test_smote_and_local_statistics_reach_training_and_reload(tmp_path):
    results = toy.sweep(tmp_path, model="mlp", set={"mlp.norm": "batch"}, batch_norm="local", balance="smote")
    run = run_of(results, "fedavg")
    shared, own = (fc.predict(workdir=tmp_path, run=run, input=DATA, personal=p)[1] for p in (False, True))
    assert_reproduces(logged(results, run, "personal", "GLOBAL"), own, TEST)
    assert abs(shared - own).max() > 0.01


def test_flambys_scaling_is_each_sites_own_at_a_site_and_the_pooled_one_for_all(tmp_path):
    frozen = toy.sweep(tmp_path, lr=0, scaling="flamby,per-site,standard")  # The same weights in all three.
    flamby, per_site, standard = (
        {s: logged(frozen, run, "global", s)["loss"] for s in ("south", "GLOBAL")} for run in frozen.runs.run
    )
    assert per_site != pytest.approx(standard, rel=0.01)
    assert flamby == pytest.approx({"south": per_site["south"], "GLOBAL": standard["GLOBAL"]})


def test_many_sites_get_their_rows_in_the_last_round_only(tmp_path):
    rows = toy.sweep(tmp_path, data=toy.federation(sites={f"s{n}": 5 for n in range(40)})).metrics
    assert rows.groupby("round").site.nunique().tolist() == [1, 1, 41]
