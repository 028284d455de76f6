//! Assembles the preprocessing, the network and the metadata into an ONNX file.

use prost::Message;
use serde_json::json;

use super::builder::{BOOL_DATA_TYPE, OnnxBuilder, TensorElement, ValueId};
use super::detector::{add_flags, add_flattening};
use super::int8_network::add_int8_network;
use super::network::{NetworkOutputs, add_float_network};
use super::preprocess::FrameTensors;
use super::proto;
use crate::export::license::format_license_notice;
use crate::frame::{Format, SampleType};
use crate::int8::Int8;
use crate::model::{ClassifierMetadata, Model};
use crate::predictor::{ONNX_CLASSES_KEY, ONNX_FLAG_OUTPUT, ONNX_FORMAT_KEY, ONNX_PRODUCER};

/// These are the versions of ONNX 1.8, the first release that has every operator in the form used here.
const OPSET_VERSION: i64 = 13;
const IR_VERSION: i64 = 7;

/// `input_format` is the model's format, with the size and color of the frames that the file accepts.
pub(crate) fn encode_float_model(model: &Model, input_format: Format) -> Vec<u8> {
    let builder = OnnxBuilder::default();
    let input = FrameTensors::from_input(&builder, input_format).build_float_input(&model.description().preprocessor);
    let outputs = add_float_network(&builder, model, input);
    encode_model(builder, model, input_format, input, outputs)
}

/// Is [`encode_float_model`] with 8-bit weights and activations.
pub(crate) fn encode_int8_model(int8: &Int8, input_format: Format) -> Vec<u8> {
    let builder = OnnxBuilder::default();
    let mut input = FrameTensors::from_input(&builder, input_format).build_quantized_input(&int8.preprocessor);
    let outputs = add_int8_network(&builder, &int8.graph, input);
    if int8.detector.is_some() {
        let scales: Vec<_> = int8.graph.quant_params[0].scales.iter().map(|&scale| scale as f32).collect();
        input = builder.add_op("Mul", &[input, builder.add_channel_constant(&scales)]);
    }
    encode_model(builder, &int8.model, input_format, input, outputs)
}

/// `input` is what the detector reads: the network's input, apart from an offset in each channel.
fn encode_model(
    builder: OnnxBuilder,
    model: &Model,
    input_format: Format,
    input: ValueId,
    NetworkOutputs { logits, features }: NetworkOutputs,
) -> Vec<u8> {
    let ClassifierMetadata { classes, detector, .. } = model.description();
    let width = model.graph().input_shape().width;
    let flags = detector.as_ref().map(|detector| add_flags(&builder, detector, input, width, features));
    let softmax = builder.add_op("Softmax", &[logits]);
    let probabilities = flags.map_or(softmax, |flags| add_flattening(&builder, softmax, flags, classes.len()));
    builder.add_output("probabilities", probabilities, f32::DATA_TYPE, &[classes.len()]);
    if let Some(flags) = flags {
        builder.add_output(ONNX_FLAG_OUTPUT, flags, BOOL_DATA_TYPE, &[]);
    }
    let mut ranges = std::iter::once(input_format.levels).chain(input_format.depth);
    let input_type = if ranges.all(|range| range.sample == SampleType::U8) { u8::DATA_TYPE } else { f32::DATA_TYPE };
    let frame_shape = [input_format.size.height, input_format.size.width, input_format.channel_count()];
    let metadata = [(ONNX_CLASSES_KEY, json!(classes)), (ONNX_FORMAT_KEY, json!(input_format))];
    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: ONNX_PRODUCER.into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        doc_string: format!(
            "Takes raw frames in row, column, channel order: {input_format}. {}",
            format_license_notice(model)
        ),
        graph: builder.finish(input_type, &frame_shape),
        opset_import: proto::OperatorSet { domain: String::new(), version: OPSET_VERSION },
        metadata_props: metadata.map(|(key, value)| proto::Entry { key: key.into(), value: value.to_string() }).into(),
    };
    file.encode_to_vec()
}
