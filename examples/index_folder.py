"""Index the text files in a folder, and search them.

    python examples/index_folder.py docs "worker timeout"

Each file is read in a worker, so one that cannot be read, or that crashes its reader, costs only itself.
"""

import argparse
import math
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pydantic

import jido_actors as jido
from jido_actors.flow import Flow, Map, Step, Subflow, ref

SUFFIXES = {".md", ".py", ".rst", ".txt"}


class Search(pydantic.BaseModel):
    folder: pydantic.DirectoryPath
    query: str
    limit: pydantic.PositiveInt = 5


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def list_files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(str(path.relative_to(folder)) for path in found)


def count_words(folder: Path, file: str) -> dict[str, int]:
    return Counter(words((folder / file).read_text(encoding="utf-8-sig")))


def invert(files: list[str], counts: list[dict]) -> dict[str, dict[str, float]]:
    """For each word, its TF-IDF weight in each file that has it."""
    read = {file: each["value"] for file, each in zip(files, counts, strict=True) if each["status"] == "ok"}
    spread = Counter(word for counted in read.values() for word in counted)
    index = defaultdict(dict)
    for file, counted in read.items():
        length = sum(counted.values())
        for word, count in counted.items():
            index[word][file] = count / length * math.log(1 + len(read) / spread[word])
    return index


def list_skipped(files: list[str], counts: list[dict]) -> dict[str, str]:
    pairs = zip(files, counts, strict=True)
    return {file: each["error"]["message"] for file, each in pairs if each["status"] == "error"}


def rank(index: dict[str, dict[str, float]], query: str, limit: int) -> list[tuple[str, float]]:
    scores = Counter()
    for word in words(query):
        scores.update(index.get(word, {}))
    return scores.most_common(limit)


counted = {"files": ref.result["files"], "counts": ref.result["counts"]}
build_index = Flow(
    "build_index",
    [
        Step("files", list_files, {"folder": ref.input["folder"]}),
        Map(
            "counts",
            count_words,
            {"folder": ref.input["folder"], "file": ref.item},
            over=ref.result["files"],
            on_error="collect_errors",
        ),
        Step("index", invert, counted),
        Step("skipped", list_skipped, counted),
    ],
    output={"index": ref.result["index"], "skipped": ref.result["skipped"]},
)

search = Flow(
    "search",
    [
        Subflow("built", build_index, {"folder": ref.input["folder"]}),
        Step(
            "hits",
            rank,
            {"index": ref.result["built"]["index"], "query": ref.input["query"], "limit": ref.input["limit"]},
        ),
    ],
    output={"hits": ref.result["hits"], "skipped": ref.result["built"]["skipped"]},
    input_schema=Search,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Search the text files in a folder.")
    parser.add_argument("folder")
    parser.add_argument("query")
    match jido.run(search, vars(parser.parse_args()), timeout=300):
        case jido.Ok(found):
            for file, reason in found["skipped"].items():
                print(f"skipped {file!r}: {reason}", file=sys.stderr)
            for file, score in found["hits"]:
                print(f"{score:.4f}  {file!r}")
        case jido.Err(error):
            sys.exit(error.message)
