"""What the scaling benchmarks share: their command line, their three sizes, and how those are timed."""

import argparse
import statistics
import time
from collections.abc import Callable, Collection
from pathlib import Path

ROUNDS = 3
# A virtual machine hands freed memory back after about two seconds, and is slow to get it again. Without a rest, only
# the long runs would pay for that.
REST_SECONDS = 3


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


def medians(seconds: Callable[[Path], float], models: list[Path]) -> list[float]:
    """The models take turns, so that a machine whose speed drifts treats them alike."""

    def rested(model: Path) -> float:
        time.sleep(REST_SECONDS)
        return seconds(model)

    rounds = [[rested(model) for model in models] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
