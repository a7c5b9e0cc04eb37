"""Checks that TensorFlow's graph bridge takes what `tpusim optimize` makes of each model that it takes itself.

usage: python accepted.py TPUSIM SCRATCH [CASE ...] [--programs N]

A CASE is a folder with a `case.json`. `--programs` adds so many of the random programs of `compare.py`. Those that need
soft placement go to the MLIR bridge, which alone does it. This needs tensorflow-tpu 2.20, without libtpu: the graph
bridge extracts the regions, and then fails for want of a TPU.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from compare import ask_tensorflow
from crossing import Refused

ACCEPTED = "accepted"


def load(model: Path) -> tuple[Any, dict[str, str]]:
    """Its GraphDef, and the tensors that its signatures' outputs stand for."""
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    if model.is_dir():
        meta = SavedModel.FromString((model / "saved_model.pb").read_bytes()).meta_graphs[0]
    elif model.suffix == ".meta":
        meta = tf.compat.v1.MetaGraphDef.FromString(model.read_bytes())
    else:
        return tf.compat.v1.GraphDef.FromString(model.read_bytes()), {}
    return meta.graph_def, {key: it.name for each in meta.signature_def.values() for key, it in each.outputs.items()}


def graph_verdict(model: Path, fetches: list[str], dumps: Path) -> str:
    import tensorflow as tf
    from google.protobuf import text_format

    graph, aliases = load(model)
    names = [aliases.get(name, name if ":" in name else f"{name}:0") for name in fetches]
    for old in dumps.glob("*.pbtxt"):
        old.unlink()
    inputs = {node.name: node.attr for node in graph.node if node.op == "Placeholder"}

    def run() -> Any:
        shapes = {
            name: [2 if dim.size < 0 else dim.size for dim in it["shape"].shape.dim] for name, it in inputs.items()
        }
        feeds = {name: tf.zeros(shapes[name], it["dtype"].type) for name, it in inputs.items()}
        return tf.graph_util.import_graph_def(graph, feeds, names, name="")

    try:
        tf.compat.v1.wrap_function(run, [])()
    except (tf.errors.OpError, ValueError) as error:
        if "TPU_SYSTEM" not in str(error):
            return " ".join(str(error).split())[:300]
    results = [text_format.Parse(it.read_text(), tf.compat.v1.GraphDef()) for it in dumps.glob("*ExtractOutside*")]
    if not any(node.op == "_TPUReplicate" for result in results for node in result.node):
        return "the bridge made no cluster"
    nodes = (node for result in results for function in result.library.function for node in function.node_def)
    crossing = (
        node.attr[end].list.type for node in nodes if node.op == "XlaHostCompute" for end in ("Tinputs", "Toutputs")
    )
    stuck = {tf.as_dtype(it).name for types in crossing for it in types} & {"string", "resource", "variant"}
    return f"a {min(stuck)} would cross" if stuck else ACCEPTED


def mlir_verdict(model: Path) -> str:
    from mlir_bridge import mlir_bridge

    graph, _ = load(model)
    try:
        mlir_bridge(graph, next(node.attr["num_replicas"].i for node in graph.node if "num_replicas" in node.attr))
    except Refused as refusal:
        return str(refusal)
    return ACCEPTED


def judge(model: Path, verdict: Callable[[Path], str]) -> str:
    """In a process of its own: two models have functions of one name, and the bridge crashes on some graphs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(verdict, model).result()
        except BrokenProcessPool:
            return "TensorFlow crashed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tpusim", type=lambda text: Path(text).resolve())
    parser.add_argument("scratch", type=lambda text: Path(text).resolve())
    parser.add_argument("cases", nargs="*", type=lambda text: Path(text).resolve())
    parser.add_argument("--programs", type=int, default=0)
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)
    ask_tensorflow(range(args.programs), args.scratch)
    calls = [(case, json.loads((case / "case.json").read_text())["command"][1:]) for case in args.cases]
    calls += [(args.scratch, [f"{seed}.pb", "--fetch", "y", "--init", "init"]) for seed in range(args.programs)]

    totals, dumps = Counter[str](), args.scratch / "dumps"
    os.environ.update(TF_DUMP_GRAPH_PREFIX=str(dumps), TF_CPP_VMODULE="optimization_registry=5")
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", TPU_SKIP_MDS_QUERY="1")
    importlib.import_module("tensorflow")
    for folder, (name, *flags) in calls:
        original, result = folder / name, args.scratch / f"optimized-{folder.name}-{name}"
        command = [args.tpusim, "optimize", original, *flags, "-o", result, "--json", "-"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        fetches = [value for flag, value in itertools.pairwise(flags) if flag == "--fetch"]
        answers = original.with_suffix(".json")
        is_soft = folder == args.scratch and "graph" not in json.loads(answers.read_text())
        verdict = mlir_verdict if is_soft else partial(graph_verdict, fetches=fetches, dumps=dumps)
        if done.returncode:
            outcome, why = "not optimized", " ".join(done.stderr.split())[-300:]
        elif not json.loads(done.stdout)["changes"]:
            outcome, why = "unchanged", ""
        elif (why := judge(original, verdict)) != ACCEPTED:
            outcome = "refused before"
        elif (why := judge(result, verdict)) != ACCEPTED:
            outcome = "refused only after"
        else:
            outcome, why = "accepted before and after", ""
        totals[outcome] += 1
        if why:
            print(f"{original}: {outcome}: {why}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in sorted(totals.items())))
    return int(bool(totals["refused only after"] or totals["not optimized"]))


if __name__ == "__main__":
    sys.exit(main())
