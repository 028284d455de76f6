//! The `eval` job: scores a classifier or a restorer.

use serde_json::{Value, json};

use crate::data::{Data, EvalSplit, UnlabeledImages};
use crate::degrade::Chain;
use crate::error::{Error, Result, SkippedFile};
use crate::model::AnyModel;
use crate::predictor::{Classifier, LoadedModel, Predictor, SessionLifetime};
use crate::progress::Listener;
use crate::report::{RenderedReport, Report, RestorerReport};
use crate::score::{
    CorruptionBenchmark, Evaluation, RestorerEvaluation, UnknownClassMetrics, evaluate, evaluate_restorer,
    list_default_chains, load_eval_split, load_known_and_unknown_classes,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct EvalOptions<'a> {
    pub chains: &'a [Chain],
    /// Whether images of a class that the model lacks count as out of distribution. Otherwise they are an error.
    pub allows_unknown_classes: bool,
}

pub struct EvalResult {
    /// The split that was scored: `test`, `validation` or `all`.
    pub split: &'static str,
    pub skipped: Vec<SkippedFile>,
    pub metrics: TaskMetrics,
    pub benchmark: Option<CorruptionBenchmark>,
}

pub enum TaskMetrics {
    Classifier { evaluation: Evaluation },
    Restorer { evaluation: RestorerEvaluation, images: UnlabeledImages },
}

/// Scores the test split, or all images if there are no splits, under each of `chains`. If `chains` is empty, the
/// chains that the model was trained under are used.
pub fn score(model: &AnyModel, data: impl Into<Data>, chains: &[Chain], listener: &dyn Listener) -> Result<EvalResult> {
    score_with_options(model, data, &EvalOptions { chains, ..EvalOptions::default() }, listener)
}

/// Is [`score`] with all options of `eval`.
pub fn score_with_options(
    model: &AnyModel,
    data: impl Into<Data>,
    options: &EvalOptions,
    listener: &dyn Listener,
) -> Result<EvalResult> {
    match model {
        AnyModel::Classifier(model) => {
            score_classifier(&Predictor::for_one_job(model)?, data.into(), options, listener)
        }
        AnyModel::Restorer(_) if options.allows_unknown_classes => {
            Err(Error::invalid_argument("a restorer has no classes; remove --unknown"))
        }
        AnyModel::Restorer(restorer) => {
            let splits = data.into().into_unlabeled_splits(listener)?;
            let (images, split) = splits.select_eval_split();
            let mut evaluation = evaluate_restorer(restorer, images, options.chains, listener)?;
            evaluation.skipped.extend_from_slice(&splits.skipped);
            listener.on_skipped(&evaluation.skipped);
            let (skipped, images) = (evaluation.skipped.clone(), images.clone());
            Ok(EvalResult { split, skipped, metrics: TaskMetrics::Restorer { evaluation, images }, benchmark: None })
        }
    }
}

pub(super) fn score_classifier(
    classifier: &dyn Classifier,
    data: Data,
    &EvalOptions { chains, allows_unknown_classes }: &EvalOptions,
    listener: &dyn Listener,
) -> Result<EvalResult> {
    let source = data.into_source(listener)?;
    let (EvalSplit { dataset, split, mut skipped }, unknown_images) = if allows_unknown_classes {
        load_known_and_unknown_classes(classifier, &source, listener).map(|(known, unknown)| (known, Some(unknown)))?
    } else {
        (load_eval_split(classifier, &source, listener)?, None)
    };
    let training_split =
        match source.read_training_split(dataset.format(), &listener.with_task("reading the training split")) {
            Ok(training_split) => training_split,
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            // The training split only qualifies the score, so a failure to read it is reported and is not fatal.
            Err(error) => {
                let reason = format!("near-duplicates are not counted, as the training split cannot be read: {error}");
                skipped.push(SkippedFile::new(source.path(), reason));
                None
            }
        };
    listener.on_skipped(&skipped);
    let chains = if chains.is_empty() { &list_default_chains(classifier, &dataset) } else { chains };
    let mut evaluation = evaluate(classifier, &dataset, training_split.as_ref(), chains, listener)?;
    if let Some(images) = &unknown_images {
        for result in &mut evaluation.results {
            result.unknown = Some(UnknownClassMetrics::measure(classifier, images, &result.degrade, listener)?);
        }
    }
    listener.on_note("data", &source.describe_layout());
    Ok(EvalResult { split, skipped, metrics: TaskMetrics::Classifier { evaluation }, benchmark: None })
}

impl EvalResult {
    /// Returns what `eval --json` prints.
    pub fn json(&self) -> Value {
        let mut json = match &self.metrics {
            TaskMetrics::Classifier { evaluation } => json!(evaluation),
            TaskMetrics::Restorer { evaluation, .. } => json!(evaluation),
        };
        (json["split"], json["skipped"]) = (json!(self.split), json!(self.skipped));
        if let (Some(fields), Value::Object(benchmark)) = (json.as_object_mut(), json!(self.benchmark)) {
            fields.extend(benchmark);
        }
        json
    }

    /// Returns the report. `model` must be the one that was scored, and the two names go into the heading.
    pub fn render_report(
        &self,
        model: &LoadedModel,
        model_name: &str,
        data_name: &str,
        listener: &dyn Listener,
    ) -> Result<RenderedReport> {
        let Self { split, skipped, metrics, benchmark } = self;
        match (model.as_native(), metrics) {
            (_, TaskMetrics::Classifier { evaluation }) => {
                let (classifier, benchmark) =
                    (&*model.create_classifier(SessionLifetime::Transient)?, benchmark.as_ref());
                Report { model_name, data_name, split, skipped, classifier, evaluation, benchmark }.render(listener)
            }
            (Some(AnyModel::Restorer(restorer)), TaskMetrics::Restorer { evaluation, images }) => {
                let html =
                    RestorerReport { model_name, data_name, split, restorer, images, evaluation }.render_html()?;
                Ok(RenderedReport { html, data: Value::Null })
            }
            _ => Err(Error::invalid_argument("these metrics are of a model for another task; score this model first")),
        }
    }
}
