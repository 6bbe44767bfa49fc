"""tools/fetch-model and partial caches, with Hugging Face's client and a hub on loopback."""

import hashlib
import json
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from program import ROOT, run

COMMIT = "c0" * 20
FILES = {
    "config.json": {"model_type": "bert"},
    "tokenizer.json": "tokens",
    "tokenizer_config.json": "limits",
    "model.safetensors.index.json": {"weight_map": {"w": "model-1.safetensors"}},
    "model-1.safetensors": "weights",
    "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
    "1_Pooling/config.json": "cls",
    "sentence_bert_config.json": "length",
}
BYTES = {name: json.dumps(content).encode() for name, content in FILES.items()}
IDS = {name: hashlib.sha1(data).hexdigest() for name, data in BYTES.items()}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name = self.path.partition(f"/resolve/{COMMIT}/")[2]
        listing = [{"type": "file", "path": n, "size": len(BYTES[n]), "oid": IDS[n]} for n in BYTES]
        about = listing if "/tree/" in self.path else {"id": "a/b", "sha": self.server.newest}
        body = BYTES[name] if name else json.dumps(about).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", IDS.get(name, "none"))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.newest = [], COMMIT
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def env(hub, tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGINGFACE_"))}
    env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
    return env | {"no_proxy": "*", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture
def fetch(env):
    def fetch(offline=False, status=0):
        variables = {**env, "HF_HUB_OFFLINE": str(int(offline))}
        script = ROOT / "tools/lib/fetch_model.py"
        return run(script, "a/b", program=sys.executable, env=variables, status=status)

    return fetch


def test_a_whole_cache_needs_no_hub(fetch, hub):
    folder = Path(fetch().stdout.strip())
    hub.requests.clear()
    assert fetch().stdout.strip() == str(folder)
    assert not hub.requests
    shutil.rmtree(folder.parents[1] / "trees")  # older clients store no list of files
    assert fetch(offline=True).stdout.strip() == str(folder)


@pytest.mark.parametrize(
    "lost",
    [
        ["tokenizer.json", "model-1.safetensors", "1_Pooling/config.json"],
        ["modules.json", "sentence_bert_config.json", "tokenizer_config.json"],
    ],
)
@pytest.mark.parametrize("has_list", [True, False])
def test_a_partial_cache_is_refused_offline_and_completed_at_its_commit(fetch, hub, lost, has_list):
    folder = Path(fetch().stdout.strip())
    for name in lost:
        (folder / name).resolve().unlink()
        (folder / name).unlink()
    if not has_list:
        shutil.rmtree(folder.parents[1] / "trees")
    refusal = fetch(offline=True, status=1).stderr
    assert "Traceback" not in refusal
    assert all(name in refusal for name in lost)

    hub.newest = "d1" * 20
    assert fetch().stdout.strip() == str(folder)
    assert {name: (folder / name).read_bytes() for name in BYTES} == BYTES


@pytest.mark.parametrize(
    ("lost", "has_list"),
    [
        ("1_Pooling/config.json", False),
        ("modules.json", False),
        ("sentence_bert_config.json", False),
        ("sentence_bert_config.json", True),
        ("tokenizer_config.json", True),
    ],
)
def test_the_program_refuses_a_partial_embedder(tiny_model, tmp_path, lost, has_list):
    cached = tmp_path / "models--a--b"
    snapshot = shutil.copytree(tiny_model("bert"), cached / "snapshots" / COMMIT)
    (snapshot / lost).unlink()

    def write(name, text):
        (cached / name).parent.mkdir(parents=True, exist_ok=True)
        (cached / name).write_text(text)

    def embed(status):
        env = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
        words = ["embed", "--model", "a/b", "--device", "cpu"]
        return run(*words, stdin='{"text": "a"}\n', env=env, status=status).stderr

    write("refs/main", COMMIT)
    if has_list:
        write(f"trees/{COMMIT}.json", json.dumps({"files": {lost: {}}}))
    assert f"lacks {lost}: run `" in embed(2)

    # Now the hub is known to have no such file.
    if has_list:
        write(f"trees/{COMMIT}.json", json.dumps({"files": {}}))
    write(f".no_exist/{COMMIT}/{lost}", "")
    if "Pooling" in lost:
        assert "which its modules.json names" in embed(2)
    else:
        embed(0)


@pytest.mark.parametrize(("model_type", "is_fetched"), [("qwen3_moe", False), ("qwen3", True)])
def test_only_a_supported_family_s_weights_are_downloaded(
    hub, env, monkeypatch, model_type, is_fetched
):
    monkeypatch.setitem(BYTES, "config.json", json.dumps({"model_type": model_type}).encode())
    env |= {"TWINROLL_DOWNLOADS": "1", "TWINROLL_PYTHON": sys.executable}
    refusal = run("train", ROOT / "configs/quickstart.json", "model=a/b", env=env, status=2).stderr
    assert ('"qwen3_moe" is not supported' in refusal) != is_fetched
    assert any(path.endswith(".safetensors") for path in hub.requests) == is_fetched
