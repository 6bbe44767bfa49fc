"""WebShop's search engine: the Lucene index of Pyserini's Anserini, kept in twinroll's cache.

Pyserini's Python classes import PyTorch, Faiss and transformers, so its Java is called directly.
"""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

INDEX_VERSION = 1  # raise it with any change to how _build indexes, or to Pyserini's version


class SearchEngine:
    """What WebShop uses of Pyserini's LuceneSearcher."""

    def __init__(self, products: Iterable[Mapping[str, Any]], cache: Path) -> None:
        import jnius_config

        jnius_config.add_options("-XX:+UseSerialGC")
        from pyserini.pyclass import autoclass

        documents = "".join(map(_document, products)).encode()
        index = cache / f"index-{INDEX_VERSION}-{hashlib.sha256(documents).hexdigest()[:16]}"
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "lock", "w") as lock:
            # Workers and ranks start together. Where there are no locks, each builds its own.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not index.exists():
                _build(index, documents, autoclass("io.anserini.index.IndexCollection"))
        self._searcher = autoclass("io.anserini.search.SimpleSearcher")(str(index))

    def search(self, keywords: str, k: int) -> Any:
        """The best `k` hits by BM25, each with its product's id as `docid`."""
        return self._searcher.search(keywords, k)

    def doc(self, docid: str) -> SimpleNamespace:
        """WebShop reads only the id of a stored document."""
        return SimpleNamespace(raw=lambda: json.dumps({"id": docid}))


def _document(product: Mapping[str, Any]) -> str:
    """The official index has the title, the description, the first feature and the options."""
    options = (f"{name}: {', '.join(values)}" for name, values in product["options"].items())
    text = f"{product['Title']} {product['Description']} {product['BulletPoints'][0]}"
    contents = f"{text} {', and '.join(options)}".lower()
    return json.dumps({"id": product["asin"], "contents": contents}) + "\n"


def _build(index: Path, documents: bytes, indexer: Any) -> None:
    """Lucene locks what it writes, so that is a temporary folder, which is seldom on Lustre."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir=index.parent) as beside,
    ):
        source, built = Path(folder, "source"), Path(folder, "index")
        source.mkdir()
        (source / "documents.jsonl").write_bytes(documents)
        how = "-collection JsonCollection -generator DefaultLuceneDocumentGenerator -threads 1"
        indexer.main([*how.split(), "-input", str(source), "-index", str(built)])
        try:
            Path(shutil.move(built, beside)).rename(index)
        except OSError:
            if not index.exists():  # or else another worker was first
                raise
