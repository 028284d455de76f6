//! The cached results of a study, aggregated over seeds.

use serde::Serialize;

use super::cache::{ResultCache, RunResult};
use super::data::StudyData;
use super::file::PublishedMetrics;
use super::grid::{RunGroup, describe_degradation, describe_input};
use super::plan::Study;
use crate::degrade::Chain;
use crate::model::Method;
use crate::train::Settings;

#[derive(Clone, Debug, Serialize)]
pub struct StudySummary {
    pub title: String,
    /// The evaluation split: `test` or `validation`.
    pub split: &'static str,
    #[serde(rename = "training_images")]
    pub training_image_count: usize,
    #[serde(rename = "scored_images")]
    pub eval_image_count: usize,
    /// The citation for the published metrics of the rows, if they apply to this data set.
    pub paper: Option<String>,
    /// Whether the study has published metrics that apply to a different data set.
    #[serde(rename = "paper_left_out")]
    pub is_paper_excluded: bool,
    /// The chains under which every run is also scored.
    pub eval_degrade: Vec<Chain>,
    pub rows: Vec<SummaryRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SummaryRow {
    pub name: String,
    pub net: String,
    /// The number of trained parameters, or `None` until a run has finished.
    #[serde(rename = "parameters")]
    pub parameter_count: Option<usize>,
    pub input: String,
    pub degrade: String,
    pub method: Method,
    pub pretrain_degrade: Option<String>,
    pub top1: Option<MeanStd>,
    pub top5: Option<MeanStd>,
    /// There is one entry for each of [`StudySummary::eval_degrade`].
    pub eval_top1: Vec<Option<MeanStd>>,
    pub paper: PublishedMetrics,
    pub runs: Vec<RunSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunSummary {
    pub seed: u64,
    pub key: String,
    /// The result, or `None` if the run has not been executed.
    pub outcome: Option<RunResult>,
    /// The path of the kept model, if there is one.
    pub model: Option<String>,
}

/// Statistics of a metric over the finished runs of a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct MeanStd {
    pub mean: f64,
    /// The sample standard deviation, or `None` for a single run.
    #[serde(rename = "deviation")]
    pub std: Option<f64>,
}

impl StudySummary {
    pub(super) fn new(study: &Study, data: &StudyData, cache: &ResultCache) -> Self {
        let paper = study.paper.as_ref().filter(|paper| data.matches_paper(paper));
        Self {
            title: study.title.clone(),
            split: data.eval_split_name,
            training_image_count: data.splits.train.len(),
            eval_image_count: data.eval_dataset.len(),
            paper: paper.map(|paper| paper.source.clone()),
            is_paper_excluded: study.paper.is_some() && paper.is_none(),
            eval_degrade: study.eval_chains.clone(),
            rows: study
                .run_groups
                .iter()
                .map(|group| SummaryRow::new(group, cache, &study.eval_chains, paper.is_some()))
                .collect(),
        }
    }

    pub(super) fn iter_runs(&self) -> impl Iterator<Item = (&SummaryRow, &RunSummary)> {
        self.rows.iter().flat_map(|row| row.runs.iter().map(move |run| (row, run)))
    }
}

impl SummaryRow {
    fn new(group: &RunGroup, cache: &ResultCache, eval_chains: &[Chain], includes_paper: bool) -> Self {
        let summarize_run = |run: Settings| RunSummary {
            key: cache.get_key(&run),
            outcome: cache.read_result(&run),
            model: Some(cache.get_model_path(&run))
                .filter(|path| path.is_file())
                .map(|path| path.display().to_string()),
            seed: run.seed,
        };
        let (runs, settings): (Vec<_>, _) = (group.iter_runs().map(summarize_run).collect(), &group.settings);
        let (top1, top5): (Vec<_>, Vec<_>) = runs.iter().filter_map(RunSummary::accuracies).unzip();
        let aggregate_top1 =
            |chain| MeanStd::from_values(&Vec::from_iter(runs.iter().filter_map(|run| run.find_top1(chain))));
        let pretrain_degrade =
            settings.pretrain_degrade.as_ref().map_or_else(|| describe_degradation(settings), ToString::to_string);
        Self {
            name: group.name.clone(),
            net: settings.net.to_string(),
            parameter_count: runs.iter().find_map(RunSummary::parameter_count),
            input: describe_input(settings),
            degrade: describe_degradation(settings),
            method: settings.resolve_method(),
            pretrain_degrade: (settings.resolve_method() != Method::Scratch).then_some(pretrain_degrade),
            top1: MeanStd::from_values(&top1),
            top5: MeanStd::from_values(&top5),
            eval_top1: eval_chains.iter().map(aggregate_top1).collect(),
            paper: if includes_paper { group.paper } else { PublishedMetrics::default() },
            runs,
        }
    }

    pub(super) fn count_runs(&self, status: &str) -> usize {
        self.runs.iter().filter(|run| run.status() == status).count()
    }

    /// Formats one of this row's metrics. If no run has finished, the text says why.
    pub(super) fn format_metric(&self, metric: Option<MeanStd>) -> String {
        match metric {
            Some(MeanStd { mean, std: Some(std) }) => format!("{mean:.2} ± {std:.2}"),
            Some(MeanStd { mean, std: None }) => format!("{mean:.2}"),
            None if self.count_runs("diverged") < self.runs.len() => "missing".into(),
            None => "diverged".into(),
        }
    }
}

impl RunSummary {
    /// Returns the top-1 and top-5 accuracies of a finished run.
    pub fn accuracies(&self) -> Option<(f64, f64)> {
        match self.outcome {
            Some(RunResult::Finished { top1, top5, .. }) => Some((top1, top5)),
            _ => None,
        }
    }

    pub(super) fn find_top1(&self, chain: &Chain) -> Option<f64> {
        self.outcome.as_ref()?.find_top1(chain)
    }

    fn parameter_count(&self) -> Option<usize> {
        match self.outcome {
            Some(RunResult::Finished { parameter_count, .. }) => Some(parameter_count),
            _ => None,
        }
    }

    pub fn status(&self) -> &'static str {
        match self.outcome {
            Some(RunResult::Finished { .. }) => "finished",
            Some(RunResult::Diverged { .. }) => "diverged",
            None => "missing",
        }
    }
}

impl MeanStd {
    fn from_values(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (!values.is_empty()).then(|| Self { mean, std: (count > 1.0).then(|| (sum_of_squares / (count - 1.0)).sqrt()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_std_uses_sample_standard_deviation() {
        assert_eq!(MeanStd::from_values(&[48.0, 50.0, 52.0]), Some(MeanStd { mean: 50.0, std: Some(2.0) }));
        assert_eq!(MeanStd::from_values(&[48.0]), Some(MeanStd { mean: 48.0, std: None }));
        assert_eq!(MeanStd::from_values(&[]), None);
    }
}
