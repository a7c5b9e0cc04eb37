"""Two programs whose callbacks share their keys. The second one's fails."""

import jax
import jax.numpy as jnp


def sound(x):
    return x


def failing(x):
    raise ValueError("no reply")


@jax.jit
def first(x):
    return jax.pure_callback(sound, x, x)


@jax.jit
def second(x):
    return jax.pure_callback(failing, x, x)


second(first(jnp.ones(4)))
