import json

import pytest
from command import EXAMPLES
from reports import panels, traces

import optsolve

BLOCK = ["wide", "active", "filtered", "narrow"]
SMALL = {"S": 24}


@pytest.fixture(scope="module")
def model():
    return optsolve.load(EXAMPLES / "mobile_stem.gdl", dims=SMALL)


def two_strips(_model):
    return {"strips": [{"ops": BLOCK, "strips": 2, "halo": "recompute"}]}


def test_no_extra_work_is_added_where_none_is_allowed(model):
    result = optsolve.allocate(model, strips=True, max_extra_work=0, method="fast")
    assert result.details["extra_work"] == 0
    assert result.objective < optsolve.allocate(model).objective
    assert optsolve.verify(model, result)
    assert f"strips ({len(result.strips)})" in str(result)


@pytest.mark.parametrize(
    "asked", [{"max_extra_work": 0.1}, {"strips": "yes"}, {"strips": True, "max_extra_work": True}]
)
def test_bad_keywords_are_refused(model, asked):
    with pytest.raises(optsolve.OptsolveError, match=list(asked)[-1]):
        optsolve.allocate(model, **asked)


def test_compare_runs_the_heuristic_beside_cp_sat_and_scores_stages_alone(model):
    def nothing(_model):
        return {"order": [op.name for op in model.graph.ops]}

    def past_the_mean(_model):
        return {"strips": [{"ops": ["small", "features"], "strips": 2, "halo": "keep"}]}

    methods = ["fast", "cpsat", two_strips, nothing, past_the_mean]
    comparison = optsolve.compare(model, "allocate", strips=True, methods=methods, time_limit=2, workers=1)
    rows = {row["method"]: row for row in comparison.to_dict()["rows"]}
    values = [rows[name]["objective"] for name in ("cpsat", "fast", "two_strips", "nothing")]
    assert max(values[:2]) < values[2] < values[3] == optsolve.allocate(model).baseline
    assert (rows["past_the_mean"]["status"], "`features`" in rows["past_the_mean"]["reason"]) == ("invalid", True)


def test_a_reference_keeps_the_stages_apart_from_plain_answers(model, tmp_path):
    asked = {"reference": tmp_path / "best.json", "methods": "fast", "time_limit": 2, "workers": 1}
    plain, cut, again = (optsolve.compare(model, "allocate", strips=on, **asked) for on in (False, True, True))
    stored = json.loads(asked["reference"].read_text())["answers"].values()
    assert sorted("strips" in entry["answer"] for entry in stored) == [False, True]
    [plain], [cut], [again] = (each.to_dict()["cases"] for each in (plain, cut, again))
    assert again["reference"] == cut["best"] < plain["best"]


def test_a_sweep_cuts_each_size():
    file, dims = EXAMPLES / "mobile_stem.gdl", {"S": [16, 32]}
    small, large = optsolve.compare(file, "allocate", strips=True, methods="fast", dims=dims).to_dict()["rows"]
    assert small["objective"] < large["objective"] < optsolve.allocate(optsolve.load(file, dims={"S": 32})).objective


def test_the_report_marks_the_answer_and_the_budget_and_draws_the_rewritten_graph(model, tmp_path):
    target = tmp_path / "out.html"
    result = optsolve.allocate(model, strips=True, method="fast", budget="64KiB", report=target)
    shown, details = panels(target), result.details
    [lines] = traces(shown["Strips"])
    assert lines["budget 64 KiB"]["y"] == [64, 64]
    assert lines["this answer"]["x"] == [100 * details["extra_work_share"]]
    assert lines["this answer"]["y"] == [details["head"] / 1024]
    assert lines["least found"]["y"] == [point["memory"] / 1024 for point in details["curve"]]
    after, before = (next(iter(reversed(chart.values()))) for chart in traces(shown["Memory over time"]))
    assert (len(after["x"]), len(before["x"])) == (len(result.order) + 1, len(model.graph.ops) + 1)
    assert max(after["y"]) * 1024 == details["live_peak"]
    assert "Arena" in shown


def test_the_report_shows_the_trade_off_when_nothing_fits(model, tmp_path):
    optsolve.allocate(model, strips=True, method="fast", budget="4KiB", report=tmp_path / "out.html")
    [lines] = traces(panels(tmp_path / "out.html")["Strips"])
    assert "this answer" not in lines
    assert min(lines["least found"]["y"]) > lines["budget 4 KiB"]["y"][0]
