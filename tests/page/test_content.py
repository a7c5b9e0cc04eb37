"""What the page of each command says, against that command's JSON."""

import pytest
from reader import INPUTS, times


def shown(*nanoseconds):
    """As the page's three digits have them."""
    return pytest.approx(list(nanoseconds), rel=0.005)


def test_a_benchmark_says_what_was_run(read, bench):
    reader = read(bench)
    assert "--host-latency 50us" in reader.text(".settings") and "The mean of 20 steps" in reader.text(".lead")
    assert reader.text(".advice code") == "choose_scale" and "`" not in reader.text()
    assert {"hidden", "step if free", "overhead"} <= set(reader.page.locator(".glossary b").all_inner_texts())


def test_a_numbered_channel_has_its_callbacks_name(read, long_loop):
    assert read(long_loop).text(".channel.to_device") == "ask_host, channel 3"


def test_a_long_table_says_that_it_is_cut(read, script):
    reader = read(script)
    count = sum(op["time_ns"] > 0 for op in reader.report["ops"])
    assert len(reader.rows("slowest-ops")) == 20 and f"20 of {count}" in reader.text("#slowest-ops")
    reader.page.locator("#slowest-ops").get_by_role("button", name="Show all").click()
    assert len(reader.rows("slowest-ops")) == count


def test_a_scripts_gaps_name_their_line(read, script):
    reader = read(script)
    lines = (INPUTS / "train.py").read_text().splitlines()
    line = f"train.py:{1 + next(number for number, text in enumerate(lines) if text.endswith('# the wait'))}"
    (wait,) = reader.report["waits"]
    assert {"train_step", line} <= set(reader.captions()) and reader.rows("idle-device")[0].startswith(line)

    reader.press("ArrowRight", "ArrowUp", "ArrowUp")
    gaps = {}
    for _ in range(2 * wait["count"]):
        readout = reader.tooltip.inner_text()
        assert readout.startswith(line)
        gaps[readout] = times(readout)[0]
        reader.press("ArrowRight")
    assert [sum(gaps.values())] == shown(wait["idle_ns"])


def test_hbm_has_the_scripts_names(read, script):
    reader = read(script)
    readout = reader.point("HBM, core 0", 0.5)
    assert readout.startswith(f"{reader.report['peak_hbm_bytes'] / 2**20:.0f} MiB while train_step")
    assert "params: 64 MiB in 2 buffers" in readout and "momentum: 64 MiB in 2 buffers" in readout


def test_the_course_of_hbm_reaches_the_peak(read, script):
    reader = read(script)
    reader.page.locator("#memory .dot[tabindex]").focus()
    readout = reader.page.locator(".tooltip").inner_text()
    assert readout.startswith(f"{reader.report['peak_hbm_bytes'] / 2**20:.0f} MiB at jit(train_step)")


def test_overlap_adds_up_to_the_report(read, script):
    reader = read(script)
    exposed = sum(times(row)[0] for row in reader.rows("collectives"))
    assert [exposed] == shown(reader.report["collective_exposed_ns"])
    ((row,), (copy,)) = reader.rows("offloads"), reader.report["host_copies"]
    assert times(row) == shown(copy["stall_ns"], copy["time_ns"] - copy["stall_ns"])


def test_the_roofline_places_a_product(read, script):
    reader = read(script)
    reader.page.locator("#roofline .dot").first.focus()
    # A core multiplies its 2048 rows by a matrix of 2048 by 8192, all in bfloat16.
    flops, size = 2 * 2048 * 2048 * 8192, 2 * (2048 * 2048 + 2 * 2048 * 8192)
    assert f"{flops / size:.0f} FLOPs a byte" in reader.tooltip.inner_text()
    assert "bound by matrix" in reader.tooltip.inner_text()


def test_optimize_shows_before_and_after_on_one_scale(read, write_page, tmp_path):
    quick = ["--trials=1", "--schedules=1"]
    reader = read(write_page("optimize", "models/layer-statistics/separate", "-o", tmp_path / "fast", *quick))
    before, after = (reader.report[when]["step_ns"] for when in ["before", "after"])
    assert times(reader.text("h1")) == shown(after, before)
    assert len(reader.rows("changes")) == len(reader.report["changes"]) > 0
    first, second = reader.page.locator("canvas").evaluate_all("(all) => all.map((canvas) => canvas.painted)")
    assert [it for it in first if it["y"] < 20] == [it for it in second if it["y"] < 20]
    assert [any(it["text"] == "to host" for it in painted) for painted in [first, second]] == [True, False]


def test_a_sweep_is_a_plot_along_any_axis(read, sweep):
    reader = read(sweep)
    assert "--steps 5" in reader.text(".settings") and "--chip" not in reader.text(".settings")
    dots = reader.page.locator("#the-step circle")
    first, second, third = (float(dots.nth(number).get_attribute("cx")) for number in range(3))
    assert dots.count() == 6 and (third - second) / (second - first) == pytest.approx(9)
    dots.nth(2).hover()
    assert reader.tooltip.inner_text().startswith("chip v4, host-latency 110us")
    assert times(reader.tooltip.inner_text())[:1] == shown(reader.report["sweep"][2]["step_ns"])

    reader.page.get_by_role("button", name="chip").click()
    assert reader.text("#the-step .legend").count("host-latency") == 3
