"""Trains in JAX, in float32, with the whole loop jitted."""

from functools import partial

import jax
import jax.numpy as jnp
import task
from norm import EPSILON

TOLERANCE = 1e-4


def own_norm(x, weight):
    return x * jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + EPSILON) * weight


def train(norm, steps):
    """Returns the loss at each step."""
    loss_and_gradients = jax.value_and_grad(partial(task.loss, norm, jnp.tanh))

    def descend(value, gradient):
        return value - task.LEARNING_RATE * gradient

    @jax.jit
    def all_steps(layers, x, target):
        def step(layers, _):
            loss, gradients = loss_and_gradients(layers, x, target)
            return jax.tree.map(descend, layers, gradients), loss

        return jax.lax.scan(step, layers, length=steps)[1]

    with jax.default_matmul_precision("highest"):
        return all_steps(task.initial_layers(), *task.data()).tolist()
