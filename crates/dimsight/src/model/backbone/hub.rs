//! Downloads published weights into the Hugging Face cache, in the layout that its other clients use.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::catalog::PublishedWeights;
use crate::data::download::{Client, format_hex};
use crate::error::{Error, Result};
use crate::progress::Listener;

pub(super) const WEIGHTS_FILE: &str = "model.safetensors";
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// The timeouts are short, because `--backbone auto` waits for them on a machine without a network.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STALL: Duration = Duration::from_millis(700);
const HINT: &str = "check the network, or pass a directory with the model's files as --backbone";

pub(super) struct Hub {
    endpoint: String,
    cache_directory: PathBuf,
    is_offline: bool,
    token: Option<String>,
    read_timeout: Duration,
}

pub(super) fn compute_sha256(bytes: &[u8]) -> String {
    format_hex(&Sha256::digest(bytes))
}

impl Hub {
    /// Reads the environment variables of `huggingface_hub` through `get_variable`.
    pub fn from_variables(get_variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let get_value = |name: &str| get_variable(name).filter(|value| !value.is_empty());
        let get_path = |name: &str| {
            let path = PathBuf::from(get_value(name)?);
            path.strip_prefix("~").map_or(Some(path.clone()), |relative| Some(dirs::home_dir()?.join(relative)))
        };
        let cache_directory = get_path("HF_HUB_CACHE")
            .or_else(|| Some(get_path("HF_HOME")?.join("hub")))
            .or_else(|| Some(get_path("XDG_CACHE_HOME")?.join("huggingface/hub")))
            .or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface/hub")))
            .ok_or_else(|| Error::invalid_argument("the system has no home directory; set HF_HOME"))?;
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        let timeout_seconds = get_value("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok());
        Ok(Self {
            endpoint: get_value("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into(),
            cache_directory,
            is_offline: get_value("HF_HUB_OFFLINE").is_some_and(is_true),
            token: get_value("HF_TOKEN").map(|token| token.trim().into()),
            read_timeout: timeout_seconds.map_or(DEFAULT_READ_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        })
    }

    /// Returns the verified content of the weights file. A corrupt copy in the cache is removed and downloaded again.
    pub fn fetch_weights(&self, weights: PublishedWeights, listener: &dyn Listener) -> Result<Vec<u8>> {
        let repository = self.cache_directory.join(format!("models--timm--{}", weights.name));
        let blob_path = repository.join("blobs").join(weights.sha256);
        let snapshot_path = repository.join("snapshots").join(weights.revision).join(WEIGHTS_FILE);
        let mut corrupt_path = None;
        for path in [&blob_path, &snapshot_path] {
            match fs::read(path) {
                Ok(bytes) if compute_sha256(&bytes) == weights.sha256 => return Ok(bytes),
                Ok(_) => {
                    for path in [path, &snapshot_path] {
                        fs::remove_file(path).ok();
                    }
                    corrupt_path = Some(path);
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(Error::io(path, cause)),
                Err(_) => {}
            }
        }
        let result = self.download_weights(weights, &blob_path, &snapshot_path, listener);
        let Some(path) = corrupt_path else { return result };
        let finding = format!("the cached copy of {} was corrupt (wrong SHA-256)", weights.name);
        match result {
            Ok(_) => listener.on_note("backbone", &format!("{finding}, and was downloaded again")),
            Err(Error::Cancelled) => {}
            Err(cause) => return Err(Error::invalid_file(path, format!("{finding}; {cause}")).with_source(cause)),
        }
        result
    }

    fn download_weights(
        &self,
        PublishedWeights { name, revision, sha256 }: PublishedWeights,
        blob_path: &Path,
        snapshot_path: &Path,
        listener: &dyn Listener,
    ) -> Result<Vec<u8>> {
        if self.is_offline {
            return Err(Error::unsupported(format!(
                "{name} is not in {}, and HF_HUB_OFFLINE is set; unset it, or pass a directory as --backbone",
                self.cache_directory.display()
            )));
        }
        let [blob_directory, snapshot_directory] =
            [blob_path, snapshot_path].map(|path| path.parent().expect("the path is inside the cache"));
        fs::create_dir_all(blob_directory).map_err(|cause| Error::io(blob_directory, cause))?;
        // Concurrent runs share the partial file. Where a directory cannot be locked, the checksum still guards it.
        let _lock = File::open(blob_directory).and_then(|handle| handle.lock().map(|()| handle));
        if !blob_path.is_file() {
            let url = format!("{}/timm/{name}/resolve/{revision}/{WEIGHTS_FILE}", self.endpoint);
            let client = Client {
                connect_timeout: CONNECT_TIMEOUT,
                read_timeout: self.read_timeout,
                max_stall: MAX_STALL,
                bearer_token: self.token.clone(),
                hint: HINT,
                ..Client::from_env(&url)?
            };
            let (partial_path, task) = (blob_path.with_extension("part"), format!("downloading {name}"));
            let report_progress =
                |received_bytes, total_bytes| listener.report_count(&task, received_bytes, total_bytes);
            client.download::<Sha256>(&url, &partial_path, sha256, &report_progress).inspect_err(|_| {
                fs::remove_file(&partial_path).ok();
            })?;
            fs::rename(&partial_path, blob_path).map_err(|cause| Error::io(blob_path, cause))?;
        }
        // Only other clients need the snapshot, so a file system without links is not an error.
        fs::create_dir_all(snapshot_directory).and_then(|()| link_snapshot(blob_path, snapshot_path)).ok();
        fs::read(blob_path).map_err(|cause| Error::io(blob_path, cause))
    }
}

#[cfg(unix)]
fn link_snapshot(blob_path: &Path, snapshot_path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(Path::new("../../blobs").join(blob_path.file_name().unwrap_or_default()), snapshot_path)
}

#[cfg(not(unix))]
fn link_snapshot(blob_path: &Path, snapshot_path: &Path) -> io::Result<()> {
    fs::hard_link(blob_path, snapshot_path)
}
