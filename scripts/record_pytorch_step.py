"""Records one SGD step of several networks in PyTorch, in float64, as the reference for the engine's tests.

Usage: record_pytorch_step.py
Inputs and initial weights come from a hash that crates/nn/src/testing/pytorch.rs also computes, so the fixture holds
only the loss and a sample of each parameter's change.
"""

import itertools
import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

FIXTURE = Path(__file__).parents[1] / "crates/nn/src/testing/pytorch_step.json"
NETWORKS = [
    "conv:64:9,relu,conv:32:5,relu,conv:20:5,relu,dropout:0.5",
    "conv:20:5,relu,maxpool:2,conv:50:5,relu,dense:500,relu,dropout:0.5",
    "conv:12:2,relu,conv:16:3,maxpool:2,norm,relu,skip,conv:24:3:2,norm,add,relu,avgpool:2,upsample:2,globalavg",
]
BATCH_SIZE, CLASS_COUNT, DROPOUT_SEED, SAMPLES_PER_TENSOR = 4, 10, 9, 48
MASK = 0xFFFFFFFF
# Rounding decides a ReLU whose input is nearer to zero than this, in any float32 code.
MIN_RELU_MARGIN = 5e-6


def mix_bits(bits: Tensor) -> Tensor:
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B & MASK
    return (bits ^ (bits >> 13)) * 0xC2B2AE35 & MASK


def hash_indices(keys: Tensor, count: int) -> Tensor:
    """Returns `count` fractions from 0 to 1 for each key. This is the hash of dimsight's dropout masks."""
    bits = mix_bits(mix_bits(keys)[:, None] + torch.arange(count) * 0x9E3779B9 & MASK)
    return (bits >> 8).double() / (1 << 24)


def generate_tensor(key: int, shape: list[int], bound: float) -> Tensor:
    values = 2 * hash_indices(torch.tensor([key]), torch.Size(shape).numel()) - 1
    return (values.float() * torch.tensor(bound).float()).double().view(shape)


def run_network(layers: str, images: Tensor, params: dict[str, Tensor]) -> Tensor | None:
    """Returns the logits, or None if a ReLU is ambiguous. Adds each parameter to `params` in dimsight's layout."""

    def create_params(index: int, shape: list[int]) -> tuple[Tensor, Tensor]:
        fan_in = torch.Size(shape[:-1]).numel()
        weight = params[f"{index}.weight"] = generate_tensor(2 * index + 1, shape, fan_in**-0.5).requires_grad_()
        bias = params[f"{index}.bias"] = generate_tensor(2 * index + 2, shape[-1:], 0.125).requires_grad_()
        return weight, bias

    def convolve(index: int, x: Tensor, filters: int, size: int, stride: int) -> Tensor:
        weight, bias = create_params(index, [size, size, x.shape[1], filters])
        padded = functional.pad(x, [(size - 1) // 2, size // 2] * 2)
        return functional.conv2d(padded, weight.permute(3, 2, 0, 1), bias, stride)

    x, skips = images, []
    for index, (kind, *fields) in enumerate(layer.split(":") for layer in f"{layers},dense:{CLASS_COUNT}".split(",")):
        match kind:
            case "conv":
                x = convolve(index, x, *map(int, (*fields, "1")[:3]))
            case "dense":
                weight, bias = create_params(index, [x[0].numel(), int(fields[0])])
                x = x.flatten(1) @ weight + bias
            case "norm":
                x = functional.batch_norm(x, None, None, *create_params(index, [x.shape[1]]), training=True)
            case "relu" if x.abs().min() < MIN_RELU_MARGIN:
                return None
            case "relu":
                x = x.relu()
            case "maxpool":
                x = functional.max_pool2d(x, int(fields[0]))
            case "avgpool":
                x = functional.avg_pool2d(x, int(fields[0]))
            case "globalavg":
                x = x.mean((2, 3))
            case "upsample":
                x = functional.interpolate(x, scale_factor=int(fields[0]))
            case "dropout":
                draws = hash_indices(DROPOUT_SEED + (index << 20) ^ torch.arange(len(x)), x[0].numel())
                x = x * (draws >= float(fields[0])).view_as(x) / (1 - float(fields[0]))
            case "skip":
                skips.append(x)
            case "add":
                skip = skips.pop()
                x = x + convolve(index, skip, x.shape[1], 1, skip.shape[2] // x.shape[2])
            case _:
                raise ValueError(f"unknown layer {kind!r}")
    return x


def record_step(layers: str) -> dict[str, object]:
    params: dict[str, Tensor] = {}
    for input_key in itertools.count(1000):
        logits = run_network(layers, generate_tensor(input_key, [BATCH_SIZE, 3, 16, 16], 1.0), params)
        if logits is not None:
            break
    loss = functional.cross_entropy(logits, torch.arange(BATCH_SIZE) ** 2 % CLASS_COUNT)
    loss.backward()
    initial = {name: value.detach().clone() for name, value in params.items()}
    torch.optim.SGD(params.values(), 1.0, momentum=0.9, weight_decay=5e-4).step()
    changes = {}
    for name, value in params.items():
        change = (value - initial[name]).flatten()
        changes[name] = [float(f"{each:.7g}") for each in change[:: len(change) // SAMPLES_PER_TENSOR | 1].tolist()]
    return {"layers": layers, "input_key": input_key, "loss": loss.item(), "changes": changes}


if __name__ == "__main__":
    steps = [record_step(layers) for layers in NETWORKS]
    FIXTURE.write_text(json.dumps({"pytorch_version": torch.__version__, "steps": steps}, separators=(",", ":")) + "\n")
