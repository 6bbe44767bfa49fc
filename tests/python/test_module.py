"""The Python module's own logic. test_pip.py has it installed."""

import importlib

from program import ROOT


def test_metrics_are_followed_without_reading_old_lines_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/python")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    path = tmp_path / "metrics.jsonl"
    tail = importlib.import_module("twinroll")._Tail(path)

    def read_after(text):
        path.write_text(text)
        return [line["step"] for line in tail.read()]

    assert tail.read() == []
    assert read_after('{"step":0}\n{"step":1}\n{"ste') == [0, 1]
    assert read_after('{"step":0}\n{"step":1}\n{"step":2}\n') == [2]
    assert tail.read() == []
    # Resuming has replaced step 1 on, and the file has outgrown its old size.
    assert read_after('{"step":0}\n{"step":1,"lr":0.5}\n{"step":2}\n{"step":3}\n') == [0, 1, 2, 3]
