//! Studies, whose runs execute in this process or on remote workers.

use std::path::PathBuf;

use dimsight::error::{Error, Result};
use dimsight::fs::Destination;
use dimsight::study::{self, PendingRun, PreparedStudy, RemoteRun};
use pyo3::prelude::*;
use serde_json::json;

use crate::call_context::CallContext;
use crate::conversion::InputData;

#[pyclass(frozen, module = "dimsight._native")]
pub struct Study {
    study: PreparedStudy,
    pending_runs: Vec<PendingRun>,
}

#[pymethods]
impl Study {
    #[new]
    fn new(
        file: PathBuf,
        data: InputData,
        output: PathBuf,
        force: bool,
        shard: Option<&str>,
        context: CallContext,
    ) -> PyResult<Self> {
        context.run(|listener| {
            let (study, shard) = (study::Study::open(&file)?, shard.map(str::parse).transpose()?);
            let destination = Destination { force, ..output.into() };
            let source = study.open_source(data.0, listener)?;
            let study = study.prepare(&source, destination, shard, listener)?;
            listener.on_skipped(study.skipped());
            Ok(Self { pending_runs: study.list_pending_runs(), study })
        })
    }

    /// Returns each pending run as JSON, for `execute_remote_run`.
    fn list_remote_runs(&self) -> Vec<String> {
        self.pending_runs.iter().map(|run| json!(self.study.create_remote_run(run)).to_string()).collect()
    }

    fn record_result(&self, run_index: usize, result_json: &str, context: CallContext) -> PyResult<()> {
        context.run(|_| {
            let result = serde_json::from_str(result_json).map_err(|cause| convert_json_error("run result", cause))?;
            self.study.record_result(&self.pending_runs[run_index], &result).map(drop)
        })
    }

    /// Trains the pending runs if `should_train` is true, then writes the summary and returns it as JSON and Markdown.
    fn write_summary(&self, should_train: bool, context: CallContext) -> PyResult<(String, String)> {
        context.run(|listener| {
            let runs = if should_train { &self.pending_runs[..] } else { &[] };
            let summary = self.study.run(runs, listener, &|_, _| ())?;
            Ok((self.study.to_json(&summary, self.pending_runs.len()).to_string(), summary.to_markdown()))
        })
    }
}

/// Returns the result as JSON, for `Study::record_result`.
#[pyfunction]
pub fn execute_remote_run(run_json: &str, data: InputData, context: CallContext) -> PyResult<String> {
    context.run(|listener| -> Result<_> {
        let run: RemoteRun = serde_json::from_str(run_json).map_err(|cause| convert_json_error("remote run", cause))?;
        Ok(json!(run.run(&run.open_source(data.0, listener)?, listener)?).to_string())
    })
}

fn convert_json_error(subject: &str, cause: serde_json::Error) -> Error {
    Error::invalid_data(format!(
        "cannot parse the {subject} ({cause}); install the same dimsight version on all workers"
    ))
    .with_source(cause)
}
