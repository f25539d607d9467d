"""A small module that runs any code, here and on a device."""

import copy

import torch
from torch import nn
from torch_helpers import assert_close, randomized

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


class Custom(nn.Module):
    """`code(self, h)` is given the first layer's output."""

    def __init__(self, code):
        super().__init__()
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6)
        self.code, self.scale = code, 2.0

    def forward(self, x):
        return self.code(self, self.first(x))


def pair(dev, code):
    local = randomized(Custom(code))
    return local, copy.deepcopy(local).to(dev)


def agree(local, moved, x=X):
    with torch.no_grad():
        actual, expected = moved(x.clone()), local(x.clone())
    assert_close(actual, expected)
    return actual
