"""Whole scripts on the plug-in. Each runs in a process of its own, as a user's would."""

import pytest

PREAMBLE = """import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
def mesh_of(*shape): return jax.make_mesh(shape, tuple("abc"[:len(shape)]), axis_types=(AxisType.Auto,) * len(shape))
"""
FIRST_LINE = PREAMBLE.count("\n") + 1


def test_the_script_keeps_its_arguments_output_and_status(run):
    done = run(
        """
        import sys
        device = jax.devices()[-1]
        total = int(jnp.arange(4).sum())
        print(sys.argv[1:], __name__, jax.default_backend(), device.device_kind, device.coords, total)
        sys.exit(7)
        """,
        "--chip=v5p",
        "--topology=2x2x4",
        arguments=["--chip", "mine"],
        status=7,
    )
    assert done.out == "['--chip', 'mine'] __main__ tpu TPU v5 [1, 1, 3] 6\n"
    assert "script.py:" in done.err and done.report.chip == "v5p"


def test_plain_python_gets_tpus_only_when_it_asks(run):
    script = "import sys; print(jax.default_backend(), jax.device_count(), 'tpusim' in sys.modules)"
    assert run(script, launcher=()).out == "cpu 1 False\n"
    assert run(script, launcher=(), JAX_PLATFORMS="tpusim", TPUSIM_FLAGS="--cores 4").out == "tpu 4 True\n"
    assert "--cors" in run(script, launcher=(), status=1, JAX_PLATFORMS="tpusim", TPUSIM_FLAGS="--cors 4").err


def test_an_exception_shows_the_scripts_frames_and_then_the_report(run):
    done = run("jnp.ones(3) + 1\nraise KeyError('mine')", status=1)
    assert "KeyError: 'mine'" in done.err and "runpy" not in done.err
    assert done.report.launches > 0


def test_no_file_of_the_report_is_the_script(run, tmp_path):
    assert "script.py" in run("print('ran')", "--html=script.py", status=2).err
    assert "print('ran')" in (tmp_path / "script.py").read_text()


def test_a_sharded_product_is_divided_and_partitioned_once(run, tmp_path):
    script = """
        x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
        @jax.jit
        def square(x): return x @ x.T
        found = square(jax.device_put(x, NamedSharding(mesh_of(8), P(None, "a"))))
        np.testing.assert_allclose(found, x @ x.T, atol=1e-3)
        """
    cache = tmp_path / "cache"
    first = run(script, TPUSIM_CACHE_DIR=str(cache)).report
    [row] = [row for row in first.programs if row.name == "square"]
    assert (row.cores, row.launches) == (8, 1) and row.collective_ns > 0
    assert row.flops == pytest.approx(2 * 256**3 / 8, rel=0.05)
    entries = {entry: entry.stat().st_ino for entry in cache.iterdir()}
    assert entries and run(script, TPUSIM_CACHE_DIR=str(cache)).report == first
    assert entries == {entry: entry.stat().st_ino for entry in cache.iterdir()}
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert run(script, TPUSIM_CACHE_DIR=str(cache)).report == first


def test_reading_each_loss_costs_what_removing_it_gains(run):
    script = """
        step = jax.jit(lambda w: (jnp.tanh(w @ w), w.sum()))
        w = np.eye(256, dtype=np.float32)
        for _ in range(50):
            w, loss = step(w)
            {}
        w.block_until_ready()
        """
    reading, not_reading = run(script.format("float(loss)")).report, run(script.format("pass")).report
    wait = reading.waits[0]
    assert (wait.source, wait.count) == (f"script.py:{FIRST_LINE + 4}", 50)
    assert wait.gain_ns == pytest.approx(reading.step_ns - not_reading.step_ns, rel=0.05)


def test_callbacks_run_on_the_right_cores_under_their_names(run):
    done = run("""
        def each_shard(block): print("shard", int(block[0]))
        def once(total): print("total", int(total))
        @jax.jit
        def step(x):
            show = lambda v: jax.debug.callback(each_shard, v)
            jax.shard_map(show, mesh=mesh_of(8), in_specs=P("a"), out_specs=None)(x)
            jax.debug.callback(once, x.sum())
        step(jnp.arange(8))
        """)
    assert sorted(done.out.splitlines()) == [f"shard {core}" for core in range(8)] + ["total 28"]
    assert {trip.name.split("/")[-1]: trip.cores for trip in done.report.trips} == {"each_shard": 8, "once": 1}


def test_running_out_of_hbm_raises_and_names_the_buffers(run):
    done = run(
        """
        make = jax.jit(lambda: jnp.zeros((3, 1 << 15, 1 << 15)))
        kept = make()
        jax.jit(lambda params: params["layers"]["q"].sum())({"layers": {"q": kept}})
        assert jax.devices()[0].memory_stats()["bytes_in_use"] == 12 << 30
        try: make()
        except (jax.errors.JaxRuntimeError, ValueError) as error: print(error)
        del kept
        make()
        """,
        "--chip=v5e",
        "--timing-only",
    )
    assert done.out.startswith("RESOURCE_EXHAUSTED") and "12.0 GiB  params['layers']['q']" in done.out


def test_a_program_too_large_for_the_chip_fails_to_compile(run):
    done = run("jax.jit(lambda x: jnp.broadcast_to(x, (1024,) * 4)).lower(1.0).compile()", status=1)
    assert "RESOURCE_EXHAUSTED" in done.err and "by itself needs" in done.err


def test_timing_only_runs_a_model_larger_than_this_computer(run):
    done = run(
        """
        rows = NamedSharding(mesh_of(64), P("a"))
        w = jax.jit(lambda: jnp.ones((1 << 18, 1 << 18), jnp.bfloat16), out_shardings=rows)()
        step = jax.jit(lambda w, count: ((w * w).sum(), count + 1))
        count = 0
        while count < 3:
            loss, count = step(w, count)
            print(float(loss))
        """,
        "--cores=64",
        "--timing-only",
    )
    assert done.out.split() == ["nan"] * 3 and done.err.count("NaN or zero") == 1
    assert done.report.peak_hbm_bytes == pytest.approx(2 * 2**36 / 64, rel=0.01)


def test_a_hang_raises_with_its_explanation(run):
    done = run(
        """
        def unbalanced(x):
            return jax.lax.cond(jax.lax.axis_index("a") == 0, lambda: jax.lax.psum(x, "a"), lambda: x)
        mapped = jax.shard_map(unbalanced, mesh=mesh_of(8), in_specs=P("a"), out_specs=P("a"), check_vma=False)
        jax.jit(mapped)(jnp.ones(8))
        """,
        "--html=page.html",
        status=1,
    )
    assert "JaxRuntimeError" in done.err and "all-reduce" in done.err


def test_a_pallas_kernel_takes_its_time_from_its_estimate(run):
    done = run("""
        from jax.experimental import pallas as pl
        def double(x_ref, out_ref): out_ref[...] = x_ref[...] * 2
        x = np.arange(8 * 128, dtype=np.float32).reshape(8, 128)
        estimate = pl.CostEstimate(flops=1, transcendentals=0, bytes_accessed=10**10)
        kernel = pl.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype), cost_estimate=estimate)
        np.testing.assert_array_equal(kernel(x), x * 2)
        """)
    # HBM moves at most 1,640 GB/s.
    assert done.report.device_busy_ns > 10**10 / 1640
    assert any("cost_estimate" in note for note in done.report.notes)


def test_the_analyses_agree_with_the_cpus(run):
    run("""
        x = jax.ShapeDtypeStruct((256, 512), np.float32)
        def compiled(platform):
            with jax.default_device(jax.devices(platform)[0]):
                return jax.jit(lambda a, b: a @ b.T).lower(x, x).compile()
        ours, theirs = compiled("tpu"), compiled("cpu")
        assert ours.cost_analysis()["flops"] == theirs.cost_analysis()["flops"]
        for field in ("argument_size_in_bytes", "output_size_in_bytes"):
            assert getattr(ours.memory_analysis(), field) == getattr(theirs.memory_analysis(), field)
        """)


def test_ctrl_c_stops_a_launch_that_never_ends(run):
    done = run("""
        import signal, threading
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x == x, lambda x: x + 1, x))
        endless.lower(0).compile()
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try: endless(0)
        except KeyboardInterrupt: print("stopped", int(jnp.add(1, 2)))
        """)
    assert done.out == "stopped 3\n"


def test_keras_fits_with_data_parallel_as_on_the_cpu(run):
    script = """
        import keras
        keras.utils.set_random_seed(0)
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        x = np.random.default_rng(0).standard_normal((64, 8), np.float32)
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        print(*model.fit(x, x.sum(1), batch_size=32, epochs=3, shuffle=False, verbose=0).history["loss"])
        """
    ours, theirs = run(script, KERAS_BACKEND="jax"), run(script, launcher=(), KERAS_BACKEND="jax")
    assert list(map(float, ours.out.split())) == pytest.approx(list(map(float, theirs.out.split())), rel=1e-4)
    assert max(row.cores for row in ours.report.programs) == 8


def test_equinox_trains_with_optax_as_on_the_cpu(run):
    script = """
        import equinox as eqx, optax
        model, optimizer, x = eqx.nn.MLP(4, 1, 16, 2, key=jax.random.key(0)), optax.adam(0.01), jnp.eye(4)
        state = optimizer.init(eqx.filter(model, eqx.is_array))
        @eqx.filter_jit(donate="all")
        def step(model, state):
            loss, gradients = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(x) - 1) ** 2))(model)
            updates, state = optimizer.update(gradients, state)
            return eqx.apply_updates(model, updates), state, eqx.error_if(loss, loss < 0, "negative")
        for _ in range(3):
            model, state, loss = step(model, state)
            print(float(loss))
        """
    ours, theirs = run(script), run(script, launcher=())
    assert list(map(float, ours.out.split())) == pytest.approx(list(map(float, theirs.out.split())), rel=1e-4)


@pytest.mark.parametrize("cores", [1, 8])
def test_offloaded_state_crosses_the_link_and_takes_no_hbm(run, cores):
    done = run(f"""
        device = NamedSharding(mesh_of({cores}), P("a"))
        host = device.with_memory_kind("pinned_host")
        def update(state): return jax.device_put(jax.device_put(state, device) + 1, host)
        state = jax.jit(update, out_shardings=host)(jax.device_put(np.ones((1024, 1024), np.float32), host))
        assert state.sharding.memory_kind == "pinned_host" and np.all(np.asarray(state) == 2)
        assert jax.devices()[0].memory_stats()["bytes_in_use"] == 0
        """)
    assert sorted((copy.direction, copy.bytes) for copy in done.report.host_copies) == [
        ("to_device", (4 << 20) // cores),
        ("to_host", (4 << 20) // cores),
    ]


def test_work_on_the_host_outlives_partitioning(run):
    done = run("""
        from jax.experimental.compute_on import compute_on
        is_old = jax.__version__.startswith("0.10.")
        keywords = {} if is_old else {"out_memory_spaces": jax.memory.Space.Device}
        @compute_on(compute_type="device_host", **keywords)
        @jax.jit
        def on_host(x): return jnp.sin(x)
        x = jax.device_put(np.ones((1024, 1024), np.float32), NamedSharding(mesh_of(8), P("a")))
        np.testing.assert_allclose(jax.jit(lambda x: on_host(x * 2) + 1)(x), np.sin(2) + 1, rtol=1e-6)
        """)
    assert {copy.direction for copy in done.report.host_copies} == {"to_host", "to_device"}


def test_collectives_follow_the_mesh_across_slices(run):
    done = run(
        """
        from jax.experimental import mesh_utils
        mesh = jax.sharding.Mesh(mesh_utils.create_hybrid_device_mesh((1, 4), (2, 1)), ("far", "near"))
        x = jax.device_put(np.ones((2, 4, 1 << 18), np.float32), NamedSharding(mesh, P("far", "near")))
        def far(x): return x.sum(0)
        def near(x): return x.sum(1)
        assert (jax.jit(far)(x)[0, 0], jax.jit(near)(x)[0, 0]) == (2, 4)
        """,
        "--topology=2x2",
        "--slices=2",
    )
    times = {program.name: program.collective_ns for program in done.report.programs}
    # A MiB crosses at 12.5 GB/s, after 100 µs and the collective's own 2.8.
    assert times["far"] == pytest.approx(2**20 / 12.5 + 102_800, rel=0.01)
    assert times["near"] < times["far"] / 5
    assert "data-centre network" in done.err


def test_the_readme_shows_what_its_script_prints(run, project):
    readme, script = (project / "README.md").read_text(), project / "examples/train.py"
    done = run("", script, launcher=("-m", "tpusim", "exec"))
    shown = readme.partition("$ tpusim exec examples/train.py\n")[2].partition("...\n```")[0]
    assert shown and shown in (done.out + done.err).replace(f"{project}/", "")
    excerpt = readme.partition("```python\n")[2].partition("```")[0]
    assert set(excerpt.splitlines()) <= set(script.read_text().splitlines())
