"""Profiles, as XProf's own converters show them."""

import json
from collections import defaultdict

import pytest
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

import tpusim

NAMING = ("process_name", "thread_name")
PREAMBLE = """import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
@jax.jit
def step(x):
    with jax.named_scope("layer"):
        y = jnp.tanh(x @ np.ones((256, 256), np.float32))
    jax.debug.callback(lambda total: None, y.sum())
    return y
double = jax.jit(lambda x: 2 * x)
mesh = jax.make_mesh((2,), ("a",), axis_types=(AxisType.Auto,))
x = step(jax.device_put(np.ones((256, 256), np.float32), NamedSharding(mesh, P("a"))))
"""


def tool(folder, name):
    [path] = folder.glob("plugins/profile/*/*.xplane.pb")
    return json.loads(xspace_to_tool_data([str(path)], name, {})[0])


def rows(folder):
    """The trace viewer's events, by their plane and their row."""
    events, found = tool(folder, "trace_viewer@")["traceEvents"], defaultdict(list)
    names = {(it["pid"], it.get("tid")): it["args"]["name"] for it in events if it.get("name") in NAMING}
    for event in (it for it in events if it.get("ph") == "X"):
        found[names[event["pid"], None].rpartition(":")[2], names[event["pid"], event["tid"]]].append(event)
    return found


def ops(node):
    """The leaves of the op profile."""
    return [op for child in node["children"] for op in ops(child)] if node["children"] else [node]


def total(field, ops):
    return sum(op["metrics"][field] for op in ops)


def test_a_models_steps_ops_and_transfers_are_the_reports(mlp, tmp_path):
    report = tpusim.run(mlp, steps=3, xprof=tmp_path).report
    shown = rows(tmp_path)
    assert [step["dur"] * 1e3 for step in shown["0", "Steps"]] == pytest.approx([report.step_ns] * 3)
    assert len(shown["0", "XLA Modules"]) == len(shown["0", "link to host"]) == len(shown["0", "link to device"]) == 3
    assert "keep_largest/TopKV2" in {event["name"] for event in shown["simulated host 0", "thread 0"]}
    ends = shown["0", "sends and receives"] + shown["simulated host 0", "sends and receives"]
    sent, received = ({it["bind_id"]: it for it in ends if way in it} for way in ("flow_out", "flow_in"))
    assert len(sent) == len(received) == 6
    assert all(send["ts"] < received[arrow]["ts"] for arrow, send in sent.items())
    # The streaming viewer sends an event's details only once it is chosen.
    details = [event.get("args", {}) for event in tool(tmp_path, "trace_viewer")["traceEvents"]]
    assert sum(int(it.get("bytes", 0)) for it in details) == sum(channel.bytes for channel in report.channels)

    profiled = [op for op in ops(tool(tmp_path, "op_profile")["byProgram"]) if op["name"] != "IDLE"]
    waits = [op for op in profiled if op["xla"]["category"] == "host recv-done"]
    assert total("rawTime", waits) / 3e3 == pytest.approx(report.host_stall_ns)
    assert total("rawTime", profiled) / 3e3 == pytest.approx(report.host_stall_ns + report.device_busy_ns)
    assert total("rawFlops", profiled) == 3 * report.programs[0].flops
    assert any(op["metrics"]["bandwidthUtils"][0] > 0 for op in profiled)


def test_jaxs_profiler_gets_the_cores_under_its_own_steps(run, tmp_path):
    script = """
        with jax.profiler.trace("part"):
            for number in (7, 8):
                with jax.profiler.StepTraceAnnotation("train", step_num=number):
                    x = double(step(x))
        with jax.profiler.trace("later"):
            double(x)
        """
    done = run(script, "--cores=2", "--xprof=whole")
    assert done.err.startswith("script.py: ")
    part, later, whole = (rows(tmp_path / name) for name in ("part", "later", "whole"))
    for core in "01":
        assert [step["name"] for step in part[core, "Steps"]] == ["train 7", "train 8"]
        assert [run["name"].partition("(")[0] for run in part[core, "XLA Modules"]] == ["step", "_lambda"] * 2
        assert "layer" in {scope["name"] for scope in part[core, "Framework Name Scope"]}
        assert len(part[core, "links to other chips"]) == 2
        assert len(later[core, "XLA Modules"]) == 1
        assert len(whole[core, "XLA Modules"]) == done.report.launches == 6
    assert len(part["0", "link to host"]) == 2
    assert [step["dur"] * 1e3 for step in whole["0", "Steps"]] == pytest.approx([done.report.step_ns])
    [product] = (op for op in ops(tool(tmp_path / "part", "op_profile")["byProgram"]) if op["name"].startswith("dot"))
    assert product["metrics"]["occurrences"] == 4 and product["xla"]["sourceInfo"]["fileName"].endswith("script.py")


def test_a_pod_shows_its_first_cores_and_says_so(tmp_path):
    module = b"HloModule m, replica_count=70 ENTRY e { x = f32[8] parameter(0) ROOT y = f32[8] add(x, x) }"
    tpusim.run(module, xprof=tmp_path)
    shown = rows(tmp_path)
    assert {plane for plane, row in shown if row == "XLA Ops"} == set(map(str, range(64)))
    assert "first 64 cores" in shown["simulated runtime", "warnings"][0]["name"]
