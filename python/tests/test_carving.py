import numpy as np
import pytest
from PIL import Image

import dimsight


def generate_sphere_views():
    """Returns the projection matrices and masks of a unit sphere, from 24 random directions."""
    matrices, rows, columns = [], *np.mgrid[:120, :160]
    for direction in np.random.default_rng(0).normal(size=(24, 3)):
        forward = direction / np.linalg.norm(direction)
        right = np.cross(forward, [0, 0, 1]) / np.hypot(*forward[:2])
        pose = np.column_stack([[right, np.cross(forward, right), forward], [0, 0, 5]])
        matrices.append(np.array([[200, 0, 79.5], [0, 200, 59.5], [0, 0, 1]]) @ pose)
    return np.array(matrices), [np.hypot(columns - 79.5, rows - 59.5) < 200 / np.sqrt(24)] * 24


def test_carve_gives_equal_hulls_from_arrays_and_files(tmp_path):
    matrices, masks = generate_sphere_views()
    carving = dimsight.carve(matrices, masks=masks, grid=48)
    assert carving.summary["volume"] == pytest.approx(4 / 3 * np.pi, rel=0.04)
    assert carving.voxels.sum() == carving.summary["cells"] and carving._repr_png_().startswith(b"\x89PNG")
    np.testing.assert_allclose(np.linalg.norm(carving.mesh.points, axis=1), 1, atol=0.06)

    for name in ("calib", "masks"):
        (tmp_path / name).mkdir()
    for index, (matrix, mask) in enumerate(zip(matrices, masks)):
        np.savetxt(tmp_path / f"calib/{index}.txt", matrix)
        Image.fromarray(mask).save(tmp_path / f"masks/{index}.png")
    dimsight.carve(tmp_path, grid=48).save(voxels=tmp_path / "voxels.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "voxels.npy"), carving.voxels)
    with pytest.raises(ValueError, match="24 cameras, 0 photos and 3 masks"):
        dimsight.carve(matrices, masks=masks[:3])


def test_save_requires_force_to_replace_unrelated_file(tmp_path):
    matrices, masks = generate_sphere_views()
    carving, path = dimsight.carve(matrices, masks=masks, grid=16), tmp_path / "voxels.npy"
    np.save(path, np.zeros((16, 16, 16), bool))
    with pytest.raises(ValueError, match="not a voxel array that dimsight wrote"):
        carving.save(voxels=path)
    assert not np.load(path).any()
    carving.save(voxels=path, force=True)
    carving.save(voxels=path)
    np.testing.assert_array_equal(np.load(path), carving.voxels)
