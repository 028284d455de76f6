//! Metrics for classifiers and restorers.

mod benchmark;
mod evaluation;
mod image_quality;
mod intervals;
mod metrics;
mod restorer;
mod unknown;

pub(crate) use benchmark::BenchmarkRunner;
pub use benchmark::{CorruptionBenchmark, CorruptionScore, compute_corruption_error, compute_mean_top1};
pub(crate) use evaluation::score_images;
pub use evaluation::{
    Evaluation, degrade_sample, evaluate, exclude_training_samples, list_default_chains, load_eval_split,
};
pub use image_quality::{psnr, ssim};
pub(crate) use intervals::compute_mean_interval;
pub use metrics::{ClassMetrics, ClassificationMetrics, SamplePrediction, UnknownClassMetrics, best_class};
pub(crate) use restorer::RestorationSample;
pub use restorer::{ImageQualityMetrics, RestorationResult, RestorerEvaluation, evaluate_restorer};
pub(crate) use unknown::load_known_and_unknown_classes;
