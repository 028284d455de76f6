import io
import multiprocessing
import pickle
import random

import numpy as np
import pytest
from conftest import generate_stripes, run_cli
from PIL import Image
from scipy.ndimage import gaussian_filter

import dimsight

PHOTO = np.asarray(Image.fromarray(generate_stripes(1, 0)[0][0]).resize((601, 300), Image.Resampling.LANCZOS))


def test_downsample_matches_pillow():
    downsampled = Image.fromarray(PHOTO).resize((200, 100), Image.Resampling.BICUBIC)
    expected = downsampled.resize((601, 300), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(dimsight.degrade(PHOTO, "downsample:3"), expected)


def test_blur_matches_scipy():
    blurred = gaussian_filter(PHOTO.astype(float), (2, 2, 0), mode="nearest", radius=(4, 4, 0))
    assert np.abs(dimsight.degrade(PHOTO, "blur:2:9") - blurred).max() < 1


LAYOUT_INDEPENDENT_STAGES = """downsample:2 blur:1.5 salt-pepper:0.2 motion:7 motion:20
    jpeg:30 bits:3 occlude:0.3 holes:0.2
    gain:1.2 offset:9 gamma:1.4 contrast-scale:0.6 saturation:0.5 white-balance:1.2:0.8 vignette:0.5 row-noise:3
    column-noise:3 fixed-pattern:3 bayer sharpen:1 jpeg-420:30 jpeg-422:30 pixelate:3 jpeg-compression:3""".split()


@pytest.mark.parametrize("chain", LAYOUT_INDEPENDENT_STAGES)
def test_degrade_is_independent_of_channel_order_and_dtype(chain):
    expected = dimsight.degrade(PHOTO, chain, seed=1)
    assert expected.dtype == np.uint8 and (expected != PHOTO).any()
    channels_first = dimsight.degrade(PHOTO.transpose(2, 0, 1)[None], chain, seed=1, threads=1)
    np.testing.assert_array_equal(channels_first[0].transpose(1, 2, 0), expected)
    np.testing.assert_allclose(dimsight.degrade(PHOTO / 255, chain, seed=1), expected / 255, atol=1e-6)


@pytest.mark.parametrize(("stage", "subsampling"), [("jpeg", 0), ("jpeg-422", 1), ("jpeg-420", 2)])
@pytest.mark.parametrize("size", [(1, 1), (9, 33), (70, 47)])
def test_jpeg_stages_match_pillow(stage, subsampling, size):
    image, file = Image.fromarray(PHOTO).resize(size), io.BytesIO()
    image.save(file, "JPEG", quality=60, subsampling=subsampling)
    difference = dimsight.degrade(np.asarray(image), f"{stage}:60").astype(int) - np.asarray(Image.open(file))
    assert np.abs(difference).mean() < 1.5


def test_noise_depends_on_seed_image_index_and_range():
    batch = np.full((4, 300, 200), 7500, np.uint16)
    noisy = dimsight.degrade(batch, "noise:10", range=(7000, 8020))
    assert noisy.dtype == np.uint16 and abs(noisy.std() - 40) < 1 and (noisy[0] != noisy[1]).any()
    np.testing.assert_array_equal(noisy, dimsight.degrade(batch, "noise:10", range=(7000, 8020), threads=1))
    assert (noisy != dimsight.degrade(batch, "noise:10", range=(7000, 8020), seed=1)).any()


def test_transform_pickled_by_version_0_3_0_loads():
    stream = b"cdimsight._pictures\nDegrade\n)\x81(dVchain\nVblur:1\nsVdepth\nI00\nsVrange\nNsb."
    assert pickle.loads(stream) == dimsight.Degrade("blur:1")


def test_transform_preserves_input_type():
    transform = pickle.loads(pickle.dumps(dimsight.Degrade("blur:1")))
    expected = dimsight.degrade(PHOTO, "blur:1")
    assert transform(Image.fromarray(PHOTO)).tobytes() == expected.tobytes()
    np.testing.assert_array_equal(transform(PHOTO.transpose(2, 0, 1)), expected.transpose(2, 0, 1))
    with pytest.raises(ValueError, match="range of one image cannot be inferred"):
        transform(PHOTO * 0.37)
    with pytest.raises(ValueError, match="stages are"):
        dimsight.Degrade("smog:1")


def enqueue_noisy_images(queue):
    queue.put([dimsight.Degrade("noise:20")(image).tobytes() for image in (PHOTO, PHOTO[:8, :8])])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_sample_different_noise_after_parent_used_thread_pool():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    random.seed(0)
    dimsight.degrade(PHOTO, "blur:1"), dimsight.degrade(PHOTO, "blur:1", threads=2)
    for _ in range(3):
        context.Process(target=enqueue_noisy_images, args=[queue], daemon=True).start()
    assert len({image for _ in range(3) for image in queue.get(timeout=60)}) == 6


def test_data_loader_samples_new_noise_per_worker_and_epoch():
    torch = pytest.importorskip("torch")
    transform, tensor = dimsight.Degrade("noise:20"), torch.tensor(PHOTO).permute(2, 0, 1) / 255
    transform(tensor)

    def load_two_epochs():
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader([tensor] * 4, batch_size=None, num_workers=2, collate_fn=transform)
        return [image.numpy().tobytes() for _ in range(2) for image in loader]

    assert len(set(load_two_epochs())) == 8 and load_two_epochs() == load_two_epochs()


def test_encode_and_decode_match_cli(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    run_cli("encode", tmp_path / "photo.png", "-o", tmp_path / "photo.dsg", "--gradient", 5)
    dimsight.run("decode", tmp_path / "photo.dsg", output=tmp_path / "restored.png")
    encoded = dimsight.encode(PHOTO, gradient=5)
    assert encoded == (tmp_path / "photo.dsg").read_bytes() == dimsight.encode(tmp_path / "photo.png", gradient=5)
    np.testing.assert_array_equal(dimsight.decode(encoded), Image.open(tmp_path / "restored.png"))


def test_full_precision_round_trips_16_bit_image():
    image = PHOTO[..., 0].astype(np.uint16) * 200
    np.testing.assert_array_equal(dimsight.decode(dimsight.encode(image, gradient="full")), image)


def test_decoded_levels_match_reference_filter():
    padded = np.pad(PHOTO[..., 0].astype(int), 1, "edge")
    gradient = padded[1:-1, 2:] - padded[1:-1, :-2] + padded[2:, 1:-1] - padded[:-2, 1:-1]
    levels = dimsight.decode(dimsight.encode(PHOTO[..., 0], threshold=4), levels=True)
    np.testing.assert_array_equal(levels, np.sign(gradient) * (abs(gradient) > 4))


def test_restorer_trained_on_arrays_reduces_noise():
    clean = np.stack([PHOTO[y : y + 30, x : x + 30, 0] for y in range(0, 270, 30) for x in range(0, 570, 30)])
    noisy = dimsight.degrade(PHOTO[..., 1], "noise:20")
    for images in (clean, list(clean)):
        restorer = dimsight.train_restorer(images, degrade="noise:20", net="conv:8:3,norm,relu", epochs=10)
        restored_error, noisy_error = (
            (image - PHOTO[..., 1].astype(float)).std() for image in (restorer.restore(noisy), noisy)
        )
        assert restored_error < 0.6 * noisy_error
    (result,) = restorer.evaluate([PHOTO[..., 1]]).results
    assert result["psnr"] > result["unrestored_psnr"] + 4
