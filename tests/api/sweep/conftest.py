import pytest
from sweeps import CHAIN


@pytest.fixture
def chain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chain.gdl").write_text(CHAIN)
    return tmp_path / "chain.gdl"
