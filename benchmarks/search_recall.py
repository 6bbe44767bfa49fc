"""How many supporting passages one search finds, with the question as the query.

Takes a folder with corpus.jsonl.gz, and questions that have metadata.supporting_ids. Searches go
through `twinroll play`. With --choices, plain FTS5 indexes are compared instead.
"""

import argparse
import gzip
import json
import os
import re
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TWINROLL_BUILD", ROOT / "build"))
TOKENIZERS = {"no": "unicode61 remove_diacritics 2", "yes": "porter unicode61 remove_diacritics 2"}


class Question(NamedTuple):
    file: str
    id: str
    text: str
    supporting: list[str]  # the passages' contents


def read_corpus(data: Path) -> dict[str, str]:
    with gzip.open(data / "corpus.jsonl.gz") as lines:
        return {row["id"]: row["contents"] for row in map(json.loads, lines)}


def read_questions(data: Path, corpus: dict[str, str]) -> list[Question]:
    return [
        Question(path.stem, row["id"], row["question"], [corpus[key] for key in keys])
        for path in sorted(data.glob("*.jsonl"))
        for row in map(json.loads, path.read_bytes().splitlines())
        if (keys := row.get("metadata", {}).get("supporting_ids"))
    ]


def find_ranks(question: Question, settings: list[str]) -> list[int]:
    """The places, from 1, of those supporting passages that the search returns."""
    task = f"{question.file}:{question.id}"
    config = str(ROOT / "configs/search-small.json")
    command = [str(BUILD / "twinroll"), "play", config, *settings, "--json", "--task", task]
    action = f"<search>{' '.join(question.text.split())}</search>".encode()
    output = subprocess.run(command, input=action, stdout=subprocess.PIPE, check=True).stdout
    observation = json.loads(output.splitlines()[1])["observation"]
    shown = ["(Title: " + contents.replace("\n", ") ", 1) for contents in question.supporting]
    matches = [re.search(rf"Doc (\d+){re.escape(text)}[\n<]", observation) for text in shown]
    return [int(match[1]) for match in matches if match]


def report_recall(data: Path, questions: list[Question]) -> None:
    with tempfile.TemporaryDirectory() as index:
        settings = [f"env.data={data}", f"search.index={index}", "search.passages=10"]
        results = [(question, find_ranks(question, settings)) for question in questions]
    print("| Questions | Count | Recall at 3 | at 10 | Any at 3 | All at 3 |")
    print("|---|---|---|---|---|---|")
    files = sorted({question.file for question in questions})
    endings = {**{file: file for file in files}, "Train": "train", "Dev": "dev", "All": ""}
    for name, ending in endings.items():
        chosen = [(len(q.supporting), ranks) for q, ranks in results if q.file.endswith(ending)]
        at_3, at_10 = ([sum(r <= k for r in ranks) / n for n, ranks in chosen] for k in (3, 10))
        shares = [at_3, at_10, [float(x > 0) for x in at_3], [float(x == 1) for x in at_3]]
        print(f"| {name} | {len(chosen)} |", *(f"{100 * mean(share):.1f} |" for share in shares))


def plain_recall(index: sqlite3.Connection, question: Question, title_weight: int) -> float:
    words = dict.fromkeys(re.findall(r"[^\W_]+", question.text.lower()))
    rows = index.execute(
        "SELECT title, body FROM p WHERE p MATCH ? ORDER BY bm25(p, ?, 1), rowid LIMIT 3",
        (" OR ".join(f'"{word}"' for word in words), title_weight),
    )
    found = {"\n".join(row) for row in rows}
    return mean(float(contents in found) for contents in question.supporting)


def report_choices(corpus: dict[str, str], questions: list[Question]) -> None:
    print("| Stemming | Title's weight | Train | Dev |\n|---|---|---|---|")
    parts = [[q for q in questions if q.file.endswith(part)] for part in ("train", "dev")]
    for stemming, tokenizer in TOKENIZERS.items():
        index = sqlite3.connect(":memory:")
        index.execute(f"CREATE VIRTUAL TABLE p USING fts5(title, body, tokenize='{tokenizer}')")
        index.executemany(
            "INSERT INTO p VALUES (?, ?)", (c.split("\n", 1) for c in corpus.values())
        )
        for weight in (1, 5, 10):
            recalls = [mean(plain_recall(index, q, weight) for q in part) for part in parts]
            print(f"| {stemming} | {weight} |", *(f"{100 * recall:.1f} |" for recall in recalls))
        index.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--choices", action="store_true")
    args = parser.parse_args()
    corpus = read_corpus(args.data)
    questions = read_questions(args.data, corpus)
    if args.choices:
        report_choices(corpus, questions)
    else:
        report_recall(args.data, questions)


if __name__ == "__main__":
    main()
