//! The export job: it calibrates and scores int8, enforces the model's budget, and writes the exporters' output.

mod calibration;
mod outputs;

pub use calibration::{QuantizationAccuracy, QuantizationComparison};

use std::path::{Path, PathBuf};

use dimsight_nn::quantization::fuse_for_quantization;
use serde_json::{Map, Value, json};
use strum::{Display, EnumString, VariantNames};

use crate::data::Data;
use crate::error::{Error, Result};
use crate::export::c::{CProgram, Footprint, compute_model_footprint};
use crate::export::onnx::{encode_float_model, encode_int8_model};
use crate::export::tflite::{InputScale, TfliteFile, TfliteModel, check_supported_ops};
use crate::frame::{Color, Format, Size};
use crate::fs::AtomicFile;
use crate::int8::Int8;
use crate::model::Model;
use crate::predictor::Classifier;
use crate::progress::Listener;
use calibration::Calibrate;
use outputs::OverwritePolicy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Target {
    Onnx,
    #[strum(serialize = "onnx-int8")]
    OnnxInt8,
    C,
    Tflite,
}

#[derive(Clone)]
pub struct Options {
    pub to: Target,
    /// The model's training data, on disk or in memory. The int8 targets are calibrated and scored on it.
    pub data: Option<Data>,
    /// The size of the input frames, if it differs from the model's. Without it, C accepts any size.
    pub size: Option<Size>,
    /// The color of the input frames, for ONNX and TFLite. C accepts both gray and RGB.
    pub color: Option<Color>,
    /// The file that the model was read from, which the export never overwrites.
    pub model_file: Option<PathBuf>,
    /// Whether to overwrite a file that is not an earlier export, accept an int8 accuracy drop of more than two
    /// points, and accept C that exceeds the model's flash or RAM budget.
    pub force: bool,
}

impl Options {
    pub fn new(to: Target) -> Self {
        Self { to, data: None, size: None, color: None, model_file: None, force: false }
    }

    fn get_overwrite_policy(&self) -> OverwritePolicy<'_> {
        OverwritePolicy { force: self.force, model_file: self.model_file.as_deref(), data: self.data.as_ref() }
    }

    /// Returns the format of `model` with the requested size and color.
    fn resolve_input_format(&self, model: &Model) -> Result<Format> {
        let format = model.description().preprocessor.format;
        let (size, color) = (self.size.unwrap_or(format.size).validate()?, self.color.unwrap_or(format.color));
        let [_, target] = format.resize.compute_regions(size, format.size);
        if self.to != Target::C && target.size != format.size {
            return Err(Error::unsupported(format!(
                "--size is {size}, but the model pads frames to {}, which --to {} does not implement; use a --size \
                 of that aspect ratio, and pad the frames",
                format.size, self.to
            )));
        }
        match (format.color, color) {
            (Color::None, Color::None) | (Color::Gray | Color::Rgb, Color::Gray | Color::Rgb) => {
                Ok(Format { size, color, ..format })
            }
            (Color::None, _) => Err(Error::invalid_argument(format!(
                "--color is {color}, but the model takes only depth; remove --color"
            ))),
            (_, Color::None) => Err(Error::invalid_argument(
                "--color is none, but the model needs color channels; use --color gray or rgb",
            )),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ExportResult {
    pub files: Vec<PathBuf>,
    /// For C, these are the [`Footprint`]'s. For int8 ONNX and TFLite, they are the file's size and the peak size of the live
    /// feature maps.
    pub flash_bytes: Option<usize>,
    pub ram_bytes: Option<usize>,
    /// This is present for C.
    pub footprint: Option<Footprint>,
    /// This is present for every target but float ONNX.
    pub accuracy: Option<QuantizationAccuracy>,
    pub tflite: Option<TfliteInterface>,
}

/// What a program needs to run a TFLite export.
#[derive(Clone, Debug, serde::Serialize)]
pub struct TfliteInterface {
    /// There is one for each channel of the input.
    pub input_scales: Vec<InputScale>,
    /// The builtin operators, as TFLite Micro's `MicroMutableOpResolver` names them after `Add`.
    pub operators: Vec<String>,
}

impl ExportResult {
    /// Returns the object that `export --json` prints.
    pub fn to_json(&self) -> Value {
        let files: Vec<_> = self.files.iter().map(|file| file.display().to_string()).collect();
        let sizes = self.flash_bytes.map(|bytes| json!({ "flash_bytes": bytes, "ram_bytes": self.ram_bytes }));
        let parts =
            [json!({ "files": files }), json!(sizes), json!(self.footprint), json!(self.accuracy), json!(self.tflite)];
        parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect::<Map<_, _>>().into()
    }
}

/// Exports `model` to `path`. For C, it writes a source file and a header with the same stem.
pub fn export(model: &Model, path: &Path, options: &Options, listener: &dyn Listener) -> Result<ExportResult> {
    match options.to {
        Target::Onnx => export_float_onnx(model, path, options),
        Target::OnnxInt8 => export_int8_onnx(model, path, options, listener),
        Target::C => export_c(model, path, options, listener),
        Target::Tflite => export_tflite(model, path, options, listener),
    }
}

fn export_float_onnx(model: &Model, path: &Path, options: &Options) -> Result<ExportResult> {
    let output = options.get_overwrite_policy().create_onnx_output(path)?;
    let bytes = encode_float_model(model, options.resolve_input_format(model)?);
    Ok(ExportResult { files: write_files(&[(&output, &bytes)])?, ..ExportResult::default() })
}

fn export_int8_onnx(model: &Model, path: &Path, options: &Options, listener: &dyn Listener) -> Result<ExportResult> {
    let output = options.get_overwrite_policy().create_onnx_output(path)?;
    let input_format = options.resolve_input_format(model)?;
    let (int8, accuracy) = quantize_model(model, Int8::calibrate, options, listener)?;
    let bytes = encode_int8_model(&int8, input_format);
    Ok(ExportResult {
        files: write_files(&[(&output, &bytes)])?,
        flash_bytes: Some(bytes.len()),
        ram_bytes: Some(fuse_for_quantization(model.graph()).compute_peak_element_count()),
        accuracy: Some(accuracy),
        ..ExportResult::default()
    })
}

fn export_tflite(model: &Model, path: &Path, options: &Options, listener: &dyn Listener) -> Result<ExportResult> {
    let output = options.get_overwrite_policy().create_tflite_output(path)?;
    let input_format = options.resolve_input_format(model)?;
    check_supported_ops(&model.description().preprocessor, input_format.size)?;
    let (quantized, accuracy) = quantize_model(model, TfliteModel::calibrate, options, listener)?;
    let TfliteFile { bytes, peak_tensor_bytes, operators } = quantized.encode(input_format);
    Ok(ExportResult {
        files: write_files(&[(&output, &bytes)])?,
        flash_bytes: Some(bytes.len()),
        ram_bytes: Some(peak_tensor_bytes),
        footprint: None,
        accuracy: Some(accuracy),
        tflite: Some(TfliteInterface { input_scales: InputScale::list_for_format(input_format), operators }),
    })
}

fn export_c(model: &Model, path: &Path, options: &Options, listener: &dyn Listener) -> Result<ExportResult> {
    let [header_file, source_file] = options.get_overwrite_policy().create_c_outputs(path)?;
    options.resolve_input_format(model)?;
    let program = CProgram::new(model, options.size)?;
    program.check_size()?;
    if !options.force {
        check_budget(model, program.footprint)?;
    }
    let (int8, accuracy) = quantize_model(model, Int8::calibrate, options, listener)?;
    let [header, source] =
        program.render(&int8, &header_file.path().file_stem().unwrap_or_default().to_string_lossy())?;
    Ok(ExportResult {
        files: write_files(&[(&header_file, header.as_bytes()), (&source_file, source.as_bytes())])?,
        flash_bytes: Some(program.footprint.flash_bytes),
        ram_bytes: Some(program.footprint.ram_bytes),
        footprint: Some(program.footprint),
        accuracy: Some(accuracy),
        tflite: None,
    })
}

/// Calibrates and scores int8 on the data of `options`, and rejects a large accuracy drop unless `force` is set.
fn quantize_model<C: Classifier>(
    model: &Model,
    calibrate: Calibrate<C>,
    options: &Options,
    listener: &dyn Listener,
) -> Result<(C, QuantizationAccuracy)> {
    let data = options.data.clone().ok_or_else(|| {
        let target = options.to;
        Error::invalid_argument(format!(
            "--to {target} needs images for calibration and scoring; add --data with the training data"
        ))
    })?;
    let (int8, accuracy) =
        calibration::quantize_and_evaluate(model, calibrate, &data.into_source(listener)?, listener)?;
    if !options.force {
        accuracy.check_accuracy_drop()?;
    }
    Ok((int8, accuracy))
}

/// Replaces all of `files` or none, and returns their paths.
fn write_files(files: &[(&AtomicFile, &[u8])]) -> Result<Vec<PathBuf>> {
    AtomicFile::write_all(files.iter().copied())?;
    Ok(files.iter().map(|(file, _)| file.path().into()).collect())
}

/// Rejects C that exceeds the model's `--flash` or `--ram`. Training checks those budgets without `--size`.
fn check_budget(model: &Model, actual: Footprint) -> Result<()> {
    let (training, base) = (&model.description().training, compute_model_footprint(model)?);
    let budgets = [
        ("--flash", training.max_flash_bytes, actual.flash_bytes, base.flash_bytes),
        ("--ram", training.max_ram_bytes, actual.ram_bytes, base.ram_bytes),
    ];
    for (flag, max_bytes, bytes, base_bytes) in budgets {
        let Some(max_bytes) = max_bytes.filter(|&max_bytes| bytes > max_bytes) else { continue };
        let resize_bytes = bytes.saturating_sub(base_bytes);
        let hint = match max_bytes.saturating_sub(resize_bytes) {
            _ if resize_bytes == 0 => "train again".into(),
            0 => "remove --size (the C then resizes any frame, more slowly)".into(),
            remaining_bytes => format!(
                "remove --size (the C then resizes any frame, more slowly), train again with {flag} {remaining_bytes} \
                 to leave {resize_bytes} bytes for the resize"
            ),
        };
        return Err(Error::limit_exceeded(format!(
            "the C export needs {bytes} bytes, over the {flag} {max_bytes} that the model was trained for; {hint}, or \
             add --force"
        )));
    }
    Ok(())
}
