"""The Python half of the PJRT plug-in, whose functions the native half calls."""

import functools
import hashlib
import os
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import jax

from .. import _exec, _native
from .._frames import OURS, line_of
from . import _private
from ._convert import Entry, to_one_core
from ._partition import Task
from ._rules import rules

_JAX = (*(os.path.dirname(module.__file__ or "") + os.sep for module in (jax, sys.modules["jaxlib"])), OURS)


def register(process: _exec.Process | None, platforms: list[str]) -> None:
    """The backend calls itself `tpu`, which is what JAX's rules and users' scripts ask for."""
    process = process or _exec.from_environment()
    vars(process.hooks).update(convert=functools.partial(convert, process), site=site)
    table = process.plugin.capsule()
    _private.register_plugin("tpu", c_api=table)
    _private.register_plugin_profiler(table)
    _private.backend_factories["tpu"].experimental = False
    for primitive, rule in rules():
        _private.register_lowering(primitive, rule, platform="tpu", cacheable=False)
    # Callbacks run on the CPU backend.
    names = ["tpu" if name == "tpusim" else name for name in platforms or ["tpu"]] + ["cpu"]
    jax.config.update("jax_platforms", ",".join(dict.fromkeys(names)))


@dataclass(frozen=True)
class Converted:
    model: _native.Model
    name: str
    fingerprint: str
    proto: bytes
    assignment: bytes
    replicas: int
    partitions: int
    tokens: list[bool]
    results: list[tuple[bool, str, str | None]]


def convert(process: _exec.Process, code: bytes, serialized_options: bytes) -> Converted:
    options = _private.CompileOptions.ParseFromString(serialized_options)
    build = options.executable_build_options
    for name, value in options.env_option_overrides:
        _check_option(name, value, build)
        process.notes[f"The compiler option `{name}` has no effect on tpusim's times."] = None
    task = Task(
        options.num_replicas,
        options.num_partitions,
        build.use_shardy_partitioner,
        tuple(build.allow_spmd_sharding_propagation_to_parameters),
        tuple(build.allow_spmd_sharding_propagation_to_output),
    )
    with _private.make_ir_context() as context:
        module = _private.deserialize_portable_artifact(context, code)
        entry = Entry(module)
        results = [
            (shape is None, _text(attributes, "mhlo.memory_kind") or "device", _layout(attributes))
            for shape, attributes in zip(entry.results, entry.result_attributes, strict=True)
        ]
        core = to_one_core(module, task)
    return Converted(
        model=_native.Model.parse(core.text().encode(), process.settings),
        name=core.name,
        fingerprint=hashlib.sha256(code + serialized_options).hexdigest(),
        proto=core.proto,
        assignment=options.device_assignment.serialize() if options.device_assignment else b"",
        replicas=task.replicas,
        partitions=task.partitions,
        tokens=[shape is None for shape in entry.arguments],
        results=results,
    )


def _check_option(name: str, value: object, build: Any) -> None:
    """The names of the TPU compiler's own options are not public."""
    if not name.startswith(("xla_", "megascale_")) and not hasattr(build, name):
        raise ValueError(f"No such compile option: '{name}'")
    if isinstance(getattr(build.debug_options, name, None), bool) and str(value).lower() not in ("true", "false"):
        raise ValueError(f"the compile option '{name}' is given '{value}', which is not a valid bool value.")


def _text(attributes: dict[str, Any], name: str) -> str | None:
    return str(attributes[name].value) if name in attributes else None


def _layout(attributes: dict[str, Any]) -> str | None:
    mode = _text(attributes, "mhlo.layout_mode")
    return None if mode in ("default", "auto") else mode


def site() -> str | None:
    """The line that is reading a buffer: the script's if there is one, else a library's. None if it doesn't wait."""
    frame: FrameType | None = sys._getframe().f_back
    within_jax = set()
    while frame is not None and frame.f_code.co_filename.startswith(_JAX):
        within_jax.add(frame.f_code.co_name)
        frame = frame.f_back
    if "copy_to_host_async" in within_jax and within_jax.isdisjoint(("device_get", "_value")):
        return None
    return line_of(frame)
