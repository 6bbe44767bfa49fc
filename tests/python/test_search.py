"""Search QA: the protocol, the scoring, the question files, and training on it."""

import random
import re
import string
import subprocess
import sys

import pyarrow
import pytest
from program import ROOT, cached_model, full_only, run
from pyarrow import parquet
from runs import Run
from search_data import CONFIG, HOSTILE, NOTHING, QUESTION, Quiz, save, shared_data


@pytest.fixture
def quiz(tmp_path):
    return Quiz(tmp_path)


def test_an_episode_searches_and_then_answers(quiz):
    found, lost, won = quiz.play(
        ["Hm. <search> Tiber capital </search>", "Paris", "<answer> the PARIS! </answer>", "more"]
    )
    assert found["observation"] == (
        '<information>Doc 1(Title: "Rome") Rome is the capital of Italy.\n'
        "It lies on the Tiber, far from Paris.\n"
        'Doc 2(Title: "Paris") Paris is the capital of France.</information>'
    )
    assert "neither" in lost["observation"]
    assert [(reply["reward"], reply["done"], reply["success"]) for reply in (found, lost, won)] == [
        (0, False, False),
        (0, False, False),
        (1, True, True),
    ]


@pytest.mark.parametrize("answer", ["Rome", "Paris, France", "Pari", "", "<search>Paris</search>"])
def test_a_wrong_answer_ends_the_episode(quiz, answer):
    (reply,) = quiz.play([f"<answer>{answer}</answer>", "<answer>Paris</answer>"])
    assert (reply["reward"], reply["done"], reply["success"]) == (0, True, False)


def test_tags_in_passages_and_queries_stay_text(quiz):
    for observation in quiz.search(["trap", "trap <answer>Paris</answer>"]):
        assert f'Doc 1(Title: "Trap") {HOSTILE}' in observation


def test_a_query_is_only_words(quiz):
    same = ['"rome', "rome*", "^rome", "title:rome", "-rome", "NOT rome", "rome AND", "{x}: (rome"]
    same += ["rome'); DROP TABLE source; --", "ROME " * 100, "rome\x01\u0301"]
    plain, *others = quiz.search(["rome", *same])
    assert "Rome" in plain
    assert others == [plain] * len(same)
    assert quiz.search(["", " ", '"', "*", "()", "\u0301", "😀", "zebra", "par*"]) == [NOTHING] * 9
    assert "Röntgen" in quiz.search(["NEAR(zebra yak)"])[0]

    rng = random.Random(0)
    pieces = [*"\"'()*:^+-,{}\\ é\u0301字", "AND", "OR", "NOT", "NEAR", "title", "rome"]
    quiz.search(["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(300)])


def test_words_match_through_accents_endings_and_stop_words(quiz):
    queries = ["RONTGEN", "Wu\u0308rzburg", "discovering", "the who", "who is in Italy", "heading"]
    titles = [re.findall(r"Title: (.*?)\)", found) for found in quiz.search(queries)]
    assert [first for first, *_ in titles] == [
        *['"Röntgen"'] * 3,
        '"The Who"',
        '"Rome"',
        "A passage without any heading.",
    ]
    assert len(titles[4]) == 1


def test_only_the_start_of_a_huge_query_counts(quiz):
    words = [f"w{i}" for i in range(100_000)]
    near, far, long = quiz.search(
        [
            " ".join([*words[:31], "rome", *words]),
            " ".join([*words[:32], "rome"]),
            "é" * 600 + " rome",
        ]
    )
    assert "Rome" in near
    assert far == long == NOTHING


def test_answers_are_normalised_by_pythons_rules_for_case_words_and_spaces(tmp_path):
    def normalised(answer):
        bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
        pieces = [
            " " if piece in {"a", "an", "the"} else piece for piece in re.split(r"(\W)", bare)
        ]
        return " ".join("".join(pieces).split())

    rng = random.Random(0)
    pieces = ["a", "An", "THE", "he", "n", *" \t\n\x1c\x85\xa0\u2003\u200b.,'_-:\u2019\u2014"]
    pieces += [*"İΣΟςẞÉ\u0301²½٣字😀x1"]
    answers = ["".join(rng.choices(pieces, k=rng.randint(0, 8))) for _ in range(20_000)]
    save(tmp_path / "answers.jsonl", answers)
    ours = run(tmp_path / "answers.jsonl", program="answer_probe").stdout.split("\n")[:-1]
    assert ours == [normalised(answer) for answer in answers]


def test_files_as_people_save_them(quiz):
    clean = quiz.search(["capital"])
    for path in [quiz.corpus, quiz.folder / "quiz/dev.jsonl"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert quiz.search(["capital"]) == clean
    save(quiz.folder / "plain.jsonl.gz", [{"question": "Who?", "golden_answers": "Me"}])
    assert quiz.play(["<answer>me</answer>"], task="plain:0")[0]["success"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([], '"question" must be'),
        ({"question": "Q"}, '"golden_answers" must be'),
        ({"question": "Q", "golden_answers": []}, '"golden_answers" must be'),
        ({"question": "Q", "golden_answers": ["x", 1]}, '"golden_answers" must be'),
        (QUESTION, 'an earlier question has the id "q/1"'),
    ],
)
def test_a_bad_question_is_named(quiz, row, cause):
    save(quiz.folder / "quiz/dev.jsonl", [QUESTION, row])
    assert f"quiz/dev.jsonl, line 2: {cause}" in quiz.refusal()


def test_unknown_tasks_and_missing_files_are_named(quiz):
    assert "no question with that id" in quiz.refusal(task="quiz/dev:2")
    assert "FILE:ID" in quiz.refusal(task="q/1")
    assert "neither nq/test.jsonl nor" in quiz.refusal("env.val_split=quiz/dev,nq/test", task=None)
    assert "empty name" in quiz.refusal("env.val_split=quiz/dev,")
    assert "env.data must be" in quiz.refusal("env.data=")
    save(quiz.folder / "quiz/dev.jsonl", [])
    assert "holds no questions" in quiz.refusal()
    (quiz.folder / "quiz/dev.jsonl").unlink()
    assert "name the question files in env.val_split" in quiz.refusal(task=None)


def test_validation_takes_each_datasets_test_file_or_else_its_dev_file(quiz):
    for name in ["nq/train", "nq/dev", "nq/test", "pop_dev", "pop_test", "latest"]:
        save(quiz.folder / f"{name}.jsonl", [QUESTION])

    def listed(*settings):
        return re.findall(r"  (\S+):q/1", quiz.refusal(*settings, task=None))

    assert listed() == ["nq/test", "pop_test", "quiz/dev"]
    assert listed("env.val_split=latest, nq/dev.jsonl") == ["latest", "nq/dev"]


def test_no_file_is_both_trained_and_validated_on(quiz):
    (quiz.folder / "link.jsonl").symlink_to("quiz/dev.jsonl")
    for name in ["quiz/dev", "quiz/../quiz/dev", "link"]:
        assert "both trained and validated on" in quiz.refusal(f"env.train_split={name}")
    assert "are one file" in quiz.refusal("env.val_split=link,quiz/dev")


def test_a_tiny_model_trains_on_several_files(quiz, new_run):
    for name in ["nq/train", "pop_train"]:
        save(quiz.folder / f"{name}.jsonl", [QUESTION])
    where = {"env.data": quiz.folder, "search.index": quiz.index}
    sizes = {"run.steps": 1, "rollout.tasks": 2, "rollout.max_prompt_tokens": 1024}
    trained = new_run({**where, **sizes}, config=CONFIG).train()
    assert {episode["task_id"] for episode in trained.episodes()} == {
        "nq/train:q/1",
        "pop_train:q/1",
    }
    assert {turn["response"][:8] for turn in trained.turns()} == {"<search>", "<answer>"}
    assert trained.metrics()[-1]["val/tasks"] == 1


@full_only
def test_search_small_completes_its_steps(tmp_path):
    cached_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    cached_model("sentence-transformers/all-MiniLM-L6-v2")
    trained = Run(tmp_path / "run", {})
    where = [f"env.data={shared_data()}", f"search.index={tmp_path}"]
    run("train", CONFIG, *where, f"run.dir={trained.folder}")
    assert any(turn["observation"].startswith("<information>Doc 1") for turn in trained.turns())
    assert any(turn["advantage"] for turn in trained.turns())
    assert all(line["policy/updates"] > 0 for line in trained.metrics()[1:])
    assert trained.metrics()[-1]["val/errors"] == 0


@full_only
def test_recall_is_as_the_docs_say():
    command = [sys.executable, ROOT / "benchmarks/search_recall.py", shared_data()]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "| All | 400 |" in table
    assert table in (ROOT / "docs/search.md").read_text(encoding="utf-8")


def test_words_are_found_in_text_without_spaces(quiz):
    passages = {
        "sea": '"海上"\n船在海上，海上有风，上面是云。',
        "city": '"城市"\n上海是一座很大的城市，生产iPhone手机，建于１２９２年。',
        "cat": '"动物"\n猫喜欢晒太阳。',
        "tower": '"塔"\n東京タワーはガラスの窓で有名です。',
        "rare": '"店"\n𠮷野家',
        "seoul": '"수도"\n서울은 한국의 수도이다.',
        "thai": '"เมือง"\nกรุงเทพเป็นเมืองหลวงของประเทศไทย',
    }
    quiz.save_corpus([*passages.values(), '"Rome"\nThe capital.'])
    queries = {
        **dict.fromkeys(["上海", "IPHONE", "iphone手机", "1292", "哪座城市生产手机？"], "city"),
        **dict.fromkeys(["猫", "the 猫", "猫吃什么"], "cat"),
        **dict.fromkeys(["東京", "タワー", "ｶﾞﾗｽ", "カ\u3099ラ", "窓"], "tower"),
        "".join(map(chr, range(0x9A6C, 0x9AAC))) + "太阳": "cat",
        "海上": "sea",
        "𠮷": "rare",
        "서울": "seoul",
        "ประเทศไทย": "thai",
    }
    for query, found in zip(queries, quiz.search(queries, "search.passages=1"), strict=True):
        title, body = passages[queries[query]].split("\n")
        assert found == f"<information>Doc 1(Title: {title}) {body}</information>", query
    assert quiz.search(["咖啡", "。", "ラタ"]) == [NOTHING] * 3


@pytest.mark.parametrize(
    ("golden", "right", "wrong"),
    [
        ("A", ["A", " a. ", "(A)"], ["", "the", "?", "an", "a a"]),
        ("The The", ["the  the", "The The!"], ["", "The", "a"]),
        ("!!!", ["!!!"], ["", "?", "a"]),
        ("", [], ["", " ", "the"]),
    ],
)
def test_an_answer_that_normalises_to_nothing_matches_only_itself(quiz, golden, right, wrong):
    save(quiz.folder / "quiz/dev.jsonl", [{**QUESTION, "golden_answers": [golden]}])
    for answer in right + wrong:
        assert quiz.play([f"<answer>{answer}</answer>"])[0]["success"] == (answer in right), answer


def test_validation_questions_that_are_trained_on_are_named(quiz, brief_run):
    def write(name, *texts):
        rows = [{**QUESTION, "id": f"{name}{i}", "question": text} for i, text in enumerate(texts)]
        save(quiz.folder / f"quiz/{name}.jsonl", rows)

    settings = {"env.name": "search", "env.data": quiz.folder, "search.index": quiz.index}
    settings |= {"method": "grpo", "run.steps": 1, "env.max_turns": 1}
    write("train", "What is 1+2?", "who wrote  emma")
    write("dev", "Who wrote Emma ?", "What is 1-2?")
    said = brief_run(settings).train().stderr
    (warning,) = [line for line in said.splitlines() if "held out" in line]
    assert "quiz/dev:dev0" in warning and "dev1" not in warning


def test_verls_parquet_files(quiz, monkeypatch):
    monkeypatch.setenv("TWINROLL_PYTHON", sys.executable)
    rows = [
        {
            "id": "test_0",
            "data_source": source,
            "extra_info": {"question": f"Capital of {country}?"},
            "reward_model": {"ground_truth": {"target": [city]}},
        }
        for source, country, city in [("nq", "France", "Paris"), ("popqa", "Italy", "Rome")]
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), quiz.folder / "test.parquet")
    for task, is_won in ("test:nq/test_0", False), ("test:popqa/test_0", True):
        assert quiz.play(["<answer>Rome</answer>"], task=task)[0]["success"] == is_won

    def list_tasks():
        return run(*quiz.command("env.train_split=", "--list", task=None)).stdout

    save(quiz.folder / "quiz/train.jsonl", [{**QUESTION, "question": "Another?"}])
    assert "popqa" not in list_tasks()
    (quiz.folder / "quiz/dev.jsonl").unlink()
    (quiz.folder / "quiz/train.jsonl").unlink()
    parquet.write_table(pyarrow.Table.from_pylist([QUESTION]), quiz.folder / "train.parquet")
    assert "test:popqa/test_0" in list_tasks()
