"""Prints the rows of a Parquet file as JSON Lines."""

from __future__ import annotations

import json
import math
import sys
from typing import Any

BATCH_ROWS = 256


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # a map
        return plain(dict(value))
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def main(path: str) -> None:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        sys.exit(
            f"run `{sys.executable} -m pip install pyarrow`, or convert the file to JSON Lines"
        )
    try:
        with open(path, "rb") as file:
            for batch in parquet.ParquetFile(file).iter_batches(BATCH_ROWS, use_threads=False):
                for row in batch.to_pylist():
                    print(json.dumps(plain(row), default=str))
    except (ArrowException, OSError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main(sys.argv[1])
