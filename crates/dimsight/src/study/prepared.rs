//! Execution of a study's pending runs, and writing of its output files.

use std::collections::HashSet;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::cache::{CacheKeys, ResultCache, RunOutput, RunResult};
use super::data::StudyData;
use super::matrix::{MATRIX_FILE, list_curve_names};
use super::plan::{Study, locate_error};
use super::plots::PLOT_FILE;
use super::remote_run::RemoteRun;
use super::shard::Shard;
use super::summary::StudySummary;
use super::tables::{CSV_FILE, MARKDOWN_FILE};
use crate::backend::select_backend;
use crate::data::Source;
use crate::error::{Error, Result, SkippedFile};
use crate::fs::{AtomicFile, Destination, FileKind};
use crate::model::Model;
use crate::progress::{Listener, ProgressEvent};
use crate::train::{Settings, validate_training};

type SummaryRenderer = Box<dyn Fn(&StudySummary) -> String + Send + Sync>;

/// The file name suffix, the kind and the renderer of an output file.
type OutputSpec = (&'static str, FileKind, fn(&StudySummary) -> String);

const OUTPUTS: [OutputSpec; 4] = [
    (".md", MARKDOWN_FILE, StudySummary::to_markdown),
    (".csv", CSV_FILE, StudySummary::to_csv),
    ("-top1.svg", PLOT_FILE, |summary| summary.plot_accuracy("Top-1", |row| (row.top1, row.paper.top1))),
    ("-top5.svg", PLOT_FILE, |summary| summary.plot_accuracy("Top-5", |row| (row.top5, row.paper.top5))),
];

/// The additional output of a study with several networks.
const PARAMETER_PLOT: OutputSpec = ("-parameters.svg", PLOT_FILE, StudySummary::plot_accuracy_by_parameters);

/// The additional output of a study with `eval-degrade`.
const MATRIX: OutputSpec = ("-matrix.csv", MATRIX_FILE, StudySummary::to_matrix_csv);

/// A study whose settings, data and output paths have been validated.
pub struct PreparedStudy {
    study: Study,
    data: StudyData,
    cache: ResultCache,
    shard: Option<Shard>,
    outputs: Vec<(AtomicFile, SummaryRenderer)>,
}

/// A run that has no cached result.
pub struct PendingRun {
    pub name: String,
    settings: Settings,
}

impl Study {
    /// Loads `source`, and validates every run against it. `directory` is a path, or a [`Destination`] to set `force`.
    pub fn prepare(
        self,
        source: &Source,
        directory: impl Into<Destination>,
        shard: Option<Shard>,
        listener: &dyn Listener,
    ) -> Result<PreparedStudy> {
        let mut directory = directory.into();
        directory.inputs.extend(source.list_files().into_iter().chain([self.path.clone()]));
        // An overwrite conflict is reported before the data is read, and before anything is created.
        let outputs = directory.path.is_dir().then(|| self.create_outputs(&directory, shard)).transpose()?;
        let data = StudyData::load(source, &self, listener)?;
        let backend = select_backend()?;
        for group in &self.run_groups {
            validate_training(&data.splits, &group.settings, &*backend)
                .map_err(|error| locate_error(&self.path, group.line_number, error))?;
        }
        let cache = ResultCache::create(&directory.path, CacheKeys::new(data.hash_contents(), &self.run_groups))?;
        let outputs = outputs.map_or_else(|| self.create_outputs(&directory, shard), Ok)?;
        Ok(PreparedStudy { study: self, data, cache, shard, outputs })
    }

    fn create_outputs(
        &self,
        directory: &Destination,
        shard: Option<Shard>,
    ) -> Result<Vec<(AtomicFile, SummaryRenderer)>> {
        let stem = shard.map_or(self.name.clone(), |shard| format!("{}.{shard}", self.name));
        let create_output = |(suffix, kind, renderer): (String, FileKind, SummaryRenderer)| {
            let path = directory.path.join(format!("{stem}{suffix}"));
            Ok((AtomicFile::new(path, kind, directory.force, &directory.inputs)?, renderer))
        };
        let has_several_nets =
            self.run_groups.iter().any(|group| group.settings.net != self.run_groups[0].settings.net);
        let optional = [has_several_nets.then_some(PARAMETER_PLOT), (!self.eval_chains.is_empty()).then_some(MATRIX)];
        let specs = OUTPUTS.into_iter().chain(optional.into_iter().flatten());
        let specs = specs.map(|(suffix, kind, renderer)| (suffix.into(), kind, Box::new(renderer) as SummaryRenderer));
        let curves = list_curve_names(&self.eval_chains).into_iter().map(|name| {
            (
                format!("-severity-{name}.svg"),
                PLOT_FILE,
                Box::new(move |summary: &StudySummary| summary.plot_severity_curve(&name)) as _,
            )
        });
        specs.chain(curves).map(create_output).collect()
    }
}

impl PreparedStudy {
    pub fn skipped(&self) -> &[SkippedFile] {
        &self.data.splits.skipped
    }

    /// Lists the distinct runs of this shard that have no complete cached result.
    pub fn list_pending_runs(&self) -> Vec<PendingRun> {
        let mut seen_keys = HashSet::new();
        let runs = self.study.run_groups.iter().flat_map(|group| {
            group
                .iter_runs()
                .map(|settings| PendingRun { name: format!("{}, seed {}", group.name, settings.seed), settings })
        });
        // Sharding precedes the cache lookup, so that the assignment is independent of each shard's cache.
        runs.filter(|run| seen_keys.insert(self.cache.get_key(&run.settings)))
            .enumerate()
            .filter(|(index, _)| self.shard.is_none_or(|shard| shard.contains_run(*index)))
            .map(|(_, run)| run)
            .filter(|run| !self.is_complete(&run.settings))
            .collect()
    }

    /// A cached run may lack scores or a model that the study has asked for since.
    fn is_complete(&self, settings: &Settings) -> bool {
        self.cache.read_result(settings).is_some_and(|result| {
            let has_scores = self.study.eval_chains.iter().all(|chain| result.find_top1(chain).is_some());
            let has_model = !self.study.keeps_models || self.cache.get_model_path(settings).is_file();
            matches!(result, RunResult::Diverged { .. }) || (has_scores && has_model)
        })
    }

    /// Scores the run's kept model if there is one, and otherwise trains it.
    fn execute_run(&self, settings: &Settings, listener: &dyn Listener) -> Result<RunOutput> {
        let model_path = self.cache.get_model_path(settings);
        match self.cache.read_result(settings) {
            Some(RunResult::Finished { seconds, .. }) if model_path.is_file() => {
                let result = self.data.evaluate_model(&self.study, &Model::read(model_path)?, seconds, listener)?;
                Ok(RunOutput { result, model: None })
            }
            _ => self.data.train_and_evaluate(&self.study, settings, listener),
        }
    }

    /// Executes `runs`, and calls `on_result` after each. The output files are written first, and again after each run.
    pub fn run(
        &self,
        runs: &[PendingRun],
        listener: &dyn Listener,
        on_result: &dyn Fn(&str, &RunResult),
    ) -> Result<StudySummary> {
        let mut summary = self.write_summary()?;
        for (index, run) in runs.iter().enumerate() {
            let run_label = format!("run {} of {}", index + 1, runs.len());
            // An unwritable cache entry must fail before the training.
            self.cache.create_entry_file(&run.settings)?;
            let run_listener = listener.intercept_progress(|event| {
                listener.on_progress(ProgressEvent { task: &format!("{run_label}, {}", event.task), ..event });
            });
            let output = self.execute_run(&run.settings, &run_listener)?;
            summary = self.record_result(run, &output)?;
            on_result(&format!("{run_label} ({})", run.name), &output.result);
        }
        Ok(summary)
    }

    /// Describes `run` for execution in another process. Pass its result to [`Self::record_result`].
    pub fn create_remote_run(&self, run: &PendingRun) -> RemoteRun {
        RemoteRun {
            study_name: self.study.name.clone().into(),
            study_text: self.study.text.clone(),
            cache_key: self.cache.get_key(&run.settings),
        }
    }

    /// Caches the `output` of `run`, and rewrites the output files.
    pub fn record_result(&self, run: &PendingRun, output: &RunOutput) -> Result<StudySummary> {
        if let Some(model) = &output.model {
            let bytes = BASE64_STANDARD.decode(model).map_err(Error::invalid_data)?;
            AtomicFile::create(self.cache.get_model_path(&run.settings))?.write(&bytes)?;
        }
        self.cache.write_result(&run.settings, &output.result)?;
        self.write_summary()
    }

    /// Returns the output of `study --json`. `trained_count` is the number of runs that this invocation executed.
    pub fn to_json(&self, summary: &StudySummary, trained_count: usize) -> Value {
        let files: Vec<_> = self.list_output_files().iter().map(|file| file.display().to_string()).collect();
        let mut json = json!(summary);
        json["trained"] = json!(trained_count);
        json["files"] = json!(files);
        json["skipped"] = json!(self.skipped());
        json
    }

    /// Lists the paths of the Markdown table, the CSV file and the plots.
    pub fn list_output_files(&self) -> Vec<PathBuf> {
        self.outputs.iter().map(|(output, _)| output.path().into()).collect()
    }

    fn write_summary(&self) -> Result<StudySummary> {
        let summary = StudySummary::new(&self.study, &self.data, &self.cache);
        self.outputs.iter().try_for_each(|(output, renderer)| output.write(renderer(&summary).as_bytes()))?;
        Ok(summary)
    }
}
