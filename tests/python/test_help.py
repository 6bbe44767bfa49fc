"""--help and shell completion."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from program import BUILD, ROOT, run
from terminal import on_terminal, read_until


@pytest.fixture(scope="module")
def commands():
    return re.findall(r"^  (\w+)", run("--help").stdout, re.M)


def offers(*words):
    return run("completion", "--words", *words).stdout.split()


def test_every_command_has_help_and_a_row_in_the_manual(commands):
    manual = (ROOT / "docs/commands.md").read_text()
    assert {"train", "report", "skills", "export", "doctor"} < set(commands)
    for name in commands:
        text = run(name, "--help").stdout
        assert text.startswith(f"usage: twinroll {name}") and text == run(name, "-h").stdout
        assert re.search(rf"^\|.*`{name}[ `]", manual, re.M), name
        for option in re.findall(r"--[a-z-]+", text.split("\n")[0]):
            assert option in offers(name, "--"), option
        for config in re.findall(r"configs/\S+", text):
            assert (ROOT / config).exists()


def test_every_option_that_the_code_takes_is_in_some_help(commands):
    helps = "".join(run(name, "--help").stdout for name in commands)
    sources = "".join(path.read_text() for path in (ROOT / "tools/twinroll").rglob("*.c"))
    taken = set(re.findall(r'"(--[a-z][a-z-]*)"', sources)) - {"--help", "--version", "--words"}
    assert "--dry-run" in taken
    assert taken <= set(re.findall(r"^  (--[a-z-]+)", helps, re.M))


@pytest.mark.parametrize("posixly_correct", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        "--json --task train/hot-egg-shelf CONFIG seed=1",
        "CONFIG --task=train/hot-egg-shelf seed=1 --json",
        "--task nothing CONFIG --json seed=1 --task train/hot-egg-shelf",
        "--json --task train/hot-egg-shelf -- CONFIG seed=1",
    ],
)
def test_options_may_stand_anywhere(words, posixly_correct, monkeypatch):
    config = str(ROOT / "configs/quickstart.json")
    usual = run("play", config, "seed=1", "--task", "train/hot-egg-shelf", "--json").stdout
    if posixly_correct:
        monkeypatch.setenv("POSIXLY_CORRECT", "1")
    given = [config if word == "CONFIG" else word for word in words.split()]
    assert run("play", *given).stdout == usual and '"observation"' in usual


@pytest.mark.parametrize(
    "word", ["--js", "--ta", "--ta=1", "--json=1", "--hel", "-hx", "-j", "--=1"]
)
def test_no_option_is_abbreviated(word):
    assert f"unknown option {word};" in run("play", "c", word, status=2).stderr


def test_help_wins_over_a_mistake():
    text = run("play", "--help").stdout
    assert run("play", "--fly", "c", "-h").stdout == text == run("--help", "play").stdout


def test_offers(commands):
    assert offers("") == commands
    keys = re.findall(r"^\| `(.*?)`", run("settings").stdout, re.M)
    assert offers("train", "config.json", "") == [f"{key}=" for key in keys]
    assert offers("train", "c", "device=c") == ["device=cpu", "device=cuda"]
    assert offers("train", "c", "rollout.constrain=t") == ["rollout.constrain=true"]
    assert offers("bench", "prefill", "dec") == ["decode"]
    assert offers("skills", "qu") == ["query"]
    assert offers("play", "--task", "0", "c", "env.max_t") == ["env.max_turns="]
    assert offers("play", "--h") == ["--help"]
    for words in (
        ["train", ""],
        ["train", "--dry-run", "run"],
        ["play", "--task", "0", ""],
        ["completion", "bash", ""],
        ["train", "c", "run.dir="],
        ["skills", "query", ""],
        ["play", "c", "--task", ""],
        ["report", "a", ""],
        ["fly", ""],
    ):
        assert offers(*words) == [], words
    assert "bash, zsh or fish" in run("completion", "csh", status=2).stderr


COMPLETED = {
    "tra": "train",
    "train my\\ con": "train my\\ config.json",
    "train my\\ config.json run.ste": "train my\\ config.json run.steps=",
    "train c method=gr": "train c method=grpo",
    "train c --dr": "train c --dry-run",
    "train c skills.init=my\\ con": "train c skills.init=my\\ config.json",
}


@pytest.fixture
def in_shell(tmp_path, monkeypatch):
    (tmp_path / "my config.json").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("shell", "setup"),
    [("bash --norc", ""), ("zsh -f", "bindkey -e; autoload compinit; compinit -u -D;")],
)
@pytest.mark.usefixtures("in_shell")
def test_the_tab_key(shell, setup):
    name = shell.split()[0]
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    with on_terminal(shell.split(), columns=200) as (_, terminal):
        os.write(
            terminal, f"{setup} source <(twinroll completion {name}); echo $((6*7))\n".encode()
        )
        read_until(terminal, "42\r\n")
        for typed, expected in COMPLETED.items():
            # Ctrl-A and Ctrl-E turn the completed line into a command that shows its words.
            os.write(
                terminal, f"twinroll {typed}\t\x01printf '<%s>' \x05; echo $((6*7))\n".encode()
            )
            shown = re.findall("<([^%<>]*)>", read_until(terminal, "42\r\n"))
            assert shown == ["twinroll", *shlex.split(expected)]


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
@pytest.mark.usefixtures("in_shell")
def test_fish():
    for typed, expected in COMPLETED.items():
        script = "twinroll completion fish | source; complete -C $argv[1]"
        command = ["fish", "--no-config", "-c", script, f"twinroll {typed}"]
        offered = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert shlex.split(expected)[-1] in offered.split("\n")
