"""Validates each ONNX file in this directory, compares three runtimes on its .pixels file, and writes JSON."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino

# These keep a CPU with bfloat16 in float32.
OPENVINO_CONFIG = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}


def assert_qdq_form(model: onnx.ModelProto) -> None:
    """Checks that each filter of the network is dequantized from unsigned bytes, which cannot saturate on AVX2."""
    assert not any(node.op_type.startswith("QLinear") or "Integer" in node.op_type for node in model.graph.node)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    sources = [node.input[0] for node in model.graph.node if node.op_type == "DequantizeLinear"]
    filters = [constants[name] for name in sources if name in constants and len(constants[name].dims) == 4]
    assert filters
    assert all(tensor.data_type == onnx.TensorProto.UINT8 for tensor in filters)


def run_opencv(file: Path, frames: np.ndarray) -> np.ndarray:
    network = cv2.dnn.readNetFromONNX(str(file))
    network.setInput(frames)
    return network.forward("probabilities")


def run_openvino(file: Path, frames: np.ndarray) -> np.ndarray:
    return openvino.Core().compile_model(file, "CPU", OPENVINO_CONFIG)(frames)["probabilities"]


for file in sorted(Path().glob("*.onnx")):
    model = onnx.load(file)
    onnx.checker.check_model(model, full_check=True)
    if "int8" in file.name:
        assert_qdq_form(model)
    session = onnxruntime.InferenceSession(file)
    (pixels,) = session.get_inputs()
    frames = np.fromfile(file.with_suffix(".pixels"), np.float32).reshape(-1, *pixels.shape[1:])
    frames = frames.astype(np.uint8) if "uint8" in pixels.type else frames
    probabilities, *flags = session.run(None, {"pixels": frames})
    for run in (run_opencv, run_openvino):
        tolerance = 0.02 if "int8" in file.name else 1e-4
        np.testing.assert_allclose(run(file, frames), probabilities, atol=tolerance, err_msg=f"{run.__name__}: {file}")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    output = {"classes": classes, "probabilities": probabilities.ravel().tolist()}
    output["flags"] = flags[0].tolist() if flags else [False] * len(frames)
    file.with_suffix(".json").write_text(json.dumps(output))
