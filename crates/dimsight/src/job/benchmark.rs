//! The `eval` job for any model file, with or without the corruption benchmark.

use dimsight_nn::SessionLifetime;

use super::score::{EvalOptions, EvalResult, TaskMetrics, score_classifier, score_with_options};
use crate::data::{CorruptedSet, Data, EvalSplit};
use crate::error::{Error, Result};
use crate::predictor::LoadedModel;
use crate::progress::Listener;
use crate::score::{BenchmarkRunner, Evaluation};

#[derive(Clone, Copy, Default)]
pub struct BenchmarkOptions<'a> {
    /// The model to whose errors mCE is relative.
    pub baseline: Option<&'a LoadedModel>,
}

/// Is [`score_with_options`] for an ONNX classifier too. With `benchmark`, it also scores the corruptions of `data`,
/// or only the stored ones if `data` has the layout of CIFAR-10-C or ImageNet-C.
pub fn score_loaded_model(
    model: &LoadedModel,
    data: impl Into<Data>,
    options: &EvalOptions,
    benchmark: Option<BenchmarkOptions>,
    listener: &dyn Listener,
) -> Result<EvalResult> {
    let data = data.into();
    let sets = data.path().map(CorruptedSet::find_all).unwrap_or_default();
    let Some(BenchmarkOptions { baseline }) = benchmark else {
        return match (data.path(), model) {
            (Some(path), _) if sets.len() > 1 => {
                Err(Error::invalid_file(path, "this is a set of corruptions; add --benchmark corruptions"))
            }
            (_, LoadedModel::Native(model)) => score_with_options(model, data, options, listener),
            (_, LoadedModel::Onnx(classifier)) => score_classifier(&**classifier, data, options, listener),
        };
    };
    let classifier = model.create_classifier(SessionLifetime::Transient)?;
    let baseline = baseline.map(|baseline| baseline.create_classifier(SessionLifetime::Transient)).transpose()?;
    let runner =
        BenchmarkRunner { classifier: &*classifier, baseline: baseline.as_deref().map(|model| model as _), listener };
    if sets.is_empty() {
        let mut result = score_classifier(&*classifier, data, options, listener)?;
        if let TaskMetrics::Classifier { evaluation } = &result.metrics {
            result.benchmark = Some(runner.score_generated(&evaluation.dataset)?);
        }
        return Ok(result);
    }
    if !options.chains.is_empty() || options.allows_unknown_classes {
        return Err(Error::invalid_argument("a set of corruptions is scored as it is; remove --degrade and --unknown"));
    }
    let (benchmark, EvalSplit { dataset, split, skipped }) = runner.score_stored(&sets)?;
    listener.on_skipped(&skipped);
    let evaluation = Evaluation { results: Vec::new(), excluded_count: 0, near_duplicate_count: None, dataset };
    Ok(EvalResult { split, skipped, metrics: TaskMetrics::Classifier { evaluation }, benchmark: Some(benchmark) })
}
