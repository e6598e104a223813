import re
from collections import Counter
from pathlib import Path

import pytest

import optsolve
from optsolve.dsl.checking import check_text
from optsolve.formats.readers import read_graph

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
MODEL = (
    '<ir_version: 10, opset_import: ["": 20]> m (float[batch_size, 4] x) => (float[batch_size, 4] y) { y = Relu(x) }'
)


def snippets(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in ("", "gdl")]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.gdl")), ids=lambda path: path.stem)
def test_an_example_is_clean(path):
    checked = check_text(path.read_text(encoding="utf-8"), str(path))
    assert (checked.errors, checked.warnings) == ([], [])


@pytest.mark.parametrize("name", ["residual_block", "transformer_encoder", "einsum_network", "custom_rule"])
def test_an_example_can_be_planned(name):
    assert optsolve.plan(optsolve.load(EXAMPLES / f"{name}.gdl"), time_limit=2).objective > 0


def test_both_custom_rules_are_used():
    result = optsolve.fuse(optsolve.load(EXAMPLES / "custom_rule.gdl"))
    assert all(name in result.to_json() for name in ("dense_gelu", "skip_norm"))


def test_the_joint_plan_beats_the_best_of_each_stage_in_turn():
    model = optsolve.load(EXAMPLES / "gated_mlp.gdl")
    staged, joint = optsolve.plan(model, method="sequential"), optsolve.plan(model)
    assert [stage["status"] for stage in staged.details["stages"]] == ["optimal"] * 4
    assert (staged.objective, [group["rule"] for group in staged.groups]) == (54_628, ["geglu"])
    assert (joint.status, joint.objective) == ("optimal", 42_684)
    assert [group["rule"] for group in joint.groups] == ["dense_gelu", "gated_dense"]


def test_the_decoder_has_70b_parameters_and_can_be_placed():
    model = optsolve.load(EXAMPLES / "decoder_70b.gdl")
    held = Counter()
    for tensor in model.graph.tensors.values():
        held[tensor.role] += tensor.size
    assert round(held["weight"] / 2e9, 1) == 70.6
    assert held["state"] == 80 * 2 * 4 * 8 * 4096 * 128 * 2
    assert optsolve.place(model, time_limit=3).objective > 0


@pytest.mark.parametrize("page", ["language.md", "rules.md"])
def test_every_snippet_of_a_page_is_clean(page, tmp_path):
    (tmp_path / "model.onnxtxt").write_text(MODEL)
    found = snippets(page)
    assert found
    for code in found:
        # The constraints of the page's device snippet name its first graph.
        text = found[0] + code if "pin net." in code else code
        checked = check_text(text, str(tmp_path / "snippet.gdl"), reader=read_graph)
        assert (checked.errors, checked.warnings) == ([], []), code
        assert len(checked.models) == len(re.findall(r"^graph ", text, re.MULTILINE))
