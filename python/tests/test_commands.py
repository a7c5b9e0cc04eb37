import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tpusim

ENDLESS = """HloModule endless
always {
  state = s32[] parameter(0)
  ROOT yes = pred[] compare(state, state), direction=EQ
}
count {
  state = s32[] parameter(0)
  one = s32[] constant(1)
  ROOT next = s32[] add(state, one)
}
ENTRY main {
  zero = s32[] constant(0)
  ROOT loop = s32[] while(zero), condition=always, body=count
}
"""

RECEIVER = """HloModule receiver
ENTRY main {
  token = token[] after-all()
  recv = (f32[], u32[], token[]) recv(token), channel_id=1, is_host_transfer=true, metadata={op_name="<b>bold"}
  done = (f32[], token[]) recv-done(recv), channel_id=1, is_host_transfer=true
  ROOT value = f32[] get-tuple-element(done), index=0
}
"""


def unary(opcode, dtype="f32"):
    return f"""HloModule unary
ENTRY main {{
  x = {dtype}[2,2] parameter(0)
  ROOT y = {dtype}[2,2] {opcode}(x)
}}
"""


def test_run_gives_tensorflows_outputs(mlp):
    result = tpusim.run(mlp, feeds=np.load(mlp / "feeds.npz"), chip="v5e")
    expected = np.load(mlp / "expected.npz")
    assert result.outputs.keys() == set(expected)
    for name in expected:
        np.testing.assert_allclose(result.outputs[name], expected[name], rtol=1e-4, atol=1e-5)
    assert result.report.chip == "v5e"
    assert {channel.direction for channel in result.report.channels} == {"to_host", "to_device"}


def test_keywords_mean_what_the_flags_do(mlp, tmp_path):
    flags = ["--chip=v4", "--host-latency=40us", "--host-bandwidth=2GB/s", "--steps=3", "--jitter", "--seed=5"]
    subprocess.run([sys.executable, "-m", "tpusim", "run", mlp, *flags, "--json", tmp_path / "r.json"], check=True)
    result = tpusim.run(mlp, chip="v4", host_latency=40e-6, host_bandwidth=2e9, steps=3, jitter=True, seed=5)
    written = (tmp_path / "r.json").read_text()
    assert result.report.to_dict() == json.loads(written.replace("--seed 5", "seed=5"))


def test_files_are_written(mlp, tmp_path):
    result = tpusim.run(mlp, out=tmp_path / "out.npz", trace=tmp_path / "trace", html=tmp_path / "page.html")
    assert set(np.load(tmp_path / "out.npz")) == result.outputs.keys()
    assert (tmp_path / "trace").stat().st_size > 0
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", ">f4"), ("s64", np.int64), ("bf16", ml_dtypes.bfloat16), ("s4", ml_dtypes.int4)]
)
def test_arrays_of_any_type_and_order_cross(name, dtype):
    x = np.array([[1, -2], [3, -4]]).astype(dtype).T
    y = tpusim.run(unary("negate", name), feeds={"arg0": x}).outputs["out0"]
    assert y.dtype.name == x.dtype.name
    assert y.tolist() == [[-1, -3], [2, 4]]


def test_faults_have_their_classes(mlp):
    with pytest.raises(tpusim.ModelError, match="absent.pb"):
        tpusim.run("absent.pb")
    with pytest.raises(tpusim.ModelError, match="with its unit"):
        tpusim.run(mlp, host_latency="40")
    with pytest.raises(tpusim.ModelError, match="the feed `x`"):
        tpusim.run(mlp, feeds={"x": [None]})
    with pytest.raises(TypeError, match="did you mean 'fetches'"):
        tpusim.run(mlp, fetch=["y"])
    with pytest.raises(tpusim.TransferError, match="too few replies"):
        tpusim.run(RECEIVER, feeds={})
    with pytest.raises(tpusim.TimeLimitError):
        tpusim.run(ENDLESS, max_time=0.05)


def test_other_threads_run_and_ctrl_c_stops():
    # The timer can only fire if the run has let go of the GIL.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        tpusim.run(ENDLESS, max_time=60)


def test_a_notebook_shows_names_as_text():
    page = tpusim.run(RECEIVER)._repr_html_()
    assert "&lt;b&gt;bold" in page and "<b>" not in page


def test_bench_finds_the_critical_path(mlp):
    report = tpusim.bench(mlp, steps=20)
    assert report.steps == 20
    assert sum(part.time_ns for part in report.critical_path) == pytest.approx(report.step_ns)


def test_inspect_lists_the_cluster(mlp):
    inspection = tpusim.inspect(mlp)
    assert [cluster.replicas for cluster in inspection.clusters] == [1]
    assert inspection.findings == []


def test_verify_gives_the_inputs_that_show_a_difference(mlp):
    assert tpusim.verify(mlp, trials=1).agrees
    verification = tpusim.verify(unary("negate"), unary("abs"))
    assert not verification
    assert (verification.difference.inputs["arg0"] > 0).any()


def test_limits_are_keywords():
    module = "HloModule m, replica_count=4\nENTRY e { x = f32[1000] parameter(0) }"
    for limit, value in [("max_cores", 2), ("max_tensor_size", 1000), ("max_tensor_size", "1KiB")]:
        with pytest.raises(tpusim.ModelError, match=f"{limit}= raises it"):
            tpusim.run(module, **{limit: value})
    assert tpusim.run(module, max_cores=4).outputs["out0"].shape == (4, 1000)


def test_messages_name_keywords(mlp, tmp_path):
    cases = [
        ({"feeds": {}}, 'add `feeds={"x": ...}`'),
        ({"steps": 0}, "steps= must be at least 1"),
        ({"trips": {"loop": 1}}, "trips= needs timing_only=True"),
        ({"host_latency": "40"}, "for 'host_latency'"),
        ({"jitter": True, "schedule": 1}, "jitter=True can't be used with schedule="),
        ({"out": tmp_path / "same", "trace": tmp_path / "same"}, "two outputs, trace= and out="),
    ]
    for options, words in cases:
        with pytest.raises(tpusim.ModelError) as raised:
            tpusim.run(mlp, **options)
        assert words in str(raised.value) and "--" not in str(raised.value)
    assert "filled from seed=7." in repr(tpusim.run(mlp, seed=7))
    assert "the trial had seed=" in repr(tpusim.verify(unary("negate"), unary("abs")))


def test_given_trips_end_a_loop():
    report = tpusim.run(ENDLESS, timing_only=True, trips={"loop": 5}).report
    assert "`loop` were given" in report.notes[0]


def test_optimize_writes_a_faster_model(tmp_path):
    slow = Path(__file__).parents[2] / "models/layer-statistics/separate"
    found = tpusim.optimize(slow, tmp_path / "fast", chip="v5e")
    assert found.changes[0].nodes[0].startswith("choose_scale/") and "times as fast" in repr(found)
    assert tpusim.run(tmp_path / "fast", chip="v5e").report.step_ns == found.after.step_ns < found.before.step_ns / 2
    with pytest.raises(tpusim.ModelError, match="can't write over an input"):
        tpusim.optimize(slow, slow)
