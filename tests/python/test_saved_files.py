"""Configs, question sets, corpora and episode files, as editors on any system save them."""

import json

import pytest
from program import run
from runs import QUICKSTART
from search_data import PASSAGES, QUESTION, Quiz

TURN = {"observation": "Un café.", "actions": ["boire", "partir"], "action": "boire"}
EPISODES = [
    {"task": "Réveil.", "success": True, "turns": [TURN]},
    {"messages": [{"role": "user", "content": "Où ?"}, {"role": "assistant", "content": "Là."}]},
]


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def on_windows(text):
    """With a byte-order mark, CRLF, blank lines, and no line break at the end."""
    return ("\ufeff\n" + text.strip().replace("\n", "\n \t\n")).replace("\n", "\r\n").encode()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    run("bench", "bench.shape=tiny", "--save-model", folder)
    return folder


@pytest.fixture(params=["config", "questions", "corpus", "episodes"])
def kind(request):
    return request.param


class Files:
    """One file of each kind, in a folder with spaces and accents, and a command that reads it."""

    def __init__(self, folder, model):
        self.quiz, self.model, self.n_runs = Quiz(folder), model, 0
        self.folder = self.quiz.folder
        self.paths = {
            "config": self.folder / "my config é.json",
            "questions": self.folder / "quiz/dev.jsonl",
            "corpus": self.quiz.corpus,
            "episodes": self.folder / "my episodes é.jsonl",
        }
        config = json.loads(QUICKSTART.read_text()) | {"env.options": ["é"]}
        self.texts = {
            "config": json.dumps(config, indent=2, ensure_ascii=False),
            "questions": as_lines([QUESTION | {"id": 0}, QUESTION | {"question": "Où ?"}]),
            "corpus": as_lines({"contents": text} for text in PASSAGES),
            "episodes": as_lines(EPISODES),
        }
        for name, path in self.paths.items():
            path.write_bytes(self.texts[name].encode())

    def search(self, status):
        actions = "<search>Röntgen or a heading</search>\n<answer>Paris</answer>\n"
        result = run(*self.quiz.command(), stdin=actions, status=status)
        return result.stderr if status else result.stdout

    def teach(self, status):
        self.n_runs += 1
        folder = self.folder / f"run {self.n_runs}"
        settings = ["chat.format=chatml", "device=cpu", "cpu.threads=1", "lora.rank=1"]
        settings += ["sft.epochs=1", "eval.every=0", f"sft.data={self.paths['episodes']}"]
        settings += [f"model={self.model}", f"run.dir={folder}"]
        result = run("sft", self.paths["config"], *settings, status=status)
        if status:
            return result.stderr
        config = (folder / "config.json").read_bytes().replace(folder.name.encode(), b"")
        return config, next(folder.glob("checkpoints/*/adapter_model.safetensors")).read_bytes()

    def read(self, kind, content, status=0):
        """The command's results with that in the file, or with another status its error."""
        self.paths[kind].write_bytes(content)
        return self.search(status) if kind in ("questions", "corpus") else self.teach(status)


@pytest.fixture
def files(tmp_path, model):
    return Files(tmp_path, model)


def test_a_file_saved_on_windows_means_the_same(files, kind):
    text = files.texts[kind]
    assert files.read(kind, on_windows(text)) == files.read(kind, text.encode())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named(files, kind, encoding):
    message = files.read(kind, files.texts[kind].encode(encoding), status=2)
    assert str(files.paths[kind]) in message and "UTF-16: save it as UTF-8" in message


def test_a_code_page_is_refused_at_its_first_accent(files, kind):
    text = files.texts[kind]
    line = next(n for n, line in enumerate(text.split("\n"), 1) if not line.isascii())
    message = files.read(kind, text.encode("cp1252"), status=2)
    assert str(files.paths[kind]) in message
    assert f"line {line}" in message and "not UTF-8" in message


def test_a_fault_s_line_counts_blank_lines(files, kind):
    lines = files.texts[kind].split("\n")
    lines[1] = '"seeds": 1,' if kind == "config" else "{}"
    message = files.read(kind, on_windows("\n".join(lines)), status=2)
    assert f"{files.paths[kind]}, line 4: " in message


@pytest.mark.parametrize("kind", ["questions", "corpus", "episodes"])
def test_what_is_not_json_lines_is_told_how_to_become_it(files, kind):
    rows = [json.loads(line) for line in files.texts[kind].splitlines()]
    for text, advice in [
        (json.dumps(rows), "one whole object on each line"),
        (json.dumps(rows, indent=2), "one whole object on each line"),
        (json.dumps(rows[0], indent=2), "one whole object on each line"),
        (files.texts[kind].replace("\n", "\r"), "not in CR alone"),
    ]:
        message = files.read(kind, text.encode(), status=2)
        assert f"{files.paths[kind]}, line 1: " in message and advice in message
