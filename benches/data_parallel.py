"""A data-parallel training step with values on 8 cores, beside JAX on 8 CPU devices in the same process.

tpusim exec --cores 8 benches/data_parallel.py 2> /dev/null
"""

import resource
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from stopwatch import timed

CORES, LAYERS, WIDTH, BATCH = 8, 6, 1024, 1024
Layers = list[jax.Array]


def step(weights: Layers, momenta: Layers, x: jax.Array) -> tuple[Layers, Layers]:
    def loss(weights: Layers) -> jax.Array:
        hidden = x
        for layer in weights:
            hidden = jax.nn.gelu(hidden @ layer)
        return jnp.mean((hidden - x) ** 2)

    momenta = [0.9 * old + new for old, new in zip(momenta, jax.grad(loss)(weights), strict=True)]
    return [layer - 0.1 * momentum for layer, momentum in zip(weights, momenta, strict=True)], momenta


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(platform: str, state: Any, batch: np.ndarray) -> float:
    mesh = Mesh(np.array(jax.devices(platform)[:CORES]), ("data",))
    state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
    x, jitted = jax.device_put(batch, NamedSharding(mesh, PartitionSpec("data"))), jax.jit(step)

    def advance() -> None:
        nonlocal state
        state = jax.block_until_ready(jitted(*state, x))

    advance()
    return timed(advance, 9)["wall"]


def main() -> None:
    jax.config.update("jax_num_cpu_devices", CORES)
    rng = np.random.default_rng(0)
    state = [[rng.standard_normal((WIDTH, WIDTH), np.float32) / 32 for _ in range(LAYERS)] for _ in range(2)]
    batch, size = rng.standard_normal((BATCH, WIDTH), np.float32), 2 * LAYERS * WIDTH * WIDTH * 4 / 1e6
    jax.devices("tpu")
    before = peak_megabytes()
    held = jax.device_put(state, NamedSharding(Mesh(np.array(jax.devices("tpu")), ("data",)), PartitionSpec()))
    print(f"{size:.0f} MB of state on {len(held[0][0].devices())} cores take {peak_megabytes() - before:.0f} MB")
    del held
    ours = measure("tpu", state, batch)
    print(f"the steps raise the peak by {peak_megabytes() - before:.0f} MB")
    theirs = measure("cpu", state, batch)
    print(f"a step: tpusim {ours * 1e3:.0f} ms, CPU {theirs * 1e3:.0f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
