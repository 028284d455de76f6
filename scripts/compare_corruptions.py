"""Compares the corruptions with those of the `imagecorruptions-imaug` package, by a model's accuracy and by pixels.

Usage: compare_corruptions.py MODEL DIRECTORY
DIRECTORY has a subdirectory of images for each class. The model's frames must be RGB, and at least 64 pixels a side.
"""

import sys
from pathlib import Path

import imagecorruptions
import numpy as np
from PIL import Image

import dimsight


def main() -> None:
    model, files = dimsight.load(sys.argv[1]), sorted(Path(sys.argv[2]).glob("*/*"))
    size = model.info["front_end"]["format"]["size"]
    photos = [Image.open(file).convert("RGB").resize((size["width"], size["height"])) for file in files]
    images = np.stack([np.asarray(photo) for photo in photos])
    labels = np.array([file.parent.name for file in files])
    print("| Corruption | Top-1 | With the package | Mean difference in levels |\n|---|--:|--:|--:|")
    for name in imagecorruptions.get_corruption_names():
        rows = []
        for severity in range(1, 6):
            actual = dimsight.degrade(images, f"{name.replace('_', '-')}:{severity}", seed=severity)
            expected = np.stack([imagecorruptions.corrupt(image, severity, name) for image in images])
            accuracies = [100 * np.mean(model.predict(frames, quiet=True) == labels) for frames in (actual, expected)]
            rows.append([*accuracies, np.abs(actual.astype(np.int16) - expected).mean()])
        print(f"| `{name}` | {' | '.join(f'{mean:.1f}' for mean in np.mean(rows, 0))} |", flush=True)


if __name__ == "__main__":
    main()
