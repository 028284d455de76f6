"""Measures `carve`'s silhouette estimation on rendered scenes, as 3D IoU with the hull of the true silhouettes.

Usage: carving_accuracy.py DIRECTORY [--seed N] [--render-only]
Each scene is an object made of ellipsoids on a floor, with shading, cast shadows, blur and noise. Scenes that already
exist in DIRECTORY are reused. The estimator's settings were chosen on seed 0.
"""

import argparse
import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT = 480, 360
Color = tuple[float, float, float]


@dataclass
class SceneStyle:
    object_colors: list[Color]
    floor: Color
    wall: Color
    floor_texture: float = 0.05
    clutter: float = 0.0
    ambient: float = 0.45
    view_count: int = 16
    zoom: float = 1.0
    # On a turntable, the light and the wall move with the camera.
    turntable: bool = False


RED, BLUE, GREEN, TAN = (0.6, 0.06, 0.04), (0.05, 0.12, 0.5), (0.1, 0.35, 0.08), (0.55, 0.38, 0.2)
BLACK, GRAY, WHITE = (0.015, 0.015, 0.015), (0.25, 0.25, 0.25), (0.8, 0.8, 0.8)
SCENE_STYLES = {
    "toy on white": SceneStyle([RED, BLUE, GREEN], WHITE, WHITE, turntable=True),
    "plaster on black": SceneStyle([WHITE], (0.004,) * 3, (0.002,) * 3, ambient=0.03, zoom=1.35, turntable=True),
    "gray on white": SceneStyle([GRAY], WHITE, WHITE, turntable=True),
    "white on gray": SceneStyle([WHITE], GRAY, BLACK, clutter=0.3, view_count=24),
    "tan on wood": SceneStyle([TAN], (0.3, 0.15, 0.06), GRAY, floor_texture=0.3, clutter=0.3),
    "pink on gray": SceneStyle([(0.45, 0.3, 0.28)], (0.3, 0.3, 0.32), BLACK, clutter=0.2, view_count=24),
    "cluttered room": SceneStyle([RED, TAN], (0.2, 0.25, 0.2), GRAY, floor_texture=0.5, clutter=1.0, view_count=24),
    "patches like the wall": SceneStyle([BLUE, WHITE, TAN], GREEN, WHITE),
    "black and white on blue": SceneStyle([BLACK, WHITE], BLUE, BLUE, turntable=True),
    "small and far": SceneStyle([GREEN, TAN], GRAY, WHITE, clutter=0.3, zoom=0.45),
    "leaving the frame": SceneStyle([TAN, RED], GRAY, GRAY, zoom=1.7),
    "eight views": SceneStyle([BLUE, BLACK], (0.5, 0.45, 0.4), WHITE, view_count=8, turntable=True),
}


def generate_ellipsoids(rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns the ellipsoids of a body, legs and limbs, each as its center and its transform to a unit sphere."""
    body = np.array([0, 0, 0.9])
    parts = [(body, np.diag(1 / rng.uniform(0.3, 0.55, 3)))]
    for angle in np.arange(3) * 2.1 + rng.uniform(0, 2):
        parts.append((np.array([0.22 * np.cos(angle), 0.22 * np.sin(angle), 0.42]), np.diag([10, 10, 2.3])))
    for _ in range(5):
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        radii = np.array([rng.uniform(0.3, 0.45), rng.uniform(0.1, 0.3), rng.uniform(0.05, 0.15)])
        parts.append((body + axes[0] * 0.5 * np.sign(axes[0, 2] + 0.3), axes / radii[:, None]))
    return parts


def intersect_rays(parts: list[tuple[np.ndarray, np.ndarray]], origin: np.ndarray, ray: np.ndarray) -> np.ndarray:
    """Returns the distance along each ray to each part, or infinity where the ray misses it."""
    distances = []
    for center, matrix in parts:
        start, step = (origin - center) @ matrix.T, ray @ matrix.T
        a, b, c = (np.einsum("...i,...i", u, v) for u, v in [(step, step), (start, step), (start, start)])
        discriminant = b * b - a * (c - 1)
        distance = (-b - np.sqrt(np.abs(discriminant))) / a
        distances.append(np.where((discriminant > 0) & (distance > 1e-3), distance, np.inf))
    return np.array(distances)


def render_scene(style: SceneStyle, directory: Path, rng: np.random.Generator) -> None:
    parts, noise = generate_ellipsoids(rng), rng.normal(size=(3, 64, 64))
    centers, matrices = (np.array(values) for values in zip(*parts, strict=True))

    def sample_noise(u: np.ndarray, v: np.ndarray, order: int = 1) -> np.ndarray:
        return np.stack([map_coordinates(plane, [u, v], order=order, mode="grid-wrap") for plane in noise], -1)

    focal = 800 * style.zoom
    intrinsics = np.array([[focal, 0, (WIDTH - 1) / 2], [0, focal, (HEIGHT - 1) / 2], [0, 0, 1]])
    pixels = np.stack([*np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), np.ones((HEIGHT, WIDTH))], -1).reshape(-1, 3)
    for name in ("images", "masks", "calib"):
        (directory / name).mkdir(parents=True)
    for view in range(style.view_count):
        azimuth, elevation = 2 * np.pi * view / style.view_count, 0.3 if style.turntable else (0.15, 0.5, 0.9)[view % 3]
        forward = -np.array(
            [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
        )
        right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
        rotation, eye = np.array([right, np.cross(forward, right), forward]), np.array([0.1, 0, 0.85]) - 6 * forward
        rays = pixels @ np.linalg.inv(intrinsics).T @ rotation
        distances = intersect_rays(parts, eye, rays)
        mask, part = np.isfinite(distances.min(0)), distances.argmin(0)
        floor_distances = np.where(rays[:, 2] < 0, -eye[2] / np.minimum(rays[:, 2], -1e-9), np.inf)
        points = eye + rays * np.minimum(np.minimum(distances.min(0), floor_distances), 100)[:, None]
        is_wall = ~mask & (np.hypot(points[:, 0], points[:, 1]) > 4)
        background_azimuth = azimuth if style.turntable else 0
        wall = sample_noise((np.arctan2(rays[:, 1], rays[:, 0]) - background_azimuth) * 25, rays[:, 2] * 25, order=0)
        color = style.floor * np.exp(style.floor_texture * sample_noise(points[:, 0] * 2, points[:, 1] * 9)[:, :1])
        object_points, part_indices = points[mask], part[mask]
        color[mask] = np.array(style.object_colors)[part_indices % len(style.object_colors)]
        color[mask] *= np.exp(
            0.1 * sample_noise(object_points[:, 0] * 8 + object_points[:, 2] * 5, object_points[:, 1] * 8)[:, :1]
        )
        normals = np.tile([0.0, 0, 1], (len(points), 1))
        normals[mask] = np.einsum(
            "nji,njk,nk->ni", matrices[part_indices], matrices[part_indices], object_points - centers[part_indices]
        )
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        light_direction = np.array(
            [0.6 * np.cos(background_azimuth + 0.9), 0.6 * np.sin(background_azimuth + 0.9), 0.8]
        )
        lit = np.isinf(intersect_rays(parts, points, light_direction).min(0)).astype(float)
        soft_shadow = gaussian_filter(np.where(mask, 1, lit).reshape(HEIGHT, WIDTH), 3).ravel()
        direct = np.maximum(normals @ light_direction, 0) * np.where(mask, lit, soft_shadow)
        color *= (style.ambient * (0.75 + 0.25 * normals[:, 2]) + (1 - style.ambient) * direct)[:, None]
        color[is_wall] = (style.wall * np.exp(style.clutter * (1.5 * wall[:, :1] + 0.7 * wall)))[is_wall] * 0.8
        color *= (1 - 0.25 * ((pixels[:, :2] / [WIDTH, HEIGHT] - 0.5) ** 2).sum(1) * 2)[:, None]
        radiance = gaussian_filter(color.reshape(HEIGHT, WIDTH, 3), (0.7, 0.7, 0)) * rng.uniform(0.9, 1.1)
        photo = 255 * radiance ** (1 / 2.2) + rng.normal(0, 2, radiance.shape)
        Image.fromarray(photo.clip(0, 255).astype(np.uint8)).save(directory / f"images/{view:02}.jpg", quality=92)
        Image.fromarray(mask.reshape(HEIGHT, WIDTH)).save(directory / f"masks/{view:02}.png")
        np.savetxt(directory / f"calib/{view:02}.txt", intrinsics @ np.c_[rotation, -rotation @ eye])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--render-only", action="store_true")
    parser.add_argument("--dimsight", type=Path, default=ROOT / "target/release/dimsight")
    options = parser.parse_args()
    rows: list[list[float]] = []
    for index, (name, style) in enumerate(SCENE_STYLES.items()):
        scene = options.directory / f"{name.replace(' ', '-')}-{options.seed}"
        if not scene.exists():
            render_scene(style, scene, np.random.default_rng([options.seed, index]))
        if not options.render_only:
            command = [options.dimsight, "carve", scene, "--compare", "--grid", "128", "--json", "--quiet"]
            cases = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["cases"][1:]
            if not rows:
                print("| Scene |", " | ".join(case["name"] for case in cases), "|\n|---|" + "--:|" * len(cases))
            rows.append([case["iou"] for case in cases])
            print(f"| {name} |", " | ".join(f"{iou:.2f}" for iou in rows[-1]), "|", flush=True)
    if rows:
        print("| median |", " | ".join(f"{statistics.median(column):.2f}" for column in zip(*rows, strict=True)), "|")


if __name__ == "__main__":
    main()
