import io
import sys
from pathlib import Path

import pytest
from sweeps import CHAIN, acts_done, run

import optsolve
from optsolve import OptsolveError
from optsolve.api.sweep.keys import model_digest

ROWS = Path("rows.jsonl")


def resumed(*given, **named):
    return [outcome.resumed for outcome in run(*given, rows=ROWS, **named)]


def test_a_failure_costs_its_own_row_and_runs_again(chain):
    first = run(chain, ["a", "raise", "b"], rows=ROWS)
    assert (acts_done(first), first[1].error) == (["a", None, "b"], "ValueError: no luck")
    assert resumed(chain, ["a", "raise", "b", "c"]) == [True, False, True, False]


@pytest.mark.parametrize("stop", ["ctrl-c", "cut short"])
def test_ctrl_c_keeps_the_rows_so_far(chain, stop):
    outcomes = run(chain, ["a", stop, "b"], rows=ROWS)
    assert [outcome.interrupted for outcome in outcomes] == [False, True, True]
    assert outcomes[2].value is None
    assert resumed(chain, ["a", "b", stop]) == [True, False, False]


def test_a_file_cut_at_any_byte_loses_only_the_row_being_written(chain):
    run(chain, ["a", "b"], rows=ROWS)
    whole = ROWS.read_bytes()
    for length in range(whole.rindex(b"\n", 0, -1), len(whole) - 1, 23):
        ROWS.write_bytes(whole[:length])
        assert resumed(chain, ["a", "b"]) == [True, False]
        assert resumed(chain, ["a", "b"]) == [True, True]


def test_rows_follow_content_and_options_but_not_file_names(chain):
    run(chain, ["a"], rows=ROWS)
    ROWS.write_bytes(b"\xef\xbb\xbf" + ROWS.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert resumed(chain.rename("moved.gdl"), ["a"], time_limit="10000ms") == [True]
    for change in ({"seed": 1}, {"time_limit": 1}, {"workers": 1}, {"arguments": {"log": "log"}}):
        assert resumed("moved.gdl", ["a"], **change) == [False]
    Path("moved.gdl").write_text(CHAIN.replace("4", "5"))
    assert resumed("moved.gdl", ["a"]) == [False]


def test_the_digest_covers_devices_rules_and_attributes(chain):
    def digest(text):
        return model_digest(optsolve.loads(text))

    extras = ["", "device d { launch = 1us }", "device d { launch = 2us }", "rule r { match relu(x) |> relu }"]
    texts = [CHAIN + extra for extra in extras] + [CHAIN.replace("relu(x)", f"elu(x, alpha = {a})") for a in (0.1, 0.2)]
    assert len(set(map(digest, texts))) == len(texts)
    assert list(map(digest, texts)) == list(map(digest, texts))


def test_a_function_of_the_user_always_runs_again(chain):
    assert [resumed(chain, ["a"], {"then": abs}) for _ in range(2)] == [[False], [False]]


@pytest.mark.parametrize(
    ("content", "message"), [('{"mine": 1}\n', "not a file of rows"), ('{"optsolve": "rows", "format": 2}', "format 2")]
)
def test_another_file_is_left_alone(chain, content, message):
    ROWS.write_text(content)
    with pytest.raises(OptsolveError, match=message):
        run(chain, ["a"], rows=ROWS)
    assert ROWS.read_text() == content


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_sees_progress(chain, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    run(chain, ["raise", "b"], progress=True)
    assert ("1 of 2 done, 1 failed" in screen.getvalue()) == is_terminal
