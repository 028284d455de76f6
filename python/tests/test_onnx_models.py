"""Tests ONNX files as models, against ONNX Runtime and against dimsight's own predictions."""

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import NET, generate_stripes, run_cli
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

import dimsight

IMAGES, LABELS = generate_stripes(7, 3)


def write_classifier(path, input_shape, activation="Relu", has_softmax=False):
    """Writes a convolution with three output classes. It transposes an input whose last dimension is 3."""
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype(np.float32), "weights")
    nodes = [
        helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2] if input_shape[3] == 3 else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "weights"], ["features"], kernel_shape=[3, 3]),
        helper.make_node(activation, ["features"], ["activated"]),
        helper.make_node("GlobalAveragePool", ["activated"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["logits"]),
        helper.make_node("Softmax" if has_softmax else "Identity", ["logits"], ["y"]),
    ]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)]
    graph = helper.make_graph(nodes, "classifier", inputs, outputs, [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize(
    ("input_shape", "has_softmax", "options"),
    [
        (["n", 3, 10, 12], False, {}),
        ([1, 3, 10, 12], True, {"mean": 0.5, "std": [0.1, 0.2, 0.3]}),
        ([4, 10, 12, 3], False, {}),
        (["n", 3, "h", "w"], False, {"size": (12, 10)}),
    ],
)
def test_probabilities_match_onnx_runtime(tmp_path, input_shape, has_softmax, options):
    reference = onnxruntime.InferenceSession(write_classifier(tmp_path / "reference.onnx", ["n", 10, 12, 3]))
    inputs = (IMAGES / 255 - options.get("mean", [0.485, 0.456, 0.406])) / options.get("std", [0.229, 0.224, 0.225])
    expected = softmax(reference.run(None, {"x": inputs.astype(np.float32)})[0], 1)
    path = write_classifier(tmp_path / "model.onnx", input_shape, has_softmax=has_softmax)
    assert dimsight.load(path, **options).predict_proba(IMAGES) == pytest.approx(expected, abs=1e-4)


def test_class_names_come_from_a_file_a_directory_or_a_list(tmp_path, dataset_path):
    path, expected = write_classifier(tmp_path / "model.onnx", ["n", 3, 10, 12]), ["horizontal", "other", "vertical"]
    (tmp_path / "names.txt").write_text("horizontal\r\nother\r\nvertical\r\n\r\n", encoding="utf-8-sig")
    for name in expected:
        (tmp_path / "classes" / name).mkdir(parents=True)
    for classes in (tmp_path / "names.txt", tmp_path / "classes", "horizontal, other,vertical", expected):
        assert dimsight.load(path, classes=classes).classes == expected
    (result,) = run_cli("eval", path, dataset_path, "--classes", tmp_path / "classes", "--report", tmp_path / "a.html")
    assert result["results"][0]["count"] == 30
    with pytest.raises(ValueError, match="--classes"):
        dimsight.load(path).evaluate(dataset_path)


@pytest.mark.parametrize(
    ("input_shape", "activation", "options", "message"),
    [
        (["n", 3, 10, 12], "NoSuchOperator", {}, "NoSuchOperator"),
        (["n", 3, "h", "w"], "Relu", {}, "--size"),
        (["n", 3, 10, 12], "Relu", {"mean": [124, 116, 104]}, "from 0 to 1"),
        (["n", 3, 10, 12], "Relu", {"classes": ["a", "b"]}, "3 outputs, but 2"),
    ],
)
def test_unusable_model_is_named_with_the_cause(tmp_path, input_shape, activation, options, message):
    with pytest.raises(ValueError, match=f"model.onnx.*{message}"):
        dimsight.load(write_classifier(tmp_path / "model.onnx", input_shape, activation), **options)


@pytest.mark.parametrize("target", ["onnx", "onnx-int8"])
@pytest.mark.parametrize("convert_images", [np.asarray, lambda images: 20 + images[..., 0].astype(np.float32) / 20])
def test_own_export_needs_no_options(tmp_path, target, convert_images):
    images, labels = generate_stripes(120, 1)
    model = dimsight.train(convert_images(images), labels, net=NET, epochs=8)
    data = (convert_images(np.concatenate([images, IMAGES])), np.concatenate([labels, LABELS]))
    model.export(tmp_path / "model.onnx", target, data=None if target == "onnx" else data)
    exported, frames = dimsight.load(tmp_path / "model.onnx"), convert_images(np.concatenate([IMAGES, 0 * IMAGES[:1]]))
    assert exported.classes == model.classes
    assert list(exported.predict(frames[:-1])) == list(model.predict(frames[:-1]))
    assert exported.out_of_distribution(frames)[-1]
    if target == "onnx":
        assert exported.predict_proba(frames) == pytest.approx(model.predict_proba(frames), abs=1e-4)
