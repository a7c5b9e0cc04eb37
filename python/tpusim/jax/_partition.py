"""XLA's partitioner. jaxlib runs it only within a compilation, so the CPU's compiler dumps it and is stopped."""

import functools
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from .. import _native
from . import _private
from ._cache import cached
from ._private import ir

_FIRST_PIPELINE_AFTER = "SubbytePacker"
_BEFORE_SCHEDULING = 0
_OUR_MODULE = "tpusim_partitions_this"
_COMPILING = threading.Lock()


@dataclass(frozen=True)
class Task:
    replicas: int
    partitions: int
    uses_shardy: bool
    # For each array: whether the partitioner may choose its sharding.
    open_arguments: tuple[bool, ...]
    open_results: tuple[bool, ...]


def partition(module: Any, name: str, task: Task) -> bytes:
    """One core's program, as an `HloModuleProto`. It renames `module`."""
    module.operation.attributes["sym_name"] = ir.StringAttr.get(_OUR_MODULE, module.context)
    code = _private.module_to_bytecode(module)

    def make() -> bytes:
        return _native.dumped_module(_dump(module, task), name)

    # A custom partitioning is a Python function, which may change while the module doesn't.
    if b"CustomSPMDPartitioning" in code:
        return make()
    return cached(repr((_native.VERSION, jaxlib.__version__, name, task)).encode() + code, make)


def _dump(module: Any, task: Task) -> bytes:
    with _COMPILING, tempfile.TemporaryDirectory() as folder:
        client, failure = _client(), None
        _private.register_xla_transform(_OUR_MODULE, _BEFORE_SCHEDULING, _stop_ours)
        try:
            client.compile_and_load(module, _private.DeviceList(tuple(client.devices())), _options(task, folder))
        except jax.errors.JaxRuntimeError as error:
            # With its traceback it would be in a cycle that keeps the script's frames, and so their buffers in HBM.
            failure = error.with_traceback(None)
        finally:
            _private.clear_xla_transform(_OUR_MODULE, _BEFORE_SCHEDULING)
        dump = min(Path(folder).glob("*after_pipeline-start*.pb"), default=None)
        if dump is None:
            lack = f"jaxlib {jaxlib.__version__} has no pipeline `{_FIRST_PIPELINE_AFTER}`; install JAX 0.10 or 0.12"
            raise failure or RuntimeError(lack)
        return dump.read_bytes()


@functools.cache
def _client() -> Any:
    # Each device would start threads, and one can stand for all.
    return _private.make_cpu_client(num_devices=1)


def _stop_ours(proto: bytes) -> None:
    """It sees every thread's compilations. A module's name is its first field."""
    if _OUR_MODULE.encode() in proto[: 2 * len(_OUR_MODULE)]:
        raise InterruptedError


def _options(task: Task, folder: str) -> Any:
    options = _private.CompileOptions()
    options.num_replicas, options.num_partitions = task.replicas, task.partitions
    options.device_assignment = _private.DeviceAssignment.create(np.zeros((task.replicas, task.partitions), int))
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = task.partitions > 1, task.uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = task.open_arguments or [False]
    build.allow_spmd_sharding_propagation_to_output = task.open_results or [False]
    debug = build.debug_options
    # The first two would undo the program's own asynchronous collectives and its offloading. The third comes after the
    # dump, and prints a failed check for some programs with callbacks.
    debug.xla_disable_hlo_passes = "async-collective,strip-memory-placement-annotations,dot-library-rewriter"
    debug.xla_dump_to, debug.xla_dump_hlo_as_proto = folder, True
    debug.xla_dump_hlo_pipeline_re, debug.xla_dump_hlo_pass_re = _FIRST_PIPELINE_AFTER, ".*"
    return options
