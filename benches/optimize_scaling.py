"""Times `tpusim optimize` on models with more and more regions, verifying and writing included, and prints the ratios.

Usage: python benches/optimize_scaling.py [--bin target/release/tpusim] [--largest 10000] [KIND...]

It is linear if ten times the regions take at most 15 times as long. The times are those of the processor, so that other
work on the machine counts for little.
"""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import scaling

MAX_RATIO = 15
START = (
    "x = Placeholder() dtype=f32 shape=<4>\nmetadata = TPUReplicateMetadata() C=c num_replicas=1\nv0 = Tanh(x) C=c\n"
)
FUNCTIONS = """
fn more(i: s32, v: f32, a: f32) -> (less: pred)
  n = Const() value=s32<>(3)
  less = Less(i, n)
fn trip(i: s32, v: f32, a: f32) -> (next: s32, w: f32, a: f32)
  one = Const() value=s32<>(1)
  next = AddV2(i, one)
  text = AsString(a) R=0
  answer = StringToNumber(text) R=0
  sum = AddV2(v, answer)
  w = Sin(sum)
fn layer(v: f32) -> (result: f32) ^print
  h = Sin(v)
  text = StringFormat(h) R=0
  print = PrintV2(text) R=0
  result = Identity(h, ^print)
"""


def ask(n: int, value: str) -> str:
    return f"t{n} = AsString({value}) precision=2 C=c R=r{n}\na{n} = StringToNumber(t{n}) C=c R=r{n}\n"


# Each gives the nodes that make `v{n}` with one more region.
KINDS: dict[str, Callable[[int], str]] = {
    "siblings": lambda n: (
        f"s{n} = Sin({f's{n - 1}' if n > 1 else 'v0'}) C=c\n{ask(n, f's{n}')}v{n} = Atan2(v{n - 1}, a{n}) C=c\n"
    ),
    "ping-pong": lambda n: f"{ask(n, f'v{n - 1}')}v{n} = Neg(a{n}) C=c\n",
    "two-values": lambda n: (
        f's{n} = Sin(v{n - 1}) C=c\nt{n} = StringFormat(s{n}, v{n - 1}) template="%s %s" C=c R=r{n}\n'
        f"a{n} = StringLength(t{n}) C=c R=r{n}\nb{n} = Cast(a{n}) DstT=f32 C=c\nv{n} = Atan2(s{n}, b{n}) C=c\n"
    ),
    "repeats": lambda n: f"{ask(n, 'v0')}v{n} = Atan2(v{n - 1}, a{n}) C=c\n",
    "needless": lambda n: f"a{n} = Abs(v{n - 1}) C=c R=r{n}\nv{n} = Sin(a{n}) C=c\n",
    "loops": lambda n: (
        f"z{n} = Const() value=s32<> C=c\nw{n} = While(z{n}, v{n - 1}, v{n - 1}) cond=@more body=@trip C=c\n"
        f"v{n} = Sin(w{n}:1) C=c\n"
    ),
    "calls": lambda n: f"v{n} = StatefulPartitionedCall(v{n - 1}) f=@layer Tout=[f32] C=c\n",
    "thrifty": lambda n: f"{ask(n, f'v{n - 1}')}v{n} = Sin(a{n}) C=c\n",
}


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tpusim: Path, link: Callable[[int], str], sizes: list[int], folder: Path) -> tuple[list[float], float]:
    """The seconds for each size, and how many times as fast the largest's step has become."""
    models, report = [folder / f"{size}.listing" for size in sizes], folder / "report.json"
    for regions, model in zip(sizes, models, strict=True):
        links = "".join(map(link, range(1, regions + 1)))
        model.write_text(f"{START}{links}last = Tanh(v{regions}) C=c\ny = Identity(last)\n{FUNCTIONS}")

    def optimize(model: Path) -> float:
        start, files = processor_seconds(), [f"--json={report}", f"-o{folder / 'fast.pb'}"]
        subprocess.run([tpusim, "optimize", model, "--fetch", "y", *files], check=True, capture_output=True)
        return processor_seconds() - start

    times, answer = scaling.medians(optimize, models), json.loads(report.read_text())
    return times, answer["before"]["step_ns"] / answer["after"]["step_ns"]


def main() -> int:
    tpusim, kinds, sizes = scaling.arguments(__doc__, KINDS, 10_000, "regions in the largest model")
    print(f"{'regions':12}" + "".join(f"{size:>11,}" for size in sizes) + "   ratios      step")
    worst = 0.0
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder:
            times, gain = measure(tpusim, KINDS[kind], sizes, Path(folder))
        ratios = [times[1] / times[0], times[2] / times[1]]
        worst = max(worst, *ratios)
        columns = "".join(f"{taken:>9.2f} s" for taken in times)
        print(f"{kind:12}{columns}   {ratios[0]:4.1f}, {ratios[1]:4.1f}  {gain:.1f} times as fast", flush=True)
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
