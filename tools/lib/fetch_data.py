"""Puts an environment's data in the cache, and prints its folder.

A file gets its name only once it is whole, so a second try goes on from the last whole one.
"""

import argparse
import codecs
import fcntl
import hashlib
import http.client
import lzma
import shutil
import sys
import tarfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

ALFWORLD = "https://github.com/alfworld/alfworld/releases/download"
DRIVE = "https://drive.google.com/uc?id="
FLASHRAG = "https://huggingface.co/datasets/RUC-NLPIR/FlashRAG_datasets/resolve/main"
SPACY = "https://github.com/explosion/spacy-models/releases/download/en_core_web_sm-3.8.0"
SPACY_WHEEL = "en_core_web_sm-3.8.0-py3-none-any.whl"
WIKIPEDIA = "retrieval-corpus/wiki18_100w.zip"
QUESTIONS = (
    "nq/train hotpotqa/train nq/test triviaqa/test popqa/test bamboogle/test hotpotqa/dev "
    "2wikimultihopqa/dev musique/dev"
)

# Each file's name, which is also its path on a mirror, and its official place: those of ALFWorld's
# alfworld-download, of WebShop's setup.sh, and of the data sets that Search-R1 uses.
SOURCES = {
    "alfworld": {
        "json_2.1.1_json.zip": f"{ALFWORLD}/0.2.2/json_2.1.1_json.zip",
        "json_2.1.2_tw-pddl.zip": f"{ALFWORLD}/0.4.0/json_2.1.2_tw-pddl.zip",
    },
    "webshop": {
        "items_shuffle_1000.json": f"{DRIVE}1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib",
        "items_ins_v2_1000.json": f"{DRIVE}1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu",
        "items_human_ins.json": f"{DRIVE}14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O",
    },
    "spacy-model": {SPACY_WHEEL: f"{SPACY}/{SPACY_WHEEL}"},
    "search": {f"{name}.jsonl": f"{FLASHRAG}/{name}.jsonl" for name in QUESTIONS.split()},
    "wikipedia": {WIKIPEDIA: f"{FLASHRAG}/{WIKIPEDIA}"},
}
RENAMED = {"wiki18_100w.jsonl": "corpus.jsonl"}
TIMEOUT_S = 60
BLOCK_BYTES = 1 << 20
FAILURES = (
    OSError,
    ValueError,
    EOFError,
    http.client.HTTPException,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def download(url: str, path: Path) -> None:
    print(f"== Downloading {url}", file=sys.stderr)
    partial = path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with urllib.request.urlopen(url, timeout=TIMEOUT_S) as reply, partial.open("wb") as file:
        start = reply.read(BLOCK_BYTES)
        if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
            raise ValueError("the server sent a web page in place of the file")
        file.write(start)
        shutil.copyfileobj(reply, file, BLOCK_BYTES)
        promised = int(reply.headers.get("Content-Length", file.tell()))
        if file.tell() != promised:
            raise ValueError(f"the download broke off after {file.tell()} of {promised} bytes")
    partial.rename(path)


def unpack(archive: Path, folder: Path) -> None:
    """Neither format may write outside `folder`."""
    print(f"== Unpacking {archive.name}", file=sys.stderr)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)
    else:
        with tarfile.open(archive) as members:
            for member in members:
                is_inside = (folder / member.name).resolve().is_relative_to(folder.resolve())
                if not is_inside or not (member.isfile() or member.isdir()):
                    raise ValueError(f"{member.name} is a link, or lies outside the archive")
                members.extract(member, folder, set_attrs=False)
    for old, new in RENAMED.items():
        if (folder / old).exists():
            (folder / old).rename(folder / new)


def fetch(name: str, url: str, folder: Path) -> None:
    path = folder / name
    unpacked = path.with_name(f".{path.name}.unpacked")
    if unpacked.exists():
        return
    if not path.exists():
        download(url, path)
    if path.suffix == ".zip":
        try:
            unpack(path, folder)
        except (zipfile.BadZipFile, zlib.error):
            path.unlink()  # so that the next try downloads it again
            raise
        unpacked.touch()
        path.unlink()


def take_local(path: Path, name: str, cache: Path) -> Path:
    """A folder is used where it is, and an archive is unpacked once."""
    if path.is_dir():
        return path
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    folder = cache / f"{name}-{digest.hexdigest()[:12]}"
    if not folder.exists():
        partial = cache / f".{folder.name}.part"
        shutil.rmtree(partial, ignore_errors=True)
        unpack(path, partial)
        partial.rename(folder)
    top = list(folder.iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() and top[0].name != "json_2.1.1" else folder


def get(names: list[str], cache: Path, mirror: str, local: Path | None) -> Path:
    if local:
        try:
            return take_local(local, names[0], cache)
        except FAILURES as error:
            sys.exit(f"setup-env: cannot take {local} as a folder, zip or tar archive: {error}")
    folder = cache / names[0]
    for name, official in (pair for source in names for pair in SOURCES[source].items()):
        url = f"{mirror.rstrip('/')}/{name}" if mirror else official
        try:
            fetch(name, url, folder)
        except FAILURES as error:
            sys.exit(
                f"setup-env: cannot fetch {url}: {error}. Try again, name a --mirror, or save it "
                f"as {folder / name}"
            )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=SOURCES, help="the first names the folder")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--mirror", default="")
    parser.add_argument("--local", type=lambda path: Path(path).expanduser())
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    with (args.cache / f".{args.names[0]}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:  # Lustre and NFS may be mounted without locks
            note = f"{args.cache} cannot be locked ({error.strerror}): run one setup-env at a time"
            print(f"== {note}", file=sys.stderr)
        print(get(args.names, args.cache, args.mirror, args.local).absolute())


if __name__ == "__main__":
    main()
