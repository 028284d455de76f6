//! The cache of run results: one JSON file for each run, named by a hash of everything that determines its result.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use super::grid::{RunGroup, describe_degradation, describe_input};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::fs::AtomicFile;
use crate::model::{BackboneChoice, ValidationMetadata};
use crate::train::Settings;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum RunResult {
    Finished {
        top1: f64,
        top5: f64,
        #[serde(rename = "parameters")]
        parameter_count: usize,
        seconds: f64,
        #[serde(default)]
        validation: Option<ValidationMetadata>,
        /// The accuracy under each chain of `eval-degrade`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        eval_scores: Vec<ChainScore>,
    },
    Diverged {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainScore {
    pub degrade: Chain,
    pub top1: f64,
}

/// What a run gives to the process that records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunOutput {
    pub result: RunResult,
    /// The model file in Base64, if the study keeps models.
    pub(super) model: Option<String>,
}

impl RunResult {
    pub fn find_top1(&self, chain: &Chain) -> Option<f64> {
        let Self::Finished { eval_scores, .. } = self else { return None };
        eval_scores.iter().find(|score| score.degrade == *chain).map(|score| score.top1)
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Finished { top1, top5, seconds, .. } => write!(f, "top-1 {top1:.2}, top-5 {top5:.2}, {seconds:.0} s"),
            Self::Diverged { reason } => write!(f, "diverged: {reason}"),
        }
    }
}

pub(super) struct ResultCache {
    directory: PathBuf,
    keys: CacheKeys,
}

impl ResultCache {
    pub fn create(output_directory: &Path, keys: CacheKeys) -> Result<Self> {
        if output_directory.is_file() {
            let message = "this is a file, expected a directory; use another output path";
            return Err(Error::invalid_file(output_directory, message));
        }
        let directory = output_directory.join("runs");
        fs::create_dir_all(&directory).map_err(|cause| Error::io(&directory, cause))?;
        Ok(Self { directory, keys })
    }

    pub fn get_key(&self, settings: &Settings) -> String {
        self.keys.compute_key(settings)
    }

    /// Returns the cached result. An unreadable or corrupt entry is a cache miss, so its run is repeated.
    pub fn read_result(&self, settings: &Settings) -> Option<RunResult> {
        serde_json::from_slice(&fs::read(self.get_entry_path(settings)).ok()?).ok()
    }

    pub fn create_entry_file(&self, settings: &Settings) -> Result<AtomicFile> {
        AtomicFile::create(self.get_entry_path(settings))
    }

    /// Writes a cache entry. Its `run` field is informational, and is never read.
    pub fn write_result(&self, settings: &Settings, result: &RunResult) -> Result<()> {
        let mut entry = json!(result);
        entry["run"] = json!({
            "dimsight": VERSION,
            "data": format!("{:032x}", self.keys.data_hash),
            "net": settings.net.to_string(),
            "input": describe_input(settings),
            "degrade": describe_degradation(settings),
            "method": settings.resolve_method(),
            "pretrain_degrade": settings.pretrain_degrade,
            "seed": settings.seed,
        });
        self.create_entry_file(settings)?.write(format!("{entry:#}\n").as_bytes())
    }

    pub fn get_model_path(&self, settings: &Settings) -> PathBuf {
        self.get_entry_path(settings).with_extension("safetensors")
    }

    fn get_entry_path(&self, settings: &Settings) -> PathBuf {
        self.directory.join(self.get_key(settings) + ".json")
    }
}

/// The hashes of a study's inputs, from which the key of each run follows.
pub(super) struct CacheKeys {
    data_hash: u128,
    /// The hash of each backbone and sensor path's content.
    path_hashes: HashMap<PathBuf, u128>,
}

impl CacheKeys {
    pub fn new(data_hash: u128, groups: &[RunGroup]) -> Self {
        let paths: HashSet<_> = groups.iter().flat_map(|group| iter_input_paths(&group.settings)).collect();
        Self { data_hash, path_hashes: paths.into_iter().map(|path| (path.clone(), hash_files(path))).collect() }
    }

    pub fn compute_key(&self, settings: &Settings) -> String {
        let path_hashes: Vec<_> = iter_input_paths(settings).map(|path| self.path_hashes.get(path)).collect();
        // The derived `Debug` output covers every field, including any that is added later.
        let identity = format!("{VERSION} {:x} {path_hashes:?} {:?}", self.data_hash, normalize_settings(settings));
        format!("{:032x}", xxh3_128(identity.as_bytes()))
    }
}

fn iter_input_paths(settings: &Settings) -> impl Iterator<Item = &PathBuf> {
    let backbone = if let BackboneChoice::Source(path) = &settings.backbone { Some(path) } else { None };
    backbone.into_iter().chain(&settings.sensor)
}

/// Hashes the files at or below `path`. Training reports those that cannot be read.
fn hash_files(path: &Path) -> u128 {
    let entries = WalkDir::new(path).follow_links(true).into_iter().flatten();
    let contents = entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| fs::read(entry.path()).ok());
    contents.map(|bytes| xxh3_128(&bytes)).fold(0, u128::wrapping_add)
}

/// Resolves defaults, so that equivalent settings have the same key.
fn normalize_settings(settings: &Settings) -> Settings {
    let degrade = settings.resolve_chains();
    let pretrain_degrade = settings.pretrain_degrade.clone().filter(|chain| degrade != std::slice::from_ref(chain));
    Settings {
        degrade,
        pretrain_degrade,
        recipe: Some(settings.resolve_recipe()),
        method: settings.resolve_method(),
        ..settings.clone()
    }
}
