"""What the scaling benchmarks share: their command line, and their three sizes."""

import argparse
from collections.abc import Collection
from pathlib import Path


def arguments(
    description: str, kinds: Collection[str], largest: int, meaning: str
) -> tuple[Path, list[str], list[int]]:
    """The binary, the kinds to time, and sizes that each are ten times the one before."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=Path("target/release/tpusim"))
    parser.add_argument("--largest", type=int, default=largest, help=meaning)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(kinds))
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(kinds):
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    return args.bin, args.kinds or list(kinds), [args.largest // 100, args.largest // 10, args.largest]
