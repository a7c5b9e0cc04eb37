"""Runs TensorFlow's MLIR bridge on the graph of a random program."""

import json
import re
from typing import Any

import tensorflow as tf
from crossing import Refused, describe
from programs import N
from tensorflow.python import pywrap_mlir


def mlir_bridge(graph: Any, replicas: int) -> list[str]:
    text = pywrap_mlir.import_graphdef(graph, "", False, ["x"], ["DT_FLOAT"], [f"{N},{N}"], ["y:0"])
    names = ["CPU:0", "TPU_SYSTEM:0", *(f"TPU:{replica}" for replica in range(replicas))]
    devices = json.dumps([f"/job:localhost/replica:0/task:0/device:{name}" for name in names])
    text = text.replace("module attributes {", f"module attributes {{tf.devices = {devices}, ", 1)
    try:
        text = tf.mlir.experimental.run_pass_pipeline(text, "tf-replicated-clustering-bridge-v2")
    except tf.errors.OpError as error:
        raise Refused(error.message[:200]) from error
    values = []
    for line in text.splitlines():
        if re.match(r'\s*(%\S+ = )?"tf\._?Xla(HostCompute|SendToHost)', line):
            for direction, types in zip(("to_host", "to_device"), line.rsplit(" : (", 1)[1].split("->"), strict=True):
                for tensor in re.findall(r"tensor<([^>]*)>", types):
                    *dims, dtype = tensor.split("x")
                    values.append(describe(direction, dtype, dims))
    return values
