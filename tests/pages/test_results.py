import html

import numpy as np
import pytest

import diversa as dv
from diversa import ensemble

X = np.random.default_rng(0).normal(size=(24, 3))
VOTES, Y = (X.T > 0).astype(int), (X.sum(axis=1) > 0).astype(int)
RESULTS = {
    "spectrum": lambda: dv.spectrum(X),
    "groups": lambda: dv.by_group(X, Y),
    "modes": lambda: dv.modes(X, 2),
    "reweighting": lambda: dv.reweight(X),
    "duplicates": lambda: dv.duplicates(np.vstack([X, X])),
    "selection": lambda: dv.select(X, 3),
    "saturation": lambda: dv.saturation(np.vstack([X, X])),
    "clusters": lambda: dv.clusters(X, 2),
    "comparison": lambda: dv.compare({"a": X, "b": X + 1}, resamples=5),
    "partition": lambda: dv.partition([[1, 2], [3, 0]]),
    "prdc": lambda: dv.metrics.prdc(X, X + 1),
    "curve": lambda: dv.metrics.precision_recall_curve(X, X + 1, n_clusters=2, n_runs=1),
    "decomposition": lambda: ensemble.decompose(VOTES, Y, loss="zero_one"),
    "certificate": lambda: ensemble.certify(VOTES, Y, loss="zero_one"),
    "validation": lambda: ensemble.cross_validate(VOTES, Y, loss="zero_one"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_has_a_page_and_a_frame(name, tmp_path):
    result = RESULTS[name]()
    report = dv.report(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<td" in page
    assert html.escape(page) in report._repr_html_()
    assert len(result.to_frame())
    assert repr(report)[:-2].endswith("."), "the finding is a sentence"


def test_precision_and_recall_are_told_apart():
    result = dv.metrics.prdc([0, 1, 10, 11], [0.2, 0.7], k=1)
    assert "100% of the generated samples look real, and they cover 50%" in repr(dv.report(result))


def test_abundances_get_hill_numbers_and_no_vendi_score(tmp_path):
    (tmp_path / "plots.csv").write_text("plot,oak,elm,ash,fir\np,5,5,0,0\nr,0,0,5,5\n")
    report = dv.report(dv.read(tmp_path / "plots.csv", kind="abundance"))
    assert "show 4 species, as diverse as 4.00 equally common ones" in repr(report)


def test_the_results_of_networks_have_their_findings():
    torch = pytest.importorskip("torch")
    from diversa.torch import Ensemble, Probe, profile

    assert "75.0% of held-out" in repr(dv.report(Probe(train_accuracy=1.0, test_accuracy=0.75)))
    narrowing = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(3, 1))
    batches = [(torch.tensor(X).float(), torch.tensor(X[:, :1]).float())]
    assert "“1” is the least diverse" in repr(dv.report(profile(narrowing, batches)))
    members = Ensemble(lambda: torch.nn.Linear(3, 1), 2, seed=0)
    fit = members.fit(batches, batches, loss="squared", weight=[0, 1], epochs=2, progress=False)
    page = html.unescape(html.unescape(dv.report(fit)._repr_html_()))
    assert fit.verdict[:40] in page
    assert page.count("<svg") == 3
    with pytest.raises(dv.InputError, match="a Prediction has no figures"):
        dv.report(members.predict(batches[0][0], loss="squared"))


def test_a_result_takes_no_options():
    with pytest.raises(dv.InputError, match="kernel does not go with a report on a result"):
        dv.report(dv.spectrum(X), kernel="rbf")
