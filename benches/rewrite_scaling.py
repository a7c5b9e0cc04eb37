"""Times `tpusim rewrite` on graphs of growing size, reading and writing included, and prints the ratios.

Usage: python benches/rewrite_scaling.py [--bin target/release/tpusim] [--largest 1000000] [KIND...]

Passes are linear if ten times the nodes take at most 13 times as long. The script needs only Python: it writes each
graph as text, and has tpusim convert that to the binary file that is timed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import scaling
from chains import KINDS, Link, chain

MAX_RATIO = 13


def rewrite(tpusim: Path, *words: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run([tpusim, "rewrite", *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def seconds(tpusim: Path, link: Link, sizes: list[int], folder: Path) -> list[float]:
    text, models = folder / "model.pbtxt", [folder / f"{size}.pb" for size in sizes]
    for size, model in zip(sizes, models, strict=True):
        text.write_text(chain(link, size))
        # None of the graphs has soft placement, so this pass changes nothing.
        rewrite(tpusim, text, "--passes", "mark-outside", "-o", model)
    text.unlink()
    return scaling.medians(lambda model: rewrite(tpusim, model, "-o", folder / "rewritten.pb"), models)


def main() -> int:
    tpusim, kinds, sizes = scaling.arguments(__doc__, KINDS, 1_000_000, "nodes in the largest graph")
    print(f"{'nodes':16}" + "".join(f"{size:>12,}" for size in sizes) + "   ratios")
    worst = 0.0
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder:
            times = seconds(tpusim, KINDS[kind], sizes, Path(folder))
        ratios = [times[1] / times[0], times[2] / times[1]]
        worst = max(worst, *ratios)
        columns = "".join(f"{taken:>10.3f} s" for taken in times)
        print(f"{kind:16}{columns}   {ratios[0]:.1f}, {ratios[1]:.1f}", flush=True)
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
