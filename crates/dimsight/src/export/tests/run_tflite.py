"""Runs each TFLite file in this directory on its .pixels file in each runtime, and writes the outputs as JSON."""

import json
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

ARENA_BYTES = 4 << 20


def run_litert(file: Path, frames: np.ndarray, resolver: OpResolverType) -> list[np.ndarray]:
    interpreter = Interpreter(str(file), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    outputs = []
    for frame in frames:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return outputs


def run_micro(file: Path, frames: np.ndarray) -> list[np.ndarray]:
    interpreter = runtime.Interpreter.from_file(str(file), arena_size=ARENA_BYTES)
    outputs = []
    for frame in frames:
        interpreter.set_input(frame, 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).copy())
    return outputs


for file in sorted(Path().glob("*.tflite")):
    print(file, flush=True)
    model = schema.ModelT.InitFromPackedBuf(file.read_bytes())
    (graph,) = model.subgraphs
    assert {tensor.type for tensor in graph.tensors} == {schema.TensorType.INT8, schema.TensorType.INT32}
    assert all(code.builtinCode != schema.BuiltinOperator.CUSTOM for code in model.operatorCodes)
    pixels = graph.tensors[graph.inputs[0]]
    samples = np.fromfile(file.with_suffix(".pixels"), np.float32).reshape(-1, *pixels.shape)
    steps = np.round(samples / pixels.quantization.scale) + pixels.quantization.zeroPoint
    frames = steps.clip(-128, 127).astype(np.int8)
    outputs = {
        "XNNPACK": run_litert(file, frames, OpResolverType.AUTO),
        "LiteRT": run_litert(file, frames, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
        "TFLite Micro": run_micro(file, frames),
    }
    (classes,) = (model.buffers[entry.buffer].data for entry in model.metadata if entry.name == b"classes")
    result = {
        "classes": json.loads(bytes(classes)),
        "labels": zipfile.ZipFile(file).read("labels.txt").decode().splitlines(),
        "probabilities": {name: ((np.ravel(rows) + 128.0) / 256).tolist() for name, rows in outputs.items()},
    }
    file.with_suffix(".json").write_text(json.dumps(result))
