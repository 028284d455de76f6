//! Classifiers, restorers and their evaluation results.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use dimsight::data::{Array, Data, Images};
use dimsight::error::{Error, Result};
use dimsight::export::{Options, export};
use dimsight::fs::{AtomicFile, FileKind, NO_INPUTS};
use dimsight::job::{self, BenchmarkOptions, EvalOptions, Order};
use dimsight::model::{AnyModel, Restorer, Task};
use dimsight::predictor::{Classifier, LoadedModel, OnnxOptions, SessionLifetime, classify_images};
use dimsight::progress::Listener;
use dimsight::report;
use dimsight_cli::keywords::{Keywords, parse_keywords};
use dimsight_cli::options::{ExportOptions, OnnxFlags, RecordingFlags, TilingOptions, TrainOptions, parse_chains};
use numpy::PyArray1;
use pyo3::prelude::*;
use serde_json::json;

use crate::call_context::CallContext;
use crate::conversion::{InputData, InputImage, InputImages, OutputArray, to_output_array, to_py_error};

/// The maximum element count of an array whose prediction runs inline, without progress or cancellation.
const MAX_INLINE_ELEMENTS: usize = 1 << 20;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

#[pyclass(frozen, module = "dimsight._native")]
pub struct Model {
    model: LoadedModel,
    /// The file that the model was read from or trained to. Exports and reports must not overwrite it.
    path: Option<PathBuf>,
    predictor: OnceLock<Arc<dyn Classifier + Send>>,
}

#[pymethods]
impl Model {
    /// Returns the model, and the training summary as JSON.
    #[staticmethod]
    fn train(
        data: InputData,
        real: Option<InputData>,
        output: Option<PathBuf>,
        keywords: Keywords,
        context: CallContext,
    ) -> PyResult<(Self, String)> {
        context.run(|listener| {
            let options = parse_keywords::<TrainOptions>(keywords)?;
            let request = Order { real: real.map(|real| real.0), output: output.clone(), ..options.to_order()? };
            let result = job::train(data.0, request, listener)?;
            let summary = result.to_json().to_string();
            Ok((Self::new(result.model.into(), output), summary))
        })
    }

    /// `classes` and `keywords` are the options for an ONNX file.
    #[staticmethod]
    fn read(path: PathBuf, classes: Option<Vec<String>>, keywords: Keywords, context: CallContext) -> PyResult<Self> {
        let model = context.run(|listener| {
            let options = parse_keywords::<OnnxFlags>(keywords)?.to_options()?;
            LoadedModel::read(&path, &OnnxOptions { classes: classes.or(options.classes), ..options }, listener)
        })?;
        Ok(Self::new(model, Some(path)))
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8], context: CallContext) -> PyResult<Self> {
        Ok(Self::new(context.run(|_| AnyModel::from_bytes(bytes))?.into(), None))
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.as_native().map(AnyModel::to_bytes).map_err(to_py_error)
    }

    fn save(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        py.detach(|| AtomicFile::new(path, FileKind::MODEL, force, NO_INPUTS)?.write(&self.as_native()?.to_bytes()))
            .map_err(to_py_error)
    }

    fn to_metadata_json(&self) -> String {
        let model = match &self.model {
            LoadedModel::Native(model) => &**model,
            LoadedModel::Onnx(model) => {
                return json!({ "task": Task::Classify, "classes": model.classes() }).to_string();
            }
        };
        let (mut json, task) = match model {
            AnyModel::Classifier(model) => (json!(model.description()), Task::Classify),
            AnyModel::Restorer(restorer) => (json!(restorer.description()), Task::Restore),
        };
        json["task"] = json!(task);
        json["parameters"] = model.count_parameters().into();
        json.to_string()
    }

    /// Returns the probabilities of all images, concatenated, and their out-of-distribution flags. If `is_batch` is
    /// true, the first axis of an array is the batch axis, even if its shape also fits a single image.
    fn predict_images<'py>(
        &self,
        images: InputImages,
        is_batch: bool,
        context: CallContext<'py>,
    ) -> PyResult<(Vector<'py, f32>, Vector<'py, bool>)> {
        let is_small = |array: &Array| array.shape().iter().product::<usize>() <= MAX_INLINE_ELEMENTS;
        let runs_inline = matches!(&images.0, Images::Batch(array) if is_small(array));
        let images = match images.0 {
            Images::Batch(array) if !is_batch => Images::BatchOrSingle(array),
            images => images,
        };
        let predict_batch = |listener: &dyn Listener| classify_images(self.get_predictor()?, &images, listener);
        let batch = if runs_inline { context.run_inline(predict_batch) } else { context.run(predict_batch) }?;
        Ok((
            PyArray1::from_vec(context.py(), batch.probabilities),
            PyArray1::from_vec(context.py(), batch.out_of_distribution),
        ))
    }

    fn restore_image<'py>(
        &self,
        image: InputImage,
        keywords: Keywords,
        context: CallContext<'py>,
    ) -> PyResult<OutputArray<'py>> {
        let array = context.run(|_| {
            let tiling = parse_keywords::<TilingOptions>(keywords)?.to_tiling();
            Ok(Array::from_frame(&self.as_restorer()?.restore_image(&image.0, tiling)?))
        })?;
        to_output_array(context.py(), array)
    }

    /// `benchmark` is whether to run the corruption benchmark, and its baseline.
    fn evaluate(
        &self,
        data: InputData,
        chains: Vec<String>,
        unknown: bool,
        benchmark: (bool, Option<Py<Self>>),
        keywords: Keywords,
        context: CallContext,
    ) -> PyResult<EvalResult> {
        let data_path = data.0.path().map(Into::into);
        let result = context.run(|listener| {
            let options = EvalOptions { chains: &parse_chains(&chains)?, allows_unknown_classes: unknown };
            let data = data.0.with_recording_options(parse_keywords::<RecordingFlags>(keywords)?.to_options());
            let baseline = benchmark.1.as_ref().map(|baseline| &baseline.get().model);
            let benchmark = benchmark.0.then_some(BenchmarkOptions { baseline });
            job::score_loaded_model(&self.model, data, &options, benchmark, listener)
        })?;
        Ok(EvalResult { result, data_path })
    }

    /// Returns the export summary as JSON.
    fn export(
        &self,
        path: PathBuf,
        data: Option<InputData>,
        keywords: Keywords,
        context: CallContext,
    ) -> PyResult<String> {
        context.run(|listener| {
            let options = parse_keywords::<ExportOptions>(keywords)?.to_options();
            let options = Options { data: data.map(|data| data.0), model_file: self.path.clone(), ..options };
            let result = export(self.as_native()?.as_classifier()?, &path, &options, listener)?;
            Ok(result.to_json().to_string())
        })
    }
}

impl Model {
    fn new(model: LoadedModel, path: Option<PathBuf>) -> Self {
        Self { model, path, predictor: OnceLock::new() }
    }

    fn get_predictor(&self) -> Result<&dyn Classifier> {
        if let Some(predictor) = self.predictor.get() {
            return Ok(&**predictor);
        }
        // Construction runs parallel work, which could deadlock inside `get_or_init`.
        let predictor = self.model.create_classifier(SessionLifetime::Persistent)?;
        Ok(&**self.predictor.get_or_init(|| predictor))
    }

    fn as_native(&self) -> Result<&AnyModel> {
        let create_error =
            || Error::invalid_argument("an ONNX model can only predict and be evaluated; use a dimsight model");
        self.model.as_native().ok_or_else(create_error)
    }

    pub fn as_restorer(&self) -> Result<&Restorer> {
        match self.as_native()? {
            AnyModel::Restorer(restorer) => Ok(restorer),
            AnyModel::Classifier(_) => {
                Err(Error::invalid_argument("expected a restorer, but the model is a classifier"))
            }
        }
    }
}

#[pyclass(frozen, module = "dimsight._native")]
pub struct EvalResult {
    result: job::EvalResult,
    /// The evaluated dataset, which a report must not overwrite.
    data_path: Option<PathBuf>,
}

#[pymethods]
impl EvalResult {
    fn to_json(&self) -> String {
        self.result.json().to_string()
    }

    /// Returns the report as HTML and its data as JSON, and also writes the HTML to `path` if that is given.
    fn render_report(
        &self,
        model: &Model,
        data_name: &str,
        path: Option<PathBuf>,
        force: bool,
        context: CallContext,
    ) -> PyResult<(String, String)> {
        context.run(|listener| {
            let (model_path, data) = (model.path.as_deref(), self.data_path.as_ref().map(Data::from));
            let report_file = path
                .map(|path| report::create_output(&path, model_path.as_slice(), data.as_ref(), force))
                .transpose()?;
            let model_name = model_path.map_or("a model".into(), |path| path.to_string_lossy());
            let report = self.result.render_report(&model.model, &model_name, data_name, listener)?;
            if let Some(file) = report_file {
                file.write(report.html.as_bytes())?;
            }
            Ok((report.html, report.data.to_string()))
        })
    }
}
