"""Networks and input shapes on which the kernels were not tuned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

NORMED_NET = "conv:20:3,norm,relu,maxpool:2,conv:50:3,norm,relu,maxpool:2,conv:50:3,norm,relu,globalavg"
PLAIN_NET = "conv:20:5,relu,maxpool:2,conv:50:3,relu,maxpool:2,dense:50,relu"
STRIDED_NET = "conv:20:5:2,norm,relu,conv:50:3:2,norm,relu,conv:50:3,norm,relu,avgpool:3"
BACKBONES = [
    "mobilenetv3_small_050.lamb_in1k",
    "mobilenetv3_small_075.lamb_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv2_100.ra_in1k",
    "resnet18.a1_in1k",
    "resnet34.a1_in1k",
]


@dataclass(frozen=True)
class TrainingCase:
    name: str
    net: str
    width: int
    height: int
    channels: int
    class_count: int
    batch_size: int
    image_count: int
    epoch_count: int

    def __str__(self) -> str:
        return f"{self.name}, {self.width}×{self.height}×{self.channels}, {self.class_count} classes"

    def generate_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns random images and their labels. With two or four channels, the last one is depth."""
        array_shape = (self.image_count, self.height, self.width, self.channels)
        return np.random.default_rng(0).integers(0, 256, array_shape, np.uint8), np.arange(
            self.image_count
        ) % self.class_count

    def build_options(self) -> dict[str, Any]:
        depth = "on" if self.channels % 2 == 0 else "off"
        return dict(
            net=self.net, recipe="paper", method="scratch", batch=self.batch_size, epochs=self.epoch_count, depth=depth
        )


UNTUNED_CASES = [
    TrainingCase("normed", NORMED_NET, 24, 32, 1, 10, 32, 200, 40),
    TrainingCase("plain", PLAIN_NET, 24, 32, 2, 10, 1, 200, 5),
    TrainingCase("plain", PLAIN_NET, 24, 32, 4, 200, 128, 4000, 3),
    TrainingCase("strided", STRIDED_NET, 75, 100, 2, 200, 32, 2000, 2),
    TrainingCase("strided", STRIDED_NET, 75, 100, 1, 10, 1, 200, 2),
    TrainingCase("normed", NORMED_NET, 160, 120, 4, 10, 32, 200, 2),
    TrainingCase("strided", STRIDED_NET, 160, 120, 1, 200, 128, 2000, 1),
]
