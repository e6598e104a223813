"""The least input for each fault that damaged files have shown."""

import json

import pytest

import optsolve
from optsolve import OptsolveError

GRAPH = "graph g(x: f32[4]) { return relu(x) }"


def test_a_share_too_large_for_a_float_is_refused():
    model = optsolve.loads(GRAPH)
    answer = optsolve.fuse(model).to_dict()
    answer["options"]["min_benefit"] = 10**400
    with pytest.raises(OptsolveError, match="must be from 0% to 100%"):
        optsolve.verify(model, answer)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"offsets": {"x": 0, "x": 16}}', "two values for `x`"),
        ("[" * 1_000_000, "nested deeper than the limit"),
        ("1" * 5000, "not valid JSON"),
    ],
    ids=["repeated key", "deep", "long number"],
)
def test_unclear_json_is_refused(tmp_path, text, message):
    (tmp_path / "answer.json").write_text(text)
    with pytest.raises(OptsolveError, match=message):
        optsolve.verify(optsolve.loads(GRAPH), tmp_path / "answer.json")


def test_an_edited_row_does_not_become_a_false_optimum(tmp_path):
    model, path = optsolve.loads(GRAPH), tmp_path / "rows.jsonl"
    assert optsolve.compare(model, "schedule", methods="fast", rows=path).best == 32
    header, row = map(json.loads, path.read_text().splitlines())
    row["value"]["result"] |= {"objective": 1, "bound": 1}
    path.write_text(f"{json.dumps(header)}\n{json.dumps(row)}\n")
    assert optsolve.compare(model, "schedule", methods="fast", rows=path).best == 32
