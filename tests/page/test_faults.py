"""A fault shows in the pictures, under the names that its explanation uses."""

import pytest
from reader import INPUTS, times

KEY = "host_compute_channel_cluster_branch_true_810_oc_0"


def test_the_timeline_draws_a_hang_to_its_end(read, deadlock):
    reader = read(deadlock)
    assert reader.text("h1").startswith("Deadlock") and KEY in reader.text(".explanation")
    assert {f"never answered: {KEY}", f"never received: {KEY}"} <= set(reader.captions())
    (mark,) = [caption for caption in reader.captions() if caption.startswith("✕")]
    assert times(mark) == times(reader.text("h1"))
    for share in [0.5, 0.97]:
        readout = reader.point("core 0", share)
        assert "Never answered" in readout and KEY in readout and "recv-done.0.9" in readout


def test_the_partition_has_the_missing_reply(read, deadlock):
    reader = read(deadlock)
    assert reader.text(".channel.to_device.broken").split("\n") == [KEY, "✕ never answered"]
    assert reader.text(".channel.to_host.broken").split("\n") == [KEY, "✕ never received"]
    assert "oc_if_pred_branch" in reader.text(".channel.blamed")
    assert "core 0 stops here" in reader.text("#partition")


def test_the_trip_that_hangs_has_no_figures(read, deadlock):
    hanging, sound = read(deadlock).rows("trips-to-the-host")
    assert "never answered" in hanging and not times(hanging)
    assert "never" not in sound and times(sound)


@pytest.mark.parametrize(
    ("case", "fates"),
    [
        ("cyclic-wait", ["never answered", "never sent"]),
        ("host-loop-shorter", ["never received, after 2 that arrived", "never answered, after 2 that arrived"]),
        ("reply-shape", ["wrong type or shape"]),
        ("never-received", ["never received"]),
    ],
)
def test_each_broken_transfer_is_in_both_pictures(read, broken, case, fates):
    reader = read(broken(case))
    assert reader.page.locator(".channel.broken b").all_inner_texts() == [f"✕ {fate}" for fate in fates]
    for fate in fates:
        assert any(caption.startswith(fate.split(",")[0]) for caption in reader.captions())


def test_a_collective_names_who_never_joins(read, write_page):
    reader = read(write_page("run", INPUTS / "lone_collective.hlo", status=3))
    assert "never joined by core 1: everyone" in reader.captions()


def test_a_failed_callback_breaks_only_its_own_program(read, write_page):
    reader = read(write_page("exec", "--cores=1", INPUTS / "failing_callback.py", status=1))
    assert "ValueError: no reply" in reader.text(".explanation")
    hanging, sound = reader.rows("trips-to-the-host")
    assert hanging.startswith("failing") and "never answered" in hanging and "never" not in sound
    assert reader.text(".channel.broken").startswith("failing, channel")


def test_a_stopped_benchmark_has_its_report_so_far(read, write_page):
    reader = read(write_page("bench", "models/hand-wired/model.pbtxt", "--steps=100000000", "--max-time=1s", status=1))
    assert times(reader.text("h1")) == [pytest.approx(reader.report["step_ns"], rel=0.005)]
    assert "--max-time" in reader.text(".warning") and reader.rows("latencies")[0].startswith("step")
    assert "The last whole step" in reader.text("#timeline")
    assert not any("never" in caption for caption in reader.captions())
