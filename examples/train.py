"""An ordinary JAX script, for the README: `tpusim exec examples/train.py`."""

import jax
import numpy as np

mesh = jax.make_mesh((8,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
x = jax.device_put(np.eye(256), jax.NamedSharding(mesh, jax.P("data")))
w = jax.device_put(np.zeros((256, 256)), jax.NamedSharding(mesh, jax.P()))


def step(w: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(lambda w: ((x @ w - x) ** 2).sum())(w)
    return w - 0.1 * gradient, loss


jitted_step = jax.jit(step)
losses = []
for _ in range(20):
    w, loss = jitted_step(w, x)
    losses.append(float(loss))
print(f"loss {losses[0]:.1f} to {losses[-1]:.1f}")
