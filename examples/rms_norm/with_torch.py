"""Trains in PyTorch, compiled and under bfloat16 autocast."""

import task
import torch
from norm import EPSILON

TOLERANCE = 2**-8  # one rounding to bfloat16


def own_norm(x, weight):
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight, EPSILON).to(x.dtype)


def train(norm, steps):
    """Returns the loss at each step."""
    x, target = (torch.tensor(array, device="cuda") for array in task.data())
    layers = [
        [torch.tensor(array, device="cuda", requires_grad=True) for array in layer]
        for layer in task.initial_layers()
    ]
    parameters = [array for layer in layers for array in layer]
    optimizer = torch.optim.SGD(parameters, task.LEARNING_RATE)
    compiled_loss, losses = torch.compile(task.loss, fullgraph=True), []
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = compiled_loss(norm, torch.tanh, layers, x, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
