//! One run of a study, serialized for a worker process.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cache::{CacheKeys, RunOutput};
use super::data::StudyData;
use super::grid::RunGroup;
use super::plan::Study;
use crate::data::{Data, Source};
use crate::error::Result;
use crate::progress::Listener;

/// Everything that a worker needs besides the data. The worker reads no study file, and writes no files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteRun {
    #[serde(rename = "name")]
    pub(super) study_name: PathBuf,
    #[serde(rename = "text")]
    pub(super) study_text: String,
    #[serde(rename = "key")]
    pub(super) cache_key: String,
}

impl RemoteRun {
    /// See [`Study::open_source`].
    pub fn open_source(&self, data: impl Into<Data>, listener: &dyn Listener) -> Result<Source> {
        Study::parse(&self.study_name, &self.study_text)?.open_source(data, listener)
    }

    pub fn run(&self, source: &Source, listener: &dyn Listener) -> Result<RunOutput> {
        let study = Study::parse(&self.study_name, &self.study_text)?;
        let data = StudyData::load(source, &study, listener)?;
        let keys = CacheKeys::new(data.hash_contents(), &study.run_groups);
        let mut runs = study.run_groups.iter().flat_map(RunGroup::iter_runs);
        let Some(settings) = runs.find(|settings| keys.compute_key(settings) == self.cache_key) else {
            let message = "a worker has different data at this path, or a different version of dimsight; \
                           use the same data and version on all workers";
            return Err(source.create_error(message));
        };
        data.train_and_evaluate(&study, &settings, listener)
    }
}
