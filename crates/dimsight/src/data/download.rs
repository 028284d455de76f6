//! Public datasets by name, downloaded once into the user's cache directory.

#[cfg(test)]
pub(crate) mod test_server;
#[cfg(test)]
mod tests;
mod transfer;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use md5::Md5;

pub(crate) use self::transfer::{Client, format_hex};
use crate::error::{Error, Result};
use crate::fs::{AtomicFile, get_cache_directory};
use crate::progress::Listener;

pub(super) struct RemoteDataset<'a> {
    pub name: &'a str,
    /// The URL of the directory that holds `files`.
    base_url: &'a str,
    /// Each file's name and published MD5 checksum.
    files: &'a [(&'a str, &'a str)],
    /// The members to extract, if the file is an archive.
    archive_members: &'a [&'a str],
    classes: Option<&'a str>,
}

pub(super) const REMOTE_DATASETS: [RemoteDataset; 4] = [
    RemoteDataset {
        name: "cifar10",
        base_url: "https://www.cs.toronto.edu/~kriz",
        files: &[("cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530")],
        archive_members: &[
            "data_batch_1.bin",
            "data_batch_2.bin",
            "data_batch_3.bin",
            "data_batch_4.bin",
            "data_batch_5.bin",
            "test_batch.bin",
        ],
        classes: None,
    },
    RemoteDataset {
        name: "svhn",
        base_url: "http://ufldl.stanford.edu/housenumbers",
        files: &[
            ("train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
            ("test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
        ],
        archive_members: &[],
        classes: None,
    },
    RemoteDataset {
        name: "mnist",
        // The Common Visual Data Foundation hosts MNIST with its author's consent. The original site blocks downloads.
        base_url: "https://storage.googleapis.com/cvdf-datasets/mnist",
        files: &[
            ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
            ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
            ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
            ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
        ],
        archive_members: &[],
        classes: None,
    },
    RemoteDataset {
        name: "fashion-mnist",
        base_url: "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        files: &[
            ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
            ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
            ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
            ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
        ],
        archive_members: &[],
        classes: Some(include_str!("../../assets/fashion-mnist/classes.txt")),
    },
];

impl RemoteDataset<'static> {
    /// Returns `None` if `path` exists, so that a local file or directory takes precedence.
    pub fn find_by_name(path: &Path) -> Option<&'static Self> {
        let name = path.to_str().filter(|_| !path.exists())?.to_lowercase().replace(['-', '_'], "");
        REMOTE_DATASETS.iter().find(|dataset| dataset.name.replace('-', "") == name)
    }
}

impl RemoteDataset<'_> {
    /// Downloads the missing files, and returns the dataset's directory in the cache.
    pub fn fetch(&self, listener: &dyn Listener) -> Result<PathBuf> {
        let directory = get_cache_directory()?.join(self.name);
        let mirror =
            std::env::var("DIMSIGHT_MIRROR").map(|mirror| format!("{}/{}", mirror.trim_end_matches('/'), self.name));
        let base_url = mirror.as_deref().unwrap_or(self.base_url);
        self.fetch_into(&directory, base_url, &Client::from_env(base_url)?, listener)?;
        Ok(directory)
    }

    /// A file gets its final name only when it is complete and verified, so an existing one is not fetched again.
    fn fetch_into(&self, directory: &Path, base_url: &str, client: &Client, listener: &dyn Listener) -> Result<()> {
        let write_file = |name: &str, bytes: &[u8]| AtomicFile::create(directory.join(name))?.write(bytes);
        for &(file, md5) in self.files {
            let expected_files = if self.archive_members.is_empty() { &[file] } else { self.archive_members };
            let is_cached = || expected_files.iter().all(|name| directory.join(name).is_file());
            if is_cached() {
                continue;
            }
            fs::create_dir_all(directory).map_err(|cause| Error::io(directory, cause))?;
            // Concurrent runs share the partial file. Where a directory cannot be locked, the checksum still guards it.
            let _lock = File::open(directory).and_then(|handle| handle.lock().map(|()| handle));
            if is_cached() {
                continue;
            }
            let (partial_path, task) = (directory.join(format!("{file}.part")), format!("downloading {file}"));
            let report_progress =
                |received_bytes, total_bytes| listener.report_count(&task, received_bytes, total_bytes);
            client.download::<Md5>(&format!("{base_url}/{file}"), &partial_path, md5, &report_progress)?;
            let installed = if self.archive_members.is_empty() {
                fs::rename(&partial_path, directory.join(file))
            } else {
                self.extract_archive(&partial_path, &write_file).and_then(|()| fs::remove_file(&partial_path))
            };
            installed.map_err(|cause| cause.downcast().unwrap_or_else(|cause| Error::io(&partial_path, cause)))?;
        }
        self.classes
            .filter(|_| !directory.join("classes.txt").is_file())
            .map_or(Ok(()), |names| write_file("classes.txt", names.as_bytes()))
    }

    fn extract_archive(&self, archive: &Path, write_file: &dyn Fn(&str, &[u8]) -> Result<()>) -> io::Result<()> {
        for member in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
            let (mut member, mut bytes) = (member?, Vec::new());
            let path = member.path()?.into_owned();
            if let Some(name) = self.archive_members.iter().find(|name| path.ends_with(name)) {
                member.read_to_end(&mut bytes)?;
                write_file(name, &bytes).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}
