"""Compares carving with Open3D's `carve_silhouette`. dimsight's time includes validating and repairing the masks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import open3d
from PIL import Image

import dimsight
from speed.timing import Benchmark, TimingResult, Workload

SPHERES = [((0.5, 0.5, 0.4), 0.25), ((0.65, 0.4, 0.7), 0.15), ((0.25, 0.6, 0.6), 0.1)]


def render_views(view_count: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Returns the intrinsics, poses and masks of `view_count` random views of `SPHERES` in the unit cube."""
    intrinsics = np.array([[2.0 * height, 0, (width - 1) / 2], [0, 2.0 * height, (height - 1) / 2], [0, 0, 1]])
    rays = np.stack([*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))], 2)
    rays = rays @ np.linalg.inv(intrinsics).T
    rays = rays / np.linalg.norm(rays, axis=2, keepdims=True)
    poses, masks = [], []
    for direction in np.random.default_rng(0).normal(size=(view_count, 3)):
        forward = direction / np.linalg.norm(direction)
        right = np.cross(forward, [0, 0, 1]) / np.hypot(*forward[:2])
        rotation = np.array([right, np.cross(forward, right), forward])
        poses.append(np.column_stack([rotation, [0, 0, 2.5] - rotation @ np.full(3, 0.5)]))
        camera_spheres = [(poses[-1] @ [*center, 1], radius) for center, radius in SPHERES]
        masks.append(
            np.any([center @ center - (rays @ center) ** 2 < radius**2 for center, radius in camera_spheres], axis=0)
        )
    return intrinsics, np.array(poses), masks


def carve_with_open3d(intrinsics: np.ndarray, poses: np.ndarray, masks: list[np.ndarray], grid_size: int) -> object:
    grid = open3d.geometry.VoxelGrid.create_dense(np.zeros(3), np.zeros(3), 1 / grid_size, 1, 1, 1)
    for pose, mask in zip(poses, masks):
        camera = open3d.camera.PinholeCameraParameters()
        camera.intrinsic = open3d.camera.PinholeCameraIntrinsic(*mask.shape[::-1], intrinsics)
        camera.extrinsic = np.vstack([pose, [0, 0, 0, 1]])
        grid.carve_silhouette(open3d.geometry.Image(mask.astype(np.float32).data), camera, True)
    return grid


def run_cases(benchmark: Benchmark) -> Iterator[TimingResult]:
    for view_count, size, grid_size in ((12, (160, 120), 50), (24, (640, 480), 160)):
        (intrinsics, poses, masks), scene = render_views(view_count, *size), benchmark.directory / str(grid_size)
        for name in ("calib", "masks"):
            (scene / name).mkdir(parents=True)
        for view, (pose, mask) in enumerate(zip(poses, masks)):
            np.savetxt(scene / f"calib/{view}.txt", intrinsics @ pose)
            Image.fromarray(mask).save(scene / f"masks/{view}.png")
        flags = ["--bounds=0,0,0,1,1,1", f"--grid={grid_size}", "--voxels", benchmark.directory / "cells.npy"]
        carve = partial(
            dimsight.carve, intrinsics @ poses, masks=masks, grid=grid_size, bounds=[0, 0, 0, 1, 1, 1], quiet=True
        )
        interfaces: dict[str, Workload] = {
            "command": partial(benchmark.run_command, "carve", scene, *flags),
            "Python": lambda: carve().voxels,
        }
        baselines = {"Open3D": partial(carve_with_open3d, intrinsics, poses, masks, grid_size)}
        yield from benchmark.compare_timings(
            f"{view_count} views of {size[0]}×{size[1]}, {grid_size}³ cells", interfaces, baselines
        )
