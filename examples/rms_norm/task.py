"""What both frameworks train: a small network that learns to imitate a random one."""

import numpy as np

WIDTH, LAYERS, SAMPLES, LEARNING_RATE = 200, 3, 1024, 0.5


def data():
    random = np.random.default_rng(0)
    x = random.normal(size=(SAMPLES, WIDTH))
    target = np.tanh(x @ random.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5)
    return x.astype("float32"), target.astype("float32")


def initial_layers():
    """Returns each layer's matrix, and the weight of its norm."""
    random = np.random.default_rng(1)
    matrices = random.normal(size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5
    weights = random.uniform(0.5, 1.5, size=(LAYERS, WIDTH))
    return list(zip(matrices.astype("float32"), weights.astype("float32"), strict=True))


def loss(norm, tanh, layers, x, target):
    """Returns the mean squared error. It is the same code for PyTorch's arrays and for JAX's."""
    for matrix, weight in layers:
        x = tanh(norm(x @ matrix, weight))
    return ((x - target) ** 2).mean()
