"""The corpus's index is built once, whole, and again only when it must be."""

import fcntl
import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from program import BUILD, run
from search_data import NOTHING, PASSAGES, Quiz, save


@pytest.fixture
def quiz(tmp_path):
    return Quiz(tmp_path)


def is_rebuilt(quiz):
    assert "Rome" in quiz.search(["tiber"])[0]
    return "Indexing" in quiz.stderr


def start(quiz):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([BUILD / "twinroll", *quiz.command()], encoding="utf-8", **pipes)


def test_it_follows_the_corpus(quiz):
    assert is_rebuilt(quiz)
    assert not is_rebuilt(quiz)
    quiz.save_corpus([text.replace("rock", "jazz") for text in PASSAGES])
    rock, jazz = quiz.search(["rock", "jazz"])
    assert rock == NOTHING
    assert "The Who" in jazz
    assert len(list(quiz.index.glob("*.sqlite"))) == 1


def test_corpora_share_a_folder(quiz, tmp_path):
    other = tmp_path / "corpus.jsonl.gz"
    save(other, [{"contents": "Zebra"}])
    assert is_rebuilt(quiz)
    assert "Zebra" in quiz.search(["zebra"], f"search.corpus={other}")[0]
    assert not is_rebuilt(quiz)


def test_the_default_folder_is_the_cache(quiz, tmp_path):
    run(*quiz.command("search.index="), env={**os.environ, "TWINROLL_CACHE": str(tmp_path)})
    assert len(list(tmp_path.glob("search-index/*.sqlite"))) == 1


def test_a_broken_or_older_index_is_replaced(quiz):
    assert is_rebuilt(quiz)
    (path,) = quiz.index.glob("*.sqlite")
    for broken in [b"", b"not a database", path.read_bytes()[:-4096]]:
        path.write_bytes(broken)
        path.with_suffix(".sqlite.partial").write_bytes(b"left by a killed process")
        assert is_rebuilt(quiz)
        assert not list(quiz.index.glob("*.partial"))
    with closing(sqlite3.connect(path)) as index, index:
        index.execute("UPDATE source SET stamp = replace(stamp, 'version ', 'version 0.')")
    assert is_rebuilt(quiz)


def test_a_bad_corpus_leaves_no_index(quiz):
    save(quiz.corpus, [{"contents": "fine"}, {"text": "wrong key"}])
    assert 'corpus.jsonl, line 2: "contents" must be a string' in quiz.refusal()
    save(quiz.corpus, [])
    assert "holds no passages" in quiz.refusal()
    assert not [path for path in quiz.index.iterdir() if path.suffix != ".lock"]
    assert "search.index: cannot make" in quiz.refusal(f"search.index={quiz.corpus}")
    quiz.corpus.unlink()
    assert "neither corpus.jsonl nor corpus.jsonl.gz" in quiz.refusal()
    assert "cannot read the corpus" in quiz.refusal(f"search.corpus={quiz.corpus}")


def test_a_full_disk_leaves_no_index(quiz):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    assert "cannot write" in run(*quiz.command(), status=2, preexec_fn=limit_files).stderr
    assert [path.suffix for path in quiz.index.iterdir()] == [".lock"]


def test_of_several_processes_one_indexes(quiz):
    assert is_rebuilt(quiz)
    (path,) = quiz.index.glob("*.sqlite")
    path.unlink()
    with path.with_suffix(".sqlite.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ranks = [start(quiz) for _ in range(4)]
        assert all("Waiting for another process" in rank.stderr.readline() for rank in ranks)
    outputs = [rank.communicate("<search>tiber</search>") for rank in ranks]
    assert all("Rome" in stdout for stdout, _ in outputs)
    assert sum("Indexing" in stderr for _, stderr in outputs) == 1


def test_a_running_process_keeps_its_index(quiz):
    running = start(quiz)
    running.stdout.readline()
    quiz.save_corpus(["Zebra"])
    assert quiz.search(["tiber"]) == [NOTHING]
    assert "Rome" in running.communicate("<search>tiber</search>")[0]
