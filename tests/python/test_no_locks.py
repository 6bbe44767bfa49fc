"""The Python tools on a file system that has no flock, as Lustre and NFS may be mounted."""

import errno
import fcntl
import os
import runpy
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from program import ROOT


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_locks(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)


def test_workers_that_index_webshop_together_share_the_first_index(tmp_path, monkeypatch):
    engine = runpy.run_path(str(ROOT / "envs/webshop/webshop_index.py"))["SearchEngine"]
    product = {"asin": "A", "Title": "T", "Description": "", "BulletPoints": [""], "options": {}}
    builds = []

    def build(words):
        index = Path(words[words.index("-index") + 1])
        index.mkdir()
        (index / "segments").write_text(str(len(builds)))
        builds.append(index)
        if len(builds) == 1:
            engine([product], tmp_path)  # starts later, and ends sooner

    def autoclass(name):
        return SimpleNamespace(main=build) if name.endswith("IndexCollection") else Path

    monkeypatch.setitem(sys.modules, "jnius_config", SimpleNamespace(add_options=len))
    monkeypatch.setitem(sys.modules, "pyserini.pyclass", SimpleNamespace(autoclass=autoclass))
    engine([product], tmp_path)
    (index,) = (path for path in tmp_path.iterdir() if path.name != "lock")
    assert (index / "segments").read_text() == "1"


def test_setup_env_gets_its_data(tmp_path, monkeypatch, capsys):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("corpus.jsonl", "whole")
    words = ["search", f"--cache={tmp_path}/cache", f"--local={tmp_path}/data.zip"]
    monkeypatch.setattr(sys, "argv", ["fetch_data.py", *words])
    runpy.run_path(str(ROOT / "tools/lib/fetch_data.py"), run_name="__main__")
    printed = capsys.readouterr()
    assert Path(printed.out.strip(), "corpus.jsonl").read_text() == "whole"
    assert "cannot be locked" in printed.err
