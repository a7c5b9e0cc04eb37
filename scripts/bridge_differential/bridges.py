"""Asks TensorFlow's two TPU bridges which values a program sends and receives. Neither needs a TPU for that.

usage: python bridges.py FOLDER SEED ...
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DUMPS = Path(sys.argv[1]) / "dumps"
os.environ.update(TF_DUMP_GRAPH_PREFIX=str(DUMPS), TF_CPP_VMODULE="optimization_registry=5")
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", TPU_SKIP_MDS_QUERY="1")

import tensorflow as tf  # noqa: E402
from crossing import Refused, describe  # noqa: E402
from google.protobuf import text_format  # noqa: E402
from mlir_bridge import mlir_bridge  # noqa: E402
from programs import N, Program, State  # noqa: E402

GraphDef = tf.compat.v1.GraphDef
Shapes = dict[str, list[Any]]


def trace(program: Program) -> Any:
    def step(x: tf.Tensor) -> tf.Tensor:
        inputs = [[x * float(replica + 1)] for replica in range(program.replicas)]
        return tf.stack([outputs[0] for outputs in tf.compat.v1.tpu.replicate(computation, inputs)])

    def computation(x: tf.Tensor) -> tf.Tensor:
        return program(x)

    tf.config.set_soft_device_placement(program.is_soft)
    return tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([N, N], tf.float32, "x"))


def standalone(concrete: Any, state: State) -> Any:
    """The function as a graph with the input `x`, the output `y`, and a node `init` that fills its variables."""
    graph = concrete.graph.as_graph_def(add_shapes=True)
    nodes, init = {node.name: node for node in graph.node}, graph.node.add(name="init", op="NoOp")
    for argument, captured in zip(concrete.inputs[1:], concrete.captured_inputs, strict=True):
        node = nodes[argument.op.name]
        start = next((start for variable, start in state.starts if variable.handle is captured), None)
        node.attr.clear()
        node.op, node.attr["shared_name"].s = "SummaryWriter" if start is None else "VarHandleOp", node.name.encode()
        if start is not None:
            value = tf.make_tensor_proto(start)
            constant = graph.node.add(name=f"{node.name}_start", op="Const")
            assign = graph.node.add(name=f"{node.name}_init", op="AssignVariableOp", input=[node.name, constant.name])
            node.attr["shape"].shape.CopyFrom(value.tensor_shape)
            constant.attr["value"].tensor.CopyFrom(value)
            node.attr["dtype"].type = constant.attr["dtype"].type = assign.attr["dtype"].type = value.dtype
            init.input.append(f"^{assign.name}")
    effects = [f"^{op.name}" for op in concrete.graph.control_outputs]
    output = graph.node.add(name="y", op="Identity", input=[concrete.outputs[0].name, *effects])
    output.attr["T"].type = tf.float32.as_datatype_enum
    graph.ClearField("debug_info")
    return graph


def graph_bridge(concrete: Any, traced: Any) -> list[str]:
    """The bridge dumps its result, and then fails for want of a TPU."""
    for old in DUMPS.glob("*.pbtxt"):
        old.unlink()
    try:
        concrete(tf.zeros([N, N]))
    except tf.errors.OpError as error:
        if "TPU_SYSTEM" not in error.message:
            raise Refused(error.message[:200]) from error
    dumps = (text_format.Parse(path.read_text(), GraphDef()) for path in sorted(DUMPS.glob("*ExtractOutside*.pbtxt")))
    graph = next(dump for dump in dumps if any(node.op == "_TPUReplicate" for node in dump.node))
    library = {function.signature.name: function for function in graph.library.function}
    call = next(node for node in graph.node if node.op == "_TPUReplicate")
    cluster = library[call.attr["computation"].func.name]
    pending, values = [(cluster, cluster_shapes(traced, call, cluster))], list[str]()
    while pending:
        function, shapes = pending.pop()
        for node in function.node_def:
            if node.op in ("XlaHostCompute", "XlaSendToHost"):
                values += transferred(node, shapes, library)
                continue
            for name in [node.op, *(attr.func.name for attr in node.attr.values())]:
                if name in library:
                    pending.append((library[name], function_shapes(traced, name)))
    return values


def noted_shapes(nodes: Any) -> Shapes:
    return {node.name: list(node.attr["_output_shapes"].list.shape) for node in nodes}


def cluster_shapes(traced: Any, call: Any, cluster: Any) -> Shapes:
    """The dumps have few shapes, but their nodes have the names that they were traced with."""
    shapes, args = noted_shapes(traced.node), cluster.signature.input_arg
    each = len(call.attr["Tinputs"].list.type) // call.attr["num_replicas"].i
    inputs = [name for name in call.input if not name.startswith("^")]
    for arg, source in zip(args, inputs[:each] + inputs[len(inputs) - len(args) + each :], strict=True):
        shapes[arg.name] = [shape_of(shapes, source.replace("_head_oc/R0", ""))]
    return shapes


def function_shapes(traced: Any, name: str) -> Shapes:
    originals = [function for function in traced.library.function if name.startswith(function.signature.name)]
    if not originals:
        return {}
    original = max(originals, key=lambda function: len(function.signature.name))
    args = zip(original.signature.input_arg, original.attr["_input_shapes"].list.shape, strict=False)
    return noted_shapes(original.node_def) | {arg.name: [shape] for arg, shape in args}


def shape_of(shapes: Shapes, tensor: str) -> Any:
    known, slot = shapes.get(tensor.split(":")[0], []), int(tensor.split(":")[-1]) if ":" in tensor else 0
    return known[slot] if slot < len(known) else None


def transferred(node: Any, shapes: Shapes, library: dict[str, Any]) -> Iterator[str]:
    sent = node.attr["Tinputs"].list.type if node.op == "XlaHostCompute" else [node.attr["Tinput"].type]
    for source, dtype in zip(node.input, sent, strict=False):
        yield describe("to_host", tf.as_dtype(dtype).name, dims_of(shape_of(shapes, source)))
    replies = list(node.attr["shapes"].list.shape)
    if inference := library.get(node.attr["shape_inference_graph"].func.name):
        send = next(inner for inner in inference.node_def if inner.op == "_XlaSendFromHost")
        replies = [shape_of(shapes, source) for source in send.input]
    for dtype, shape in zip(node.attr["Toutputs"].list.type, replies, strict=False):
        yield describe("to_device", tf.as_dtype(dtype).name, dims_of(shape))


def dims_of(shape: Any) -> list[str] | None:
    return None if shape is None or shape.unknown_rank else [str(dim.size) for dim in shape.dim]


def ask(seed: int, state: State, folder: Path) -> None:
    """Writes the program's graph, and what each bridge that takes it makes of it."""
    program = Program(seed, state)
    concrete = trace(program)
    graph, bridges = standalone(concrete, state), ["mlir"] if program.is_soft else ["mlir", "graph"]
    (folder / f"{seed}.pb").write_bytes(graph.SerializeToString(deterministic=True))
    answers: dict[str, list[str] | str] = dict.fromkeys(bridges, "TensorFlow crashed")
    for bridge in bridges:
        (folder / f"{seed}.json").write_text(json.dumps(answers))
        try:
            answers[bridge] = (
                mlir_bridge(graph, program.replicas) if bridge == "mlir" else graph_bridge(concrete, graph)
            )
        except Refused as refusal:
            answers[bridge] = str(refusal)
    (folder / f"{seed}.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    shared_state = State.make(str(DUMPS / "log"))
    for argument in sys.argv[2:]:
        ask(int(argument), shared_state, Path(sys.argv[1]))
