//! A classifier quantized for TFLite: its file, and a simulation of that file for scoring.

use std::io::{Cursor, Write as _};
use std::sync::Arc;

use dimsight_nn::ParamKind;
use dimsight_nn::cpu::softmax;
use dimsight_nn::quantization::{HardSwishForm, LOGIT_SCALE, QuantParams};
use rayon::prelude::*;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::builder::TfliteBuilder;
use super::input::round_to_input;
use super::network::{PROBABILITY_SCALE, add_network};
use super::preprocess::add_preprocessing;
use crate::error::Result;
use crate::export::license::format_license_notice;
use crate::export::tensor_scales::TensorScale;
use crate::frame::Format;
use crate::gradient::Quantizer;
use crate::int8::Int8;
use crate::model::{Head, Model};
use crate::predictor::{Classifier, FrameLoader};

/// The range of the logits is measured on at most this many calibration frames.
const MAX_LOGIT_FRAME_COUNT: usize = 256;
/// A logit that is this far below the largest has a probability that rounds to 0, so it may saturate.
const MAX_LOGIT_GAP: f32 = 7.0;
/// The factor by which the range of the logits exceeds that on the calibration frames.
const LOGIT_HEADROOM: f32 = 1.1;

/// It rounds the input, each feature map of the network, the logits and the probabilities to bytes, as the file does.
pub(crate) struct TfliteModel {
    int8: Int8,
    logit_scale: TensorScale,
}

pub(crate) struct TfliteFile {
    pub bytes: Vec<u8>,
    /// The peak size of the live tensors.
    pub peak_tensor_bytes: usize,
    pub operators: Vec<String>,
}

impl TfliteModel {
    /// Is [`Int8::calibrate`] for TFLite's arithmetic.
    pub fn calibrate(model: &Model, frame_count: usize, load_frame: FrameLoader) -> Result<Self> {
        let quantized = Self::calibrate_logits(&center_logits(model, 0.0), frame_count, load_frame)?;
        if model.description().training.head != Some(Head::Count) {
            return Ok(quantized);
        }
        // A tie goes to the lower count, which half a step between adjacent counts compensates.
        let offset_per_class = quantized.logit_scale.scale as f32 / 2.0;
        Self::calibrate_logits(&center_logits(model, offset_per_class), frame_count, load_frame)
    }

    fn calibrate_logits(model: &Model, frame_count: usize, load_frame: FrameLoader) -> Result<Self> {
        let int8 = Int8::calibrate_with_form(model, HardSwishForm::Byte, frame_count, load_frame)?;
        let logits = compute_logits(&int8, frame_count.min(MAX_LOGIT_FRAME_COUNT), load_frame)?;
        let find_range = |row: &[f32]| {
            let [min, max] = [f32::min, f32::max].map(|select| row.iter().copied().fold(row[0], select));
            [min.max(max - MAX_LOGIT_GAP), max].map(|end| end * LOGIT_HEADROOM)
        };
        let params =
            QuantParams::fit_per_tensor(&logits.chunks(int8.classes().len()).map(find_range).collect::<Vec<_>>());
        Ok(Self {
            int8,
            logit_scale: TensorScale { scale: params.scales[0], zero_point: params.round_zero_points()[0] },
        })
    }

    /// `input_format` is the model's format, with the size and color of the frames that the file accepts.
    pub fn encode(&self, input_format: Format) -> TfliteFile {
        let (builder, Int8 { model, preprocessor, graph, .. }) = (TfliteBuilder::default(), &self.int8);
        let input = add_preprocessing(&builder, &model.description().preprocessor, preprocessor, input_format);
        add_network(&builder, graph, input, self.logit_scale);
        let subgraph = builder.finish();
        let (version, notice) = (env!("CARGO_PKG_VERSION"), format_license_notice(model));
        let classes = serde_json::to_string(self.classes()).expect("strings always serialize");
        let bytes = subgraph.encode_model(&format!("{version} for {input_format}. {notice}"), &[("classes", &classes)]);
        TfliteFile {
            bytes: append_labels(bytes, self.classes()).expect("writing to memory cannot fail"),
            peak_tensor_bytes: subgraph.compute_peak_size(),
            operators: subgraph.list_opcodes().iter().map(|opcode| format!("{opcode:?}").replace("2d", "2D")).collect(),
        }
    }
}

/// Returns `model` with the mean of the logits subtracted from each, which narrows their range and keeps their softmax.
/// It then adds `offset_per_class` times its index to each logit.
fn center_logits(model: &Model, offset_per_class: f32) -> Model {
    let (head, mut centered) = (model.graph().output_node(), model.clone());
    let params = Arc::make_mut(&mut centered.network.params);
    for kind in [ParamKind::Weight, ParamKind::Bias] {
        for row in params.node_param_mut(&head.name, kind).chunks_mut(head.output_shape.channels) {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            row.iter_mut().for_each(|value| *value -= mean);
        }
    }
    let biases = params.node_param_mut(&head.name, ParamKind::Bias).iter_mut().enumerate();
    biases.for_each(|(class, bias)| *bias += class as f32 * offset_per_class);
    centered
}

/// Appends a ZIP archive with `labels.txt`, which is TFLite's convention for associated files.
fn append_labels(mut bytes: Vec<u8>, classes: &[String]) -> std::io::Result<Vec<u8>> {
    let mut cursor = Cursor::new(&mut bytes);
    cursor.set_position(cursor.get_ref().len() as u64);
    let mut archive = ZipWriter::new(cursor);
    archive.start_file("labels.txt", SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored))?;
    classes.iter().try_for_each(|class| writeln!(archive, "{}", class.replace(char::is_control, " ")))?;
    archive.finish()?;
    Ok(bytes)
}

fn compute_logits(int8: &Int8, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>> {
    let format = int8.model.description().preprocessor.format;
    let convert_frame = |index| int8.preprocessor.convert_frame(round_to_input(load_frame(index), format));
    let frames: Vec<_> = (0..frame_count).into_par_iter().map(convert_frame).collect::<Result<_>>()?;
    Ok(int8.compute_logits(&frames)?.into_iter().map(|logit| (f64::from(logit) * LOGIT_SCALE) as f32).collect())
}

/// Replaces each of `values` by the nearest number that a byte with this scale stands for.
fn round_to_bytes(values: &mut [f32], TensorScale { scale, zero_point }: TensorScale) {
    let (scale, zero_point) = (scale as f32, f32::from(zero_point));
    values
        .iter_mut()
        .for_each(|value| *value = (*value / scale).round().clamp(-zero_point, 255.0 - zero_point) * scale);
}

impl Classifier for TfliteModel {
    fn classes(&self) -> &[String] {
        self.int8.classes()
    }

    fn resolve_input_format(&self, quantizer: Option<Quantizer>) -> Result<Format> {
        self.int8.resolve_input_format(quantizer)
    }

    fn preferred_batch_size(&self) -> usize {
        self.int8.preferred_batch_size()
    }

    fn predict_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>> {
        let mut values = compute_logits(&self.int8, frame_count, load_frame)?;
        round_to_bytes(&mut values, self.logit_scale);
        values.chunks_mut(self.classes().len()).for_each(|row| _ = softmax(row));
        round_to_bytes(&mut values, PROBABILITY_SCALE);
        Ok(values)
    }

    fn source_model(&self) -> Option<&Model> {
        self.int8.source_model()
    }
}
