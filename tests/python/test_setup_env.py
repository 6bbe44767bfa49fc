"""tools/setup-env, with a mirror on loopback in place of the official places."""

import gzip
import http.server
import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile

import pytest
from program import ROOT, SHARED, full_only, run
from worker_client import installed_python

QUESTIONS = "nq/train hotpotqa/train nq/test triviaqa/test popqa/test bamboogle/test hotpotqa/dev"
QUESTIONS += " 2wikimultihopqa/dev musique/dev"
CORPUS = "retrieval-corpus/wiki18_100w.zip"


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.requests.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        body = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: self.server.cut.get(name)])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.cut, server.requests = {}, {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cache(tmp_path):
    folder = tmp_path / "my cache é"
    folder.mkdir()
    return folder


@pytest.fixture
def setup_env(cache, mirror):
    def setup_env(name, *args, status=0):
        url = f"http://127.0.0.1:{mirror.server_port}/"
        variables = {"TWINROLL_CACHE": str(cache), "ALFWORLD_DATA": str(cache), "no_proxy": "*"}
        command = [name, "--mirror", url, *args]
        program = ROOT / "tools/setup-env"
        return run(*command, status=status, program=program, env={**os.environ, **variables})

    return setup_env


def printed_settings(result):
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {result.stdout}"], text=True)
    return dict(word.split("=", 1) for word in words.splitlines())


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def search_files():
    question = {"id": "0", "question": "Where is Paris?", "golden_answers": ["France"]}
    passage = {"id": "0", "contents": '"Paris"\nParis is in France.'}
    files = {f"{name}.jsonl": json.dumps(question).encode() for name in QUESTIONS.split()}
    return {**files, CORPUS: zipped({"wiki18_100w.jsonl": json.dumps(passage)})}


def alfworld_files(data):
    """A game to train on and one to validate, in two archives as the official ones are."""
    games = [min(data.glob(f"json_2.1.1/{split}/*/*")) for split in ("train", "valid_seen")]
    archives = {"json_2.1.1_json.zip": "traj_data.json", "json_2.1.2_tw-pddl.zip": "game.tw-pddl"}
    return {
        archive: zipped({f"{g.relative_to(data)}/{name}": (g / name).read_bytes() for g in games})
        for archive, name in archives.items()
    }


def test_downloads_once_plays_and_prints_the_settings(setup_env, mirror, cache):
    mirror.files = search_files()
    result = setup_env("search")
    assert "2 tasks to train on and 7 to validate. Played 2 turns" in result.stderr
    assert printed_settings(result) == {"env.name": "search", "env.data": f"{cache}/data/search"}
    assert setup_env("search").stdout == result.stdout
    assert sorted(mirror.requests) == sorted(mirror.files)


def test_leaves_wikipedia_out_for_a_corpus_of_the_user_s(setup_env, mirror, tmp_path):
    mirror.files = search_files()
    corpus = tmp_path / "my corpus.jsonl"
    corpus.write_text(json.dumps({"contents": '"A"\nB'}))
    result = setup_env("search", f"search.corpus={corpus}")
    assert printed_settings(result)["search.corpus"] == str(corpus)
    assert CORPUS not in mirror.requests


def test_a_failed_download_is_named_and_the_next_try_goes_on(setup_env, mirror):
    good = search_files()
    mirror.files = {name: body for name, body in good.items() if name != CORPUS}
    assert f"{CORPUS}: HTTP Error 404" in setup_env("search", status=1).stderr
    for body, cut, cause in [
        (b"\n<!DOCTYPE html>Quota exceeded", None, "a web page"),
        (good[CORPUS], 10, "broke off after 10 of"),
        (b"junk", None, "not a zip file"),
    ]:
        mirror.files[CORPUS], mirror.cut[CORPUS] = body, cut
        assert cause in setup_env("search", status=1).stderr
    mirror.files = good
    setup_env("search")
    assert mirror.requests.count("nq/train.jsonl") == 1


def test_takes_a_local_folder_or_archive(setup_env, mirror, tmp_path, monkeypatch):
    files = {name: body for name, body in search_files().items() if name != CORPUS}
    archive = tmp_path / "my data.zip"
    archive.write_bytes(zipped({**files, "corpus.jsonl": json.dumps({"contents": '"A"\nB'})}))
    folder = printed_settings(setup_env("search", "--data", archive))["env.data"]
    assert printed_settings(setup_env("search", "--data", folder))["env.data"] == folder
    monkeypatch.setenv("HOME", str(tmp_path))
    assert printed_settings(setup_env("search", "env.data=~/my data.zip"))["env.data"] == folder
    assert "does not start" in setup_env("search", "--data", ROOT / "docs", status=1).stderr
    assert "No such file" in setup_env("search", "--data", tmp_path / "no", status=1).stderr
    assert not mirror.requests


def test_an_archive_cannot_write_outside_its_folder(setup_env, cache, tmp_path):
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../stray"))
    assert "outside" in setup_env("search", "--data", tmp_path / "data.tar", status=1).stderr
    assert not list(cache.rglob("stray"))


@pytest.mark.parametrize("name", ["alfworld", pytest.param("alfworld-official", marks=full_only)])
def test_sets_up_alfworld(setup_env, mirror, cache, alfworld_data, name):
    if name == "alfworld-official":
        (cache / "alfworld").symlink_to(installed_python("alfworld").parents[1])
    mirror.files = alfworld_files(alfworld_data)
    result = setup_env(name)
    assert "1 tasks to train on and 1 to validate. Played 3 turns" in result.stderr
    assert printed_settings(result) == {"env.name": name, "env.data": f"{cache}/data/alfworld"}


@full_only
def test_sets_up_webshop(setup_env, mirror, cache):
    code, data = os.environ.get("TWINROLL_WEBSHOP"), SHARED / "data/webshop"
    if not code or not data.exists():
        pytest.skip("no WebShop code or products: set TWINROLL_WEBSHOP and TWINROLL_SHARED")
    (cache / "webshop").symlink_to(installed_python("webshop").parents[1])
    mirror.files = {path.name: path.read_bytes() for path in data.glob("items_*")}
    packed = mirror.files["items_shuffle_1000.json.gz"]
    mirror.files["items_shuffle_1000.json"] = gzip.decompress(packed)
    result = setup_env("webshop", f"webshop.code={code}")
    assert "6410 tasks to train on and 500 to validate. Played 3 turns" in result.stderr


@pytest.mark.parametrize(
    "args",
    [
        ["chores"],
        ["search", "--data"],
        ["search", "-x"],
        ["webshop"],
        ["scienceworld", "--data", "."],
    ],
)
def test_bad_usage_installs_nothing(setup_env, cache, args):
    assert "usage: " in setup_env(*args, status=2).stderr
    assert not list(cache.iterdir())
