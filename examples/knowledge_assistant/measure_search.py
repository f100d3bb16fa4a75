"""Rank a BEIR-style data set four ways, and write the rankings as an evalsheet suite.

    python measure_search.py DATA OUT
    evalsheet run --suite OUT --model column:bm25     # or vectors, rrf, reranked

DATA holds corpus.jsonl (or .jsonl.gz), queries.jsonl, and qrels/test.tsv or qrels.test.trec.
"""

import argparse
import csv
import gzip
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from assistant.contract import Chunk, Json
from assistant.embedding import MiniLM
from assistant.rerank import CrossEncoder
from assistant.search import CANDIDATES, Index, fuse

DEPTH = 100
CHECKS = {"": "recall@100", "_2": "recall@10", "_3": "mrr"}


def read_records(path: Path) -> list[Json]:
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return [json.loads(line) for line in data.splitlines()]


def read_relevant(data: Path) -> dict[str, list[str]]:
    path = data / "qrels/test.tsv" if (data / "qrels").is_dir() else data / "qrels.test.trec"
    relevant = defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        query, *_, document, grade = line.split()
        if grade.isdigit() and int(grade) > 0:  # also passes over BEIR's header
            relevant[query].append(document)
    return relevant


@contextmanager
def timed(step: str) -> Iterator[None]:
    cpu, wall = time.process_time(), time.monotonic()
    yield
    print(f"{step}: {time.process_time() - cpu:.2f} s CPU, {time.monotonic() - wall:.2f} s wall")


def rank(chunks: list[Chunk], questions: list[str], rerank: bool) -> dict[str, list[list[Chunk]]]:
    embed = MiniLM()
    with timed(f"index {len(chunks)} documents"):
        index = Index(chunks, embed)
    with timed(f"bm25, {len(questions)} questions"):
        bm25 = [index.by_keyword(question, DEPTH) for question in questions]
    with timed("vectors"):
        vectors = [index.by_vector(question, DEPTH) for question in questions]
    with timed("rrf, fusion alone"):
        rrf = [fuse(pair)[:DEPTH] for pair in zip(vectors, bm25, strict=True)]
    rankings = {"bm25": bm25, "vectors": vectors, "rrf": rrf}
    if rerank:
        reorder = CrossEncoder()
        with timed(f"reranked, the first {CANDIDATES} of rrf"):
            rankings["reranked"] = [
                reorder(question, fused[:CANDIDATES]) + fused[CANDIDATES:]
                for question, fused in zip(questions, rrf, strict=True)
            ]
    return rankings


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--no-rerank", action="store_true", help="leave out the optional extra")
    args = parser.parse_args()
    try:
        relevant = read_relevant(args.data)
        queries = [q for q in read_records(args.data / "queries.jsonl") if q["_id"] in relevant]
        corpus = read_records(args.data / "corpus.jsonl")
        args.out.mkdir(parents=True)
    except OSError as error:
        parser.error(str(error))

    chunks = [Chunk(d["_id"], d["_id"], f"{d.get('title', '')} {d['text']}") for d in corpus]
    rankings = rank(chunks, [query["text"] for query in queries], not args.no_rerank)
    rows = []
    for place, query in enumerate(queries):
        row = {"id": f"q{query['_id']}", "input": query["text"]}
        for suffix, check in CHECKS.items():
            row[f"expected{suffix}"] = "|".join(relevant[query["_id"]])
            row[f"assertion_type{suffix}"] = check
        for method, ranked in rankings.items():
            row[method] = json.dumps({"retrieved": [chunk.id for chunk in ranked[place]]})
        rows.append(row)
    with (args.out / "tests.csv").open("w", encoding="utf-8", newline="") as file:
        sheet = csv.DictWriter(file, list(rows[0]))
        sheet.writeheader()
        sheet.writerows(rows)


if __name__ == "__main__":
    main()
