"""Runs tpusim and its peer on each workload in turn, and prints their ratios. docs/speed.md has the command."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
# Further steps that add less are lost in the noise of starting a process.
LEAST_ADDED_SECONDS = 0.2


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    unit: str = "s"

    def __str__(self) -> str:
        ours, theirs = (f"{figure:.3g} {self.unit}" for figure in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {self.ours / self.theirs:.2g} |"


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Bench:
    options: argparse.Namespace
    folder: Path

    def peer(self, python: str, script: str, *words: str) -> dict[str, float]:
        """Writes a workload into the folder, and returns its peer's seconds."""
        command = [python, str(HERE / script), str(self.folder), *words]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return {name: times[self.options.clock] for name, times in json.loads(output.splitlines()[-1]).items()}

    def tpusim(self, words: str) -> Cost:
        """The best of a few runs of the whole process."""
        return min(self.run_once([str(self.options.bin.resolve()), *words.split()]) for _ in range(3))

    def run_once(self, command: list[str]) -> Cost:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL).pid, 0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed")
        times = {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}
        return Cost(times[self.options.clock], usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))

    def steps(self, words: str, more: int) -> tuple[Cost, float]:
        """The cost of a run of one step, and the seconds of each further step."""
        first = self.tpusim(words)
        while (added := self.tpusim(f"{words} --steps {1 + more}").seconds - first.seconds) < LEAST_ADDED_SECONDS:
            more *= 4
        return first, added / more


def gpt2(bench: Bench) -> Iterator[Row]:
    xla = bench.peer(bench.options.jax, "gpt2.py")
    first, later = bench.steps("run gpt2.hlo --feeds gpt2.npz", 10)
    yield Row("GPT-2 forward pass, a later step", later, "XLA CPU", xla["later"])
    yield Row("GPT-2, from start to first result", first.seconds, "XLA CPU: trace, compile, run", xla["first"])
    yield Row(
        "GPT-2, peak memory", first.megabytes, "its weights", (bench.folder / "gpt2.npz").stat().st_size / 1e6, "MB"
    )


def timing(bench: Bench) -> Iterator[Row]:
    if not (bench.folder / "gpt2.hlo").exists():
        bench.peer(bench.options.jax, "gpt2.py")
    scale_sim = bench.peer(bench.options.scale_sim, "scale_sim.py")
    ours = bench.tpusim("run gpt2.hlo --timing-only").seconds
    yield Row("GPT-2, `--timing-only`", ours, "SCALE-Sim 3.0 on one of its products", scale_sim["product"])


def resnet(bench: Bench) -> Iterator[Row]:
    tensorflow = bench.peer(bench.options.tensorflow, "graphs.py", "resnet")
    _, later = bench.steps("run resnet --auto-cluster --feeds resnet.npz", 5)
    yield Row("ResNet-50, batch 8, a later step", later, "TensorFlow CPU", tensorflow["later"])


def loop(bench: Bench) -> Iterator[Row]:
    tensorflow = bench.peer(bench.options.tensorflow, "graphs.py", "loop")
    short, long = (bench.tpusim(f"run loop.pb --fetch y --feeds {feeds}.npz") for feeds in ("loop", "loop-longer"))
    yield Row("200,000 host round trips", short.seconds, "TensorFlow CPU, without transfers", tensorflow["later"])
    yield Row("2,000,000 round trips", long.seconds, "200,000", short.seconds)
    skipped = bench.tpusim("run loop.pb --fetch y --feeds loop-longer.npz --timing-only")
    yield Row("2,000,000 round trips, `--timing-only`", skipped.seconds, "with values", long.seconds)
    yield Row("2,000,000 round trips, peak memory", long.megabytes, "200,000", short.megabytes, "MB")


def programs(bench: Bench) -> Iterator[Row]:
    """Each kind is timed right after its peer, since the machine's speed drifts."""
    listing = [bench.options.jax, str(HERE / "programs.py")]
    rows = []
    for name in subprocess.run(listing, stdout=subprocess.PIPE, text=True, check=True).stdout.split():
        xla = bench.peer(bench.options.jax, "programs.py", name)["later"]
        _, later = bench.steps(f"run {name}.hlo --feeds {name}.npz", min(100, math.ceil(1.5 / xla)))
        rows.append(Row(f"`{name}`", later * 1e3, "XLA CPU", xla * 1e3, "ms"))
        yield rows[-1]
    ours, theirs = geometric_mean(row.ours for row in rows), geometric_mean(row.theirs for row in rows)
    yield Row("their geometric mean", ours, "XLA CPU", theirs, "ms")


def rewrite(bench: Bench) -> Iterator[Row]:
    tensorflow = bench.peer(bench.options.tensorflow_tpu, "tf_passes.py")
    ours = bench.tpusim("rewrite regions.pb -o rewritten.pb").seconds
    yield Row("`rewrite` of 100,000 nodes with 1,000 regions", ours, "two of TensorFlow's passes", tensorflow["passes"])


def pod(bench: Bench) -> Iterator[Row]:
    bench.peer(bench.options.tensorflow, "graphs.py", "pod")
    small, large = (bench.tpusim(f"run pod-{cores}.pb --fetch y --chip v5p --timing-only") for cores in (896, 8960))
    yield Row("training step on 8,960 cores, `--timing-only`", large.seconds, "896 cores", small.seconds)
    yield Row("the same, peak memory", large.megabytes, "896 cores", small.megabytes, "MB")


Workload = Callable[[Bench], Iterator[Row]]
WORKLOADS: dict[str, Workload] = {it.__name__: it for it in (programs, gpt2, timing, resnet, loop, rewrite, pod)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="a workload to run; default: all")
    parser.add_argument("--bin", type=Path, default=HERE.parent / "target/release/tpusim")
    parser.add_argument("--jax", default=sys.executable, help="a Python that has JAX")
    parser.add_argument("--tensorflow", default=sys.executable, help="a Python that has TensorFlow and tf-keras")
    parser.add_argument("--tensorflow-tpu", default=sys.executable, help="a Python that has tensorflow-tpu 2.20")
    parser.add_argument("--scale-sim", default=sys.executable, help="a Python that has SCALE-Sim 3.0 and NumPy 2.2")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a machine that is busy")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the workloads, for profiling")
    options = parser.parse_args()
    os.environ.update(TPU_SKIP_MDS_QUERY="1", TF_CPP_MIN_LOG_LEVEL="2")
    print("| work | tpusim | peer | its figure | ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, (options.keep or Path(scratch)).resolve())
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in options.only or WORKLOADS:
            for row in WORKLOADS[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
