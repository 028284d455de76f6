"""3D shapes from photos with known cameras."""

import io
import json
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dimsight import _inputs, _native
from dimsight._inputs import Image, PathLike, Size
from dimsight._models import Restorer
from dimsight._progress import CallContext


class Mesh(NamedTuple):
    """A closed surface, as N×3 arrays. Triangles are counterclockwise when viewed from outside."""

    points: NDArray[np.float32]
    triangles: NDArray[np.uint32]
    colors: NDArray[np.uint8]


class Carving:
    """A visual hull, from `carve`. A notebook displays it from four viewpoints.

    Attributes:
        summary: The output of `dimsight carve --json`, with `cells`, `volume` and `bounds`.
    """

    def __init__(self, native: _native.Carving, threads: int | None) -> None:
        self._native, self._context = native, CallContext(threads)
        self.summary: dict[str, Any] = json.loads(native.to_json())

    @cached_property
    def voxels(self) -> NDArray[np.bool_]:
        """The occupancy of each voxel, indexed x, y, z."""
        return np.asarray(np.load(io.BytesIO(self._native.to_npy())))

    @cached_property
    def mesh(self) -> Mesh:
        """The surface with vertex colors, in the world coordinates of the cameras."""
        return Mesh(*self._native.build_mesh(self._context))

    def save(
        self,
        mesh: PathLike | None = None,
        *,
        voxels: PathLike | None = None,
        picture: PathLike | None = None,
        masks: PathLike | None = None,
        force: bool = False,
    ) -> None:
        """Writes each output whose path is given.

        Args:
            mesh: A `.ply`, `.glb` or `.stl` file.
            voxels: A `.npy` file.
            picture: An image file for the preview.
            masks: A directory for the silhouettes.
            force: Whether to replace a file that is not an earlier output of the same kind. An input is never replaced.
        """
        self._native.save([mesh, voxels, picture, masks], force, self._context)

    def _repr_png_(self) -> bytes:
        return self._native.render_preview(self._context)


def carve(
    scene: PathLike | ArrayLike,
    photos: PathLike | Iterable[Image] | None = None,
    masks: Literal["given", "estimate", "ignore"] | Iterable[Image] | None = None,
    *,
    grid: int | None = None,
    bounds: Sequence[float] | None = None,
    mend: bool | None = None,
    gradient: Literal[3, 5, "full"] | None = None,
    threshold: int | tuple[int, int] | None = None,
    anchors: bool | None = None,
    restorer: Restorer | None = None,
    calibrated_size: Size | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> Carving:
    """Carves the visual hull of a scene, with the options of `dimsight carve`.

    Args:
        scene: A directory or a camera file, or N×3×4 projection matrices from world to pixel coordinates.
        photos: With a path, the photo directory, if it is not the default. With matrices, one image per camera.
        masks: The source of silhouettes; or, with matrices, one mask per camera.
    """
    mask_source, mask_images = (masks, None) if masks is None or isinstance(masks, str) else (None, masks)
    native_scene = _convert_scene(scene, photos, mask_images)
    options = dict(grid=grid, bounds=bounds, masks=mask_source, mend=mend, calibrated_size=calibrated_size)
    keywords = _inputs.format_keywords({**options, "gradient": gradient, "threshold": threshold, "anchors": anchors})
    with CallContext(threads, quiet) as context:
        native = _native.Carving(native_scene, restorer._native if restorer else None, keywords, context)
    return Carving(native, threads)


def _convert_scene(scene: PathLike | ArrayLike, photos: Any, masks: Iterable[Image] | None) -> tuple[Any, ...]:
    """Returns `(path, photo_directory)` or `(matrices, photos, masks)`."""
    if isinstance(scene, str | os.PathLike):
        if masks is not None or not isinstance(photos, str | os.PathLike | None):
            raise ValueError("images in `photos` or `masks` require matrices as `scene`, but `scene` is a path")
        return scene, photos
    matrices = np.asarray(scene, float)
    if matrices.shape[1:] != (3, 4):
        raise ValueError(f"`scene` has shape {matrices.shape}, expected N×3×4 projection matrices")
    image_lists = ([] if images is None else list(map(_inputs.convert_image, images)) for images in (photos, masks))
    return matrices.reshape(-1, 12).tolist(), *image_lists
