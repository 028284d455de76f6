//! The `demo` job: trains one model on clean built-in images and one on degraded ones, and scores both.

use crate::backend::select_backend;
use crate::data::load_sample_dataset;
use crate::degrade::Chain;
use crate::error::Result;
use crate::model::Model;
use crate::predictor::Predictor;
use crate::progress::Listener;
use crate::report::Report;
use crate::score::{Evaluation, evaluate};
use crate::train::{CheckpointFile, Settings, train};

const CHAIN: &str = "salt-pepper:0.5";
const EPOCH_COUNT: usize = 4;

pub struct DemoResult {
    /// Either `clean` or `degraded`.
    pub training_condition: &'static str,
    pub model: Model,
    /// The results on the clean test images, then on the degraded ones.
    pub evaluation: Evaluation,
}

impl DemoResult {
    /// Returns the HTML report.
    pub fn render_report(&self, listener: &dyn Listener) -> Result<String> {
        let Self { training_condition, model, evaluation } = self;
        let (model_name, classifier) = (&format!("{training_condition}.safetensors"), &Predictor::for_one_job(model)?);
        let (data_name, split) = ("Fashion-MNIST", "test");
        let report = Report { model_name, data_name, split, skipped: &[], classifier, evaluation, benchmark: None };
        Ok(report.render(listener)?.html)
    }
}

pub fn run_demo(listener: &dyn Listener) -> Result<Vec<DemoResult>> {
    let (splits, chains, backend) = (load_sample_dataset()?, [Chain::default(), CHAIN.parse()?], select_backend()?);
    let test_split = splits.test.as_ref().expect("the sample has a test split");
    let train_and_score = |(training_condition, chain): (&'static str, &Chain)| {
        let task = format!("training on {training_condition} images");
        let settings = Settings { degrade: vec![chain.clone()], epochs: Some(EPOCH_COUNT), ..Settings::default() };
        let model = train(&splits, &settings, &*backend, &CheckpointFile::default(), &listener.with_task(&task))?.model;
        let evaluation = evaluate(&Predictor::for_one_job(&model)?, test_split, None, &chains, listener)?;
        Ok(DemoResult { training_condition, model, evaluation })
    };
    ["clean", "degraded"].into_iter().zip(&chains).map(train_and_score).collect()
}
