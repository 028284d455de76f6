//! Saves the state of a run periodically, so that an interrupted run can resume and produce the same model.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use dimsight_nn::{Params, TrainingSession, TrainingState};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::settings::Settings;
use super::state::{LoopState, TrainingHistory};
use crate::error::{Error, Result};
use crate::fs::{AtomicFile, read_safetensors_metadata};

const METADATA_KEY: &str = "dimsight-checkpoint";
/// The interval between saves is a tenth of the elapsed time, clamped to these bounds.
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// The interval between saves is also at least this many times the duration of a save.
const MIN_TRAIN_TO_SAVE_RATIO: u32 = 50;

/// The location of a run's checkpoint. The default disables checkpoints.
///
/// Several runs may have one output, so each claims the first free name of `MODEL.checkpoint`, `MODEL.checkpoint.2` and
/// so on. The identity inside a checkpoint, not its name, associates it with a run.
#[derive(Debug, Default)]
pub struct CheckpointFile {
    /// The path `MODEL.checkpoint`.
    first_path: Option<PathBuf>,
    /// The files that had checkpoint names when the run started.
    existing_paths: Vec<PathBuf>,
    resume: bool,
    /// This is set once the data has been read.
    identity: OnceLock<RunIdentity>,
}

impl CheckpointFile {
    /// Stores checkpoints in the directory of `model_path`. Fails if no file can be created there.
    pub fn for_model(model_path: &Path, resume: bool) -> Result<Self> {
        let first_path = model_path.with_added_extension("checkpoint");
        if first_path.symlink_metadata().is_err() {
            AtomicFile::create(&first_path)?;
        }
        let existing_paths = list_checkpoints(&first_path);
        Ok(Self { first_path: Some(first_path), existing_paths, resume, identity: OnceLock::new() })
    }

    /// Returns the path of a checkpoint that any earlier run left.
    pub fn existing_path(&self) -> Option<&Path> {
        self.existing_paths.first().map(PathBuf::as_path)
    }

    /// Removes every checkpoint with this run's data and settings. The model supersedes them once it is written.
    pub fn remove(self) -> Result<()> {
        let paths = self.first_path.iter().flat_map(|path| list_checkpoints(path));
        paths.filter(|path| self.read_matching_metadata(path).is_some()).try_for_each(|path| {
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io(path, cause)),
                _ => Ok(()),
            }
        })
    }

    /// Returns `None` unless the file at `path` is a checkpoint with this run's identity.
    fn read_matching_metadata(&self, path: &Path) -> Option<CheckpointMetadata> {
        let json = read_safetensors_metadata(path, METADATA_KEY)?;
        let metadata: CheckpointMetadata = serde_json::from_str(&json).ok()?;
        (self.identity.get() == Some(&metadata.identity)).then_some(metadata)
    }

    /// Returns the most advanced checkpoint of this run, or else any other, so that loading it reports the mismatch.
    fn select_checkpoint(&self) -> Option<&Path> {
        let matching =
            self.existing_paths.iter().filter_map(|path| Some((self.read_matching_metadata(path)?.elapsed, path)));
        matching.max().map(|(_, path)| path.as_path()).or(self.existing_path())
    }

    /// Replaces the run's checkpoint at `previous_path`, or claims a free name if there is none. Returns the path.
    fn write_checkpoint(&self, previous_path: Option<PathBuf>, bytes: &[u8]) -> Result<PathBuf> {
        if let Some(path) = previous_path.filter(|path| self.read_matching_metadata(path).is_some()) {
            return AtomicFile::create(&path)?.write(bytes).map(|()| path);
        }
        let first_path = self.first_path.as_ref().expect("checkpoints are written only if they are enabled");
        let (mut path, mut number) = (first_path.clone(), 1);
        while !AtomicFile::write_if_absent(&path, bytes)? {
            number += 1;
            path = first_path.with_added_extension(number.to_string());
        }
        Ok(path)
    }
}

/// Returns the existing files among `first_path` and its numbered variants.
fn list_checkpoints(first_path: &Path) -> Vec<PathBuf> {
    let directory = first_path.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new("."));
    // A directory may be writable but not listable, in which case only `first_path` is found.
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let numbered = entries.map(|entry| first_path.with_file_name(entry.file_name())).filter(|path| {
        let number = path.extension().and_then(|extension| extension.to_str()?.parse::<usize>().ok());
        number.is_some() && path.file_stem() == first_path.file_name()
    });
    let mut paths: Vec<_> = numbered.chain([first_path.into()]).filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RunIdentity {
    #[serde(rename = "dimsight")]
    version: String,
    #[serde(rename = "data")]
    data_hash: String,
    settings: String,
}

#[derive(Serialize, Deserialize)]
struct CheckpointMetadata {
    #[serde(flatten)]
    identity: RunIdentity,
    /// It covers the names and values of all tensors.
    checksum: u64,
    #[serde(rename = "spent")]
    elapsed: Duration,
    #[serde(rename = "position")]
    loop_state: LoopState,
    #[serde(rename = "notes")]
    history: TrainingHistory,
}

/// Loads and saves the checkpoints of one run.
pub(super) struct Checkpointer<'a> {
    checkpoint_file: &'a CheckpointFile,
    identity: &'a RunIdentity,
    /// The checkpoint that the run resumed from, or last wrote.
    checkpoint_path: Option<PathBuf>,
    /// On resuming, this is moved back by the time that earlier processes spent.
    pub start_time: Instant,
    pub history: TrainingHistory,
    /// The steps that this process has run, without those before a resume.
    pub process_step_count: usize,
    saved_state: Option<(PathBuf, LoopState, Params)>,
    next_save_time: Instant,
}

impl<'a> Checkpointer<'a> {
    /// Loads a checkpoint if `checkpoint_file` resumes. `hash_data` is called only if checkpoints are enabled.
    pub fn open(
        checkpoint_file: &'a CheckpointFile,
        settings: &Settings,
        hash_data: impl FnOnce() -> u128,
        start_time: Instant,
    ) -> Result<Self> {
        let identity = RunIdentity {
            version: env!("CARGO_PKG_VERSION").into(),
            data_hash: format!("{:x}", checkpoint_file.first_path.as_ref().map_or(0, |_| hash_data())),
            settings: format!("{settings:?}"),
        };
        let checkpointer = Self {
            checkpoint_file,
            identity: checkpoint_file.identity.get_or_init(|| identity),
            checkpoint_path: None,
            start_time,
            history: TrainingHistory::default(),
            process_step_count: 0,
            saved_state: None,
            next_save_time: Instant::now() + MIN_SAVE_INTERVAL,
        };
        match checkpoint_file.resume.then(|| checkpoint_file.select_checkpoint()).flatten() {
            Some(path) => checkpointer.load_checkpoint(path),
            None => Ok(checkpointer),
        }
    }

    fn load_checkpoint(self, path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
        let CheckpointMetadata { identity: actual, checksum, elapsed, loop_state, history } =
            parse_metadata(&bytes).map_err(|cause| create_resume_error(path, "cannot be read").with_source(cause))?;
        let comparisons = [
            (actual.version != self.identity.version, "is from another version of dimsight"),
            (actual.settings != self.identity.settings, "is from other settings"),
            (actual.data_hash != self.identity.data_hash, "is from other data, or another --size, --color or --depth"),
        ];
        if let Some((_, reason)) = comparisons.into_iter().find(|(differs, _)| *differs) {
            return Err(create_resume_error(path, reason));
        }
        let file = SafeTensors::deserialize(&bytes)
            .map_err(|cause| create_resume_error(path, "is corrupt").with_source(cause))?;
        let tensors: Params =
            file.iter().map(|(name, tensor)| (name.into(), bytemuck::pod_collect_to_vec(tensor.data()))).collect();
        if compute_checksum(&tensors) != checksum {
            return Err(create_resume_error(path, "is corrupt (its checksum is wrong)"));
        }
        Ok(Self {
            start_time: self.start_time.checked_sub(elapsed).unwrap_or(self.start_time),
            history,
            saved_state: Some((path.into(), loop_state, tensors)),
            checkpoint_path: Some(path.into()),
            ..self
        })
    }

    /// Imports the loaded checkpoint into `session`, and returns its loop state. Only the first call has an effect.
    pub fn restore_state(&mut self, session: &mut dyn TrainingSession) -> Result<Option<LoopState>> {
        let Some((path, loop_state, tensors)) = self.saved_state.take() else { return Ok(None) };
        session.import_state(&TrainingState { step_count: loop_state.step_count, tensors }).map_err(|cause| {
            create_resume_error(&path, &format!("is of another network ({cause})")).with_source(cause)
        })?;
        Ok(Some(loop_state))
    }

    pub fn save_if_due(&mut self, loop_state: &LoopState, session: &dyn TrainingSession) -> Result<()> {
        let save_start = Instant::now();
        if self.checkpoint_file.first_path.is_none() || save_start < self.next_save_time {
            return Ok(());
        }
        let (tensors, elapsed) = (session.export_state()?.tensors, self.start_time.elapsed());
        let metadata = CheckpointMetadata {
            identity: self.identity.clone(),
            checksum: compute_checksum(&tensors),
            elapsed,
            loop_state: loop_state.clone(),
            history: self.history.clone(),
        };
        let bytes = serialize_checkpoint(&metadata, &tensors);
        self.checkpoint_path = Some(self.checkpoint_file.write_checkpoint(self.checkpoint_path.take(), &bytes)?);
        let interval = (elapsed / 10).clamp(MIN_SAVE_INTERVAL, MAX_SAVE_INTERVAL);
        self.next_save_time = Instant::now() + interval.max(MIN_TRAIN_TO_SAVE_RATIO * save_start.elapsed());
        Ok(())
    }
}

fn create_resume_error(path: &Path, reason: &str) -> Error {
    Error::invalid_file(path, format!("the checkpoint {reason}; run again without --resume"))
}

fn compute_checksum(tensors: &Params) -> u64 {
    let hashes =
        tensors.iter().map(|(name, values)| xxh3_64_with_seed(bytemuck::cast_slice(values), xxh3_64(name.as_bytes())));
    hashes.fold(0, u64::wrapping_add)
}

fn serialize_checkpoint(metadata: &CheckpointMetadata, tensors: &Params) -> Vec<u8> {
    let json = serde_json::to_string(metadata).expect("metadata is plain data");
    let views = tensors.iter().map(|(name, values)| {
        let view = TensorView::new(Dtype::F32, vec![values.len()], bytemuck::cast_slice(values));
        (name, view.expect("the shape is the length of the values"))
    });
    safetensors::serialize(views, Some(HashMap::from([(METADATA_KEY.into(), json)]))).expect("the tensors are valid")
}

fn parse_metadata(bytes: &[u8]) -> std::result::Result<CheckpointMetadata, Box<dyn std::error::Error + Send + Sync>> {
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    let json = header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    Ok(serde_json::from_str(json.ok_or("the file has no checkpoint metadata")?)?)
}
