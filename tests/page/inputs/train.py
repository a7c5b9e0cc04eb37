"""A sharded training loop that reads its loss at each step, and then offloads an array."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh = Mesh(np.array(jax.devices()), ["data"])
rows = NamedSharding(mesh, PartitionSpec("data"))


def loss_of(params, batch):
    return jnp.mean((jnp.tanh(batch @ params["up"]) @ params["down"]) ** 2)


@jax.jit
def train_step(params, momentum, batch):
    loss, gradients = jax.value_and_grad(loss_of)(params, batch)
    momentum = jax.tree.map(lambda old, new: 0.9 * old + new, momentum, gradients)
    return jax.tree.map(lambda weight, step: weight - 0.01 * step, params, momentum), momentum, loss


@jax.jit
def stash(batch):
    return jax.device_put(batch * 2, jax.memory.Space.Host), jnp.tanh(batch)


@jax.jit
def initial():
    return {"up": jnp.ones((2048, 8192), jnp.bfloat16), "down": jnp.ones((8192, 2048), jnp.bfloat16)}


params, momentum = initial(), initial()
batch = jax.device_put(np.ones((8192, 2048), jnp.bfloat16), rows)
for _ in range(5):
    params, momentum, loss = train_step(params, momentum, batch)
    loss.block_until_ready()  # the wait
jax.block_until_ready(stash(batch))
