"""Records timm's logits, and PyTorch's gradients for one training step, as the reference for the backbones' tests.

Usage: record_timm_reference.py [NAME ...]
The default NAME is the smallest backbone, which is the committed fixture. To check others, record them, and run
`cargo test -p dimsight --lib backbone -- --ignored --nocapture`. The images come from a formula that
crates/dimsight/src/model/backbone/tests/pytorch.rs also computes.
"""

import json
import sys
from pathlib import Path

import timm
import torch
from torch import Tensor
from torch.nn import functional

FIXTURE = Path(__file__).parents[1] / "crates/dimsight/src/model/backbone/tests/timm_reference.json"
DEFAULT_NAME = "mobilenetv3_small_050.lamb_in1k"
INFERENCE_SIZE, TRAINING_SIZE, BATCH_SIZE, SAMPLES_PER_TENSOR = 224, 64, 6, 8


def generate_images(count: int, size: int) -> Tensor:
    """Returns 8-bit RGB images of ripples."""
    index, channel, y, x = torch.meshgrid(*map(torch.arange, (count, 3, size, size)), indexing="ij")
    phase = (x * x * (index + 1) + y * y * (channel + 2) + x * y * (7 - index)) // 32 + 60 * channel
    return (phase % 510 - 255).abs().double()


def round_values(values: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]


def record_model(name: str) -> dict[str, object]:
    model = timm.create_model(name, pretrained=True).double().eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).double().view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        logits = model((generate_images(1, INFERENCE_SIZE) / 255 - mean) / std)[0]
    batch = (generate_images(BATCH_SIZE, TRAINING_SIZE) / 255 - mean) / std
    loss = functional.cross_entropy(model.train()(batch), 100 * torch.arange(BATCH_SIZE))
    loss.backward()
    gradients = {}
    for parameter_name, parameter in model.named_parameters():
        gradient = parameter.grad
        # A later batch norm cancels some biases, whose gradients are then only rounding errors.
        if gradient.square().mean().sqrt() < 1e-10:
            continue
        if parameter_name == f"{model.pretrained_cfg['first_conv']}.weight":
            # dimsight divides by the mean of the standard deviations, and scales these weights to compensate.
            gradient = gradient * std / std.mean()
        values = gradient.permute(*range(2, gradient.ndim), *reversed(range(min(gradient.ndim, 2)))).flatten()
        samples = values[:: len(values) // SAMPLES_PER_TENSOR | 1]
        gradients[parameter_name] = round_values(torch.cat([values.square().mean().sqrt()[None], samples]))
    return {"name": name, "logits": round_values(logits), "loss": loss.item(), "gradients": gradients}


if __name__ == "__main__":
    models = [record_model(name) for name in sys.argv[1:] or [DEFAULT_NAME]]
    versions = {"timm_version": timm.__version__, "pytorch_version": torch.__version__}
    FIXTURE.write_text(json.dumps(versions | {"models": models}, separators=(",", ":")) + "\n")
