import html
import json
import pickle

import numpy as np
import onnxruntime
import pytest
from conftest import NET, generate_stripes, run_cli
from PIL import Image

import dimsight


def test_train_matches_cli_for_every_input_type(dataset_path, model, tmp_path):
    flags = ["--net", NET, "--epochs", 12, "--degrade", "noise:10"]
    (cli_summary,) = run_cli("train", dataset_path, "-o", tmp_path / "model", *flags)
    assert (tmp_path / "model").read_bytes() == model.to_bytes()
    assert cli_summary["top1"] == model.summary["top1"] > 90
    assert run_cli("eval", tmp_path / "model", dataset_path)[0]["results"] == model.evaluate(dataset_path).results

    files = sorted(dataset_path.glob("train/*/*.png"))
    for images in (files, [Image.open(file) for file in files], np.stack([dimsight.read(file) for file in files])):
        retrained = dimsight.train(images, [file.parent.name for file in files], net=NET, epochs=12, degrade="noise:10")
        assert retrained.to_bytes() == model.to_bytes()


def test_train_keywords_are_equivalent_to_flags(dataset_path, tmp_path):
    flags = "--size 8x6 --color gray --threshold 10,40 --degrade blur:1 --degrade none --seed 3 --depth off --epochs 1"
    run_cli("train", dataset_path, "-o", tmp_path / "flags", *flags.split())
    options = dict(size=(8, 6), color="gray", threshold=(10, 40), degrade=["blur:1", "none"], depth=False)
    dimsight.train(dataset_path, output=tmp_path / "keywords", seed=np.int64(3), epochs=1, **options)
    assert (tmp_path / "flags").read_bytes() == (tmp_path / "keywords").read_bytes()
    assert dimsight.train(dataset_path, net=NET, time=0.05).summary["seconds"] < 20


def test_predict_proba_is_independent_of_array_layout_and_dtype(model):
    images, _ = generate_stripes(20, 3)
    read_only = images.copy()
    read_only.flags.writeable = False
    variants = [
        np.repeat(images, 2, axis=2)[:, :, ::2],
        images[:, ::-1].copy()[:, ::-1],
        np.asfortranarray(images),
        read_only,
        images.transpose(0, 3, 1, 2),
        images / 255,
        images.astype(">i4"),
        list(images.transpose(0, 3, 1, 2).astype(np.float32)),
        [Image.fromarray(image) for image in images],
    ]
    expected = model.predict_proba(images)
    for variant in variants:
        np.testing.assert_array_equal(model.predict_proba(variant), expected)
    np.testing.assert_allclose(model.predict_proba(images[7]), expected[7:8], atol=1e-5)


@pytest.mark.parametrize(
    ("images", "expected_message"),
    [
        (np.random.default_rng(0).normal(size=(2, 10, 12, 3)), "scale is unknown"),
        (np.zeros((3, 10, 12), np.uint8), "three gray frames or one in color"),
        (np.zeros((2, 3, 12, 3), np.uint8), "first or last"),
        (np.zeros((2, 10, 12, 4), np.uint8), "1 or 3 channels"),
        (np.zeros((0, 10, 12, 3), np.uint8), "empty"),
        (np.zeros((2, 10, 12, 3), complex), "unsupported dtype"),
    ],
)
def test_predict_rejects_ambiguous_array(model, images, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        model.predict(images)


def test_pillow_image_gives_same_prediction_as_its_file(model, tmp_path):
    image, exif = Image.fromarray(generate_stripes(1, 4)[0][0]), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "rotated.png", exif=exif)
    image.quantize(16).save(tmp_path / "palette.png", transparency=3)
    Image.merge("RGBA", [*image.split(), image.split()[0]]).save(tmp_path / "alpha.png")
    image.convert("1").save(tmp_path / "bilevel.png")
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(model.predict_proba(Image.open(file)), model.predict_proba(file))
    assert (model.predict(image)[0], model.predict(tmp_path / "rotated.png")[0]) == ("horizontal", "vertical")


def test_depth_channel_is_equivalent_to_depth_files(tmp_path):
    images, labels = generate_stripes(40, 5)
    depths = np.random.default_rng(0).integers(0, 8, (40, 10, 12), np.uint16) * 500
    order = np.argsort(labels, kind="stable")
    for index in order:
        (tmp_path / str(labels[index])).mkdir(exist_ok=True)
        Image.fromarray(images[index]).save(tmp_path / f"{labels[index]}/{index:02}.png")
        Image.fromarray(depths[index]).save(tmp_path / f"{labels[index]}/{index:02}.depth.png")
    rgbd, options = np.concatenate([images, depths[..., None]], axis=3), dict(net=NET, epochs=2, degrade="holes:0.1")
    model = dimsight.train(rgbd[order], labels[order], depth=True, **options)
    # The files of the two models differ, since one also stores hashes of the image files.
    file_model = dimsight.train(tmp_path, **options)
    assert model.info["training"] == file_model.info["training"]
    np.testing.assert_array_equal(model.predict_proba(rgbd), file_model.predict_proba(rgbd))
    rgbd_with_nan = np.where((rgbd == 0) & (np.arange(4) == 3), np.nan, rgbd)
    np.testing.assert_array_equal(model.predict_proba(rgbd_with_nan[0]), model.predict_proba(tmp_path / "0/00.png"))
    with pytest.raises(ValueError, match="enable depth"):
        dimsight.train(rgbd, labels)
    with pytest.raises(ValueError, match="add depth as the last"):
        model.predict(images)


def test_errors_map_to_builtin_exceptions(dataset_path, tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        dimsight.load(tmp_path / "missing")
    for options, expected_message in [
        ({"degrade": "smog:1"}, "stages are"),
        ({"epoch": 1}, "epochs"),
        ({"epochs": -1}, "-1"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            dimsight.train(dataset_path, **options)
    with pytest.raises(ValueError, match="needs labels"):
        dimsight.train(generate_stripes(4, 0)[0])


def test_evaluate_warns_about_unreadable_file(dataset_path, model, tmp_path):
    (tmp_path / "corrupt.png").write_text("not an image")
    files = sorted(dataset_path.glob("test/vertical/*.png"))
    with pytest.warns(dimsight.SkippedWarning, match="corrupt.png"):
        scores = model.evaluate([*files, tmp_path / "corrupt.png"], ["vertical"] * 16)
    assert (scores.results[0]["count"], len(scores.skipped)) == (15, 1)
    with pytest.raises(ValueError, match="corrupt.png"):
        model.predict([*files, tmp_path / "corrupt.png"])


def test_model_round_trips_through_file_and_pickle(model, tmp_path):
    model.save(tmp_path / "model")
    assert dimsight.load(tmp_path / "model").to_bytes() == model.to_bytes()
    assert pickle.loads(pickle.dumps(model)).summary == model.summary


def test_report_repr_embeds_page_in_iframe(dataset_path, model, tmp_path):
    report = model.evaluate(dataset_path, degrade="blur:1").report(tmp_path / "report.html")
    assert "blur:1" in report.html == (tmp_path / "report.html").read_text()
    assert html.unescape(report._repr_html_().split('srcdoc="')[1].split('"')[0]) == report.html


def test_exports_match_model(model, tmp_path):
    images, labels = generate_stripes(60, 6)
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"pixels": images})[0], model.predict_proba(images), atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    exported = model.export(tmp_path / "model.c", "c", data=(images, np.array(model.classes)[labels]))
    assert exported["top1"] > 90 and (tmp_path / "model.h").exists()


def test_divergence_raises_floating_point_error(dataset_path):
    net = "upsample:8,dense:50,dense:50,dense:50"
    with pytest.raises(FloatingPointError):
        dimsight.train(dataset_path, net=net, degrade="noise:255", recipe="paper", batch=1, epochs=9)
