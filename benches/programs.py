"""Kinds of JAX program: `python programs.py DIR NAME` writes one to DIR and times it on XLA's CPU backend.

Without arguments it lists their names.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from stopwatch import report, timed

Program = tuple[Callable[..., Any], list[Any]]
rng = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return (rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[-1]))).astype(dtype)


def norm(x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def descend(loss: Callable[..., Array]) -> Callable[..., Any]:
    return lambda weights, *batch: jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, *batch))


def transformer(dtype: Any) -> Program:
    def layer(x: Array, w: dict[str, Array]) -> tuple[Array, None]:
        q, k, v = jnp.split((norm(x) @ w["qkv"]).reshape(*x.shape[:2], 12, 64), 3, 2)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["out"]
        return x + jax.nn.gelu(norm(x) @ w["up"]) @ w["down"], None

    shapes = {"qkv": (256, 768), "out": (256, 256), "up": (256, 1024), "down": (1024, 256)}
    weights = {name: normal(4, *shape, dtype=dtype) for name, shape in shapes.items()}
    return descend(lambda w, x: (lax.scan(layer, x, w)[0] ** 2).mean()), [weights, normal(2, 256, 256, dtype=dtype)]


def transformer_training() -> Program:
    return transformer(np.float32)


def transformer_bf16() -> Program:
    return transformer(jnp.bfloat16)


def convnet_training() -> Program:
    def loss(kernels: list[Array], x: Array) -> Array:
        for kernel in kernels:
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return (x * x).mean()

    return descend(loss), [[normal(3, 3, 3, 32), normal(3, 3, 32, 64), normal(3, 3, 64, 128)], normal(32, 32, 32, 3)]


def decoding() -> Program:
    def decode(w: dict[str, Array], cache: Array) -> Any:
        def step(state: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], Array]:
            token, cache = state
            x = w["table"][token]
            cache = cache.at[at].set(x @ w["key"])
            x += jax.nn.softmax(jnp.where(jnp.arange(256) <= at, cache @ x, -1e9)) @ cache
            token = jnp.argmax(w["table"] @ (x + jax.nn.silu(norm(x) @ w["up"]) @ w["down"]))
            return (token, cache), token

        return lax.scan(step, (jnp.int32(1), cache), jnp.arange(64))[1]

    shapes = {"table": (4096, 512), "key": (512, 512), "up": (512, 2048), "down": (2048, 512)}
    return decode, [{name: normal(*shape) for name, shape in shapes.items()}, normal(256, 512)]


def lstm_training() -> Program:
    def loss(w: Array, xs: Array) -> Array:
        def cell(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), c

        return lax.scan(cell, (xs[0], xs[0]), xs)[1].mean()

    return descend(loss), [normal(256, 512), normal(200, 16, 128)]


def embedding_training() -> Program:
    def loss(table: Array, ids: Array) -> Array:
        return jnp.tanh(table[ids].sum(1)).sum()

    return descend(loss), [normal(100_000, 64), rng.integers(0, 100_000, (4096, 32), np.int32)]


def adam_update() -> Program:
    def update(w: Array, m: Array, v: Array, g: Array) -> tuple[Array, Array, Array]:
        m, v = 0.9 * m + 0.1 * g, 0.99 * v * v + 0.01 * g * g
        return w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v

    return update, [normal(2048, 4096) for _ in range(4)]


def dropout_bits() -> Program:
    def drop(x: Array, seed: Array) -> Any:
        return jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x, 0)

    return drop, [normal(2048, 2048), np.int32(3)]


def sampling_sort() -> Program:
    return lambda x: (jnp.cumsum(jnp.sort(jax.nn.softmax(x)), 1), lax.top_k(x, 40)), [normal(16, 32_000)]


def scalar_loop() -> Program:
    def pendulum(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        speed = state[1] - 0.01 * jnp.sin(state[0])
        return state[0] + 0.01 * speed, speed

    return lambda x: lax.fori_loop(0, 200_000, pendulum, (x, x)), [normal(8)]


def heat_stencil() -> Program:
    def step(_: Array, u: Array) -> Array:
        around = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1)
        return u + 0.1 * (around - 4 * u)

    return lambda u: lax.fori_loop(0, 100, step, u), [normal(512, 512)]


def wave_stencil() -> Program:
    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        old, u = state
        p = jnp.pad(u, 1)
        around = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        return u, 2 * u - old + 0.1 * (around + p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2] - 6 * u)

    return lambda u: lax.fori_loop(0, 40, step, (u, u))[1], [normal(96, 96, 96)]


def jacobi_stencil() -> Program:
    def step(_: Array, u: Array) -> Array:
        return u.at[1:-1, 1:-1].set(0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))

    return lambda u: lax.fori_loop(0, 400, step, u), [normal(256, 256)]


def graph_training() -> Program:
    def loss(weights: list[Array], x: Array, senders: Array, receivers: Array) -> Array:
        for weight in weights:
            scores = jnp.exp(jnp.tanh((x[senders] * x[receivers]).sum(1)))
            shares = scores / jax.ops.segment_sum(scores, receivers, len(x))[receivers]
            x = jax.nn.relu(jax.ops.segment_sum(x[senders] * shares[:, None], receivers, len(x)) @ weight)
        return (x * x).mean()

    edges = rng.integers(0, 10_000, (2, 100_000), np.int32)
    return descend(loss), [[normal(64, 64) for _ in range(2)], normal(10_000, 64), *edges]


def metropolis_sampler() -> Program:
    def energy(x: Array) -> Array:
        return (x * x).sum() / 2 + jnp.cos(3 * x).sum()

    def step(x: Array, key: Array) -> tuple[Array, Array]:
        move, coin = jax.random.split(key)
        proposal = x + 0.3 * jax.random.normal(move, x.shape)
        x = jnp.where(jnp.log(jax.random.uniform(coin)) < energy(x) - energy(proposal), proposal, x)
        return x, x

    return lambda x, seed: lax.scan(step, x, jax.random.split(jax.random.key(seed), 5000))[1], [normal(10), np.int32(1)]


def langevin_sampler() -> Program:
    def sample(weights: list[Array], x: Array, seed: Array) -> Any:
        def step(x: Array, key: Array) -> tuple[Array, None]:
            score = jax.nn.silu(x @ weights[0]) @ weights[1] - x
            return x + 0.01 * score + 0.14 * jax.random.normal(key, x.shape), None

        return lax.scan(step, x, jax.random.split(jax.random.key(seed), 100))[0]

    return sample, [[normal(32, 128), normal(128, 32)], normal(512, 32), np.int32(1)]


def n_bodies() -> Program:
    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        apart = state[0][None] - state[0][:, None]
        speed = state[1] + 0.01 * (apart * ((apart * apart).sum(2, keepdims=True) + 0.1) ** -1.5).sum(1)
        return state[0] + 0.01 * speed, speed

    return lambda x: lax.fori_loop(0, 10, step, (x, x)), [normal(512, 3)]


def k_means() -> Program:
    def cluster(points: Array) -> Any:
        def step(_: Array, centres: Array) -> Array:
            nearest = jnp.argmin((centres * centres).sum(1) - 2 * points @ centres.T, 1)
            counts = jnp.zeros(len(centres)).at[nearest].add(1.0)
            return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

        return lax.fori_loop(0, 10, step, points[:64])

    return cluster, [normal(20_000, 32)]


def kalman_filter() -> Program:
    def smooth(model: Array, readings: Array) -> Any:
        def step(state: tuple[Array, Array], reading: Array) -> tuple[tuple[Array, Array], Array]:
            mean, spread = model @ state[0], model @ state[1] @ model.T + 0.1 * jnp.eye(4)
            gain = spread[:, 0] / (spread[0, 0] + 1)
            mean += gain * (reading - mean[0])
            return (mean, spread - jnp.outer(gain, spread[0])), mean

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), readings)[1]

    return smooth, [normal(4, 4) / 2, normal(20_000)]


def branching_loop() -> Program:
    def step(trip: Array, x: Array) -> Any:
        return lax.cond(trip % 3 == 0, lambda: x * 0.99, lambda: x + 0.01)

    return lambda x: lax.fori_loop(0, 1_000_000, step, x), [normal(4)]


def nested_loops() -> Program:
    """Counts the steps of Collatz's sequences."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    def count(start: Array, total: Array) -> Any:
        return lax.while_loop(lambda state: state[0] != 1, step, (start, total))[1]

    return lambda end: lax.fori_loop(1, end, count, 0), [np.int32(30_000)]


def recurrent_cell() -> Program:
    def run(weights: Array, inputs: Array) -> Any:
        return lax.scan(lambda state, x: (jnp.tanh(weights @ state + x), state), inputs[0], inputs)[1]

    return run, [normal(32, 32), normal(20_000, 32)]


def page_rank() -> Program:
    nodes = 50_000

    def rank(senders: Array, receivers: Array) -> Any:
        degrees = jnp.zeros(nodes).at[senders].add(1.0)

        def step(_: Array, ranks: Array) -> Array:
            return 0.15 + 0.85 * jax.ops.segment_sum((ranks / degrees)[senders], receivers, nodes)

        return lax.fori_loop(0, 20, step, jnp.ones(nodes))

    return rank, list(rng.integers(0, nodes, (2, 500_000), np.int32))


def shortest_paths() -> Program:
    nodes, edges = 10_000, 80_000

    def relax(senders: Array, receivers: Array, lengths: Array) -> Any:
        def step(_: Array, distances: Array) -> Array:
            return jnp.minimum(distances, jax.ops.segment_min(distances[senders] + lengths, receivers, nodes))

        return lax.fori_loop(0, 50, step, jnp.full(nodes, jnp.inf).at[0].set(0))

    return relax, [*rng.integers(0, nodes, (2, edges), np.int32), abs(normal(edges))]


def rod_stencil() -> Program:
    def step(_: Array, u: Array) -> Array:
        return u + 0.1 * (jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u)

    return lambda u: lax.fori_loop(0, 20_000, step, u), [normal(1024)]


def ensemble_ode() -> Program:
    """Runge-Kutta steps of a thousand Lorenz systems."""

    def slope(state: Array) -> Array:
        x, y, z = state
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def step(_: Array, state: Array) -> Array:
        a = slope(state)
        b = slope(state + 0.005 * a)
        c = slope(state + 0.005 * b)
        return state + 0.01 / 6 * (a + 2 * b + 2 * c + slope(state + 0.01 * c))

    return lambda state: lax.fori_loop(0, 2000, step, state), [normal(3, 1000)]


def gaussian_process() -> Program:
    def weights(x: Array, y: Array) -> Any:
        covariance = jnp.exp(x @ x.T - 1) + jnp.eye(len(x))
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(covariance), True), y)

    return weights, [normal(1024, 8), normal(1024, 4)]


def spectral_filter() -> Program:
    def smooth(u: Array, damping: Array) -> Any:
        return lax.fori_loop(0, 20, lambda _, u: jnp.fft.irfft2(jnp.fft.rfft2(jnp.tanh(u)) * damping), u)

    return smooth, [normal(256, 256), 1 + normal(256, 129)]


def field_updates() -> Program:
    def step(trip: Array, fields: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        e, hx, hy = fields
        hx, hy = hx.at[:, :-1].add(-0.5 * jnp.diff(e, axis=1)), hy.at[:-1].add(0.5 * jnp.diff(e, axis=0))
        e = e.at[1:, 1:].add(0.5 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1]))
        return e.at[100, 100].set(jnp.sin(0.1 * trip)), hx, hy

    return lambda e: lax.fori_loop(0, 100, step, (e, e, e)), [normal(400, 400)]


def walled_stencil() -> Program:
    def step(_: Array, p: Array) -> Array:
        p = p.at[1:-1, 1:-1].set(0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]))
        return p.at[:, -1].set(p[:, -2]).at[0].set(p[1]).at[:, 0].set(p[:, 1]).at[-1].set(1)

    return lambda p: lax.fori_loop(0, 5000, step, p), [normal(41, 41)]


def advection() -> Program:
    def advect(density: Array, sources: Array) -> Any:
        def step(_: Array, q: Array) -> Any:
            return jax.scipy.ndimage.map_coordinates(q, list(sources - 50 * q), order=1, mode="wrap")

        return lax.fori_loop(0, 20, step, density)

    return advect, [normal(256, 256), np.indices((256, 256), np.float32)]


def minibatch_sampler() -> Program:
    def sample(features: Array, labels: Array, seed: Array) -> Any:
        def step(w: Array, key: Array) -> tuple[Array, Array]:
            for_batch, for_noise = jax.random.split(key)
            rows = jax.random.randint(for_batch, (128,), 0, len(labels))
            slope = jax.grad(lambda w: jnp.logaddexp(0, -labels[rows] * (features[rows] @ w)).mean())(w)
            return w - 0.01 * slope + 0.01 * jax.random.normal(for_noise, w.shape), w

        return lax.scan(step, features[0], jax.random.split(jax.random.key(seed), 1000))[1]

    return sample, [normal(10_000, 50), normal(10_000), np.int32(1)]


def matrix_completion() -> Program:
    def step(factors: tuple[Array, Array], batch: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        (users, items), (user, item, rating) = factors, batch
        change = 0.01 * (rating - (users[user] * items[item]).sum(1))[:, None]
        return (users.at[user].add(change * items[item]), items.at[item].add(change * users[user])), None

    batches = (*rng.integers(0, 10_000, (2, 400, 256), np.int32), normal(400, 256))
    return lambda factors, batches: lax.scan(step, factors, batches)[0], [(normal(10_000, 32),) * 2, batches]


def rigid_bodies() -> Program:
    def turn(rotations: Array, points: Array) -> Any:
        def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            return state[0] @ rotations, jnp.einsum("nij,nj->ni", *state)

        return lax.fori_loop(0, 20, step, (rotations, points))

    return turn, [np.linalg.qr(normal(20_000, 3, 3))[0], normal(20_000, 3)]


PROGRAMS = [
    transformer_training, transformer_bf16, convnet_training, decoding, lstm_training, embedding_training, adam_update,
    dropout_bits, sampling_sort, scalar_loop, heat_stencil, wave_stencil, jacobi_stencil, graph_training,
    metropolis_sampler, langevin_sampler, n_bodies, k_means, kalman_filter, branching_loop, nested_loops,
    recurrent_cell, page_rank, shortest_paths, rod_stencil, ensemble_ode, gaussian_process, spectral_filter,
    field_updates, walled_stencil, advection, minibatch_sampler, matrix_completion, rigid_bodies,
]  # fmt: skip


def main(folder: Path, name: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    function, args = next(make for make in PROGRAMS if make.__name__ == name)()
    jitted, on_cpu = jax.jit(function, keep_unused=True), jax.device_put(args)
    (folder / f"{name}.hlo").write_text(jitted.trace(*args).lower(lowering_platforms=("tpu",)).as_text("hlo"))
    # NumPy's files have no bfloat16.
    arrays = [leaf.astype("f4") if leaf.dtype == jnp.bfloat16 else leaf for leaf in jax.tree.leaves(args)]
    np.savez(folder / f"{name}.npz", **{f"arg{i}": array for i, array in enumerate(arrays)})
    jax.block_until_ready(jitted(*on_cpu))
    steps = [timed(lambda: jax.block_until_ready(jitted(*on_cpu))) for _ in range(6)]
    report(later=min(steps, key=lambda step: step["wall"]))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]), sys.argv[2])
    else:
        print(*(make.__name__ for make in PROGRAMS))
