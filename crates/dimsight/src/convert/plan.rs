//! The inputs and outputs of a conversion, which are all checked before the first file is written.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::file_conversion::FileConversion;
use super::output_names::{ConversionInput, derive_output_name, derive_output_names, list_inputs};
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{SampleType, SharedRanges};
use crate::fs::input::{find_archive, is_directory};
use crate::fs::{AtomicFile, Destination, FileKind, get_file_id, read_prefix};
use crate::gradient::{self, Encoded, is_gradient_file};
use crate::image_io::find_images;
use crate::image_io::read::{ImageKind, Pages};
use crate::image_io::write::IMAGE_FILE;
use crate::progress::Listener;

const GRADIENT_FILE: FileKind = FileKind {
    loses_data: |path, bytes| is_lossless(path) && Encoded::read(path).ok() != Encoded::from_bytes(bytes).ok(),
    ..FileKind::new("a gradient file", is_gradient_file)
};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct ConversionSummary {
    #[serde(rename = "written")]
    pub written_count: usize,
    pub skipped: Vec<SkippedFile>,
}

#[derive(Clone, Copy)]
pub(super) enum OutputKind {
    Image,
    Gradients,
}

impl OutputKind {
    /// Returns the extensions of the formats that store an output without loss. The first is the default.
    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Image => &["png", "tif", "tiff"],
            Self::Gradients => &["dsg"],
        }
    }

    fn file_kind(self) -> FileKind {
        match self {
            Self::Image => IMAGE_FILE,
            Self::Gradients => GRADIENT_FILE,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Schedule {
    Parallel,
    /// Converts one file at a time, since a restorer uses all threads and much memory for each.
    Sequential,
}

pub(super) struct ConversionPlan {
    /// The input directory or recording, or `None` for a single image.
    input_directory: Option<PathBuf>,
    conversions: Vec<FileConversion>,
    unreadable_paths: Vec<SkippedFile>,
}

impl ConversionPlan {
    /// Plans the conversion of the file `input`, or of the images under the directory `input` that pass `is_selected`.
    pub fn new(
        input: &Path,
        destination: Destination,
        output_kind: OutputKind,
        is_selected: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let (mut input_paths, unreadable_paths) = find_images(input)?;
        let Destination { path: output, force, inputs: other_inputs } = destination;
        let (file_kind, extensions) = (output_kind.file_kind(), output_kind.extensions());
        let root = if is_directory(input) {
            input_paths.retain(|path| is_selected(path));
            input
        } else if let Some(pages) = Pages::open(input).filter(|_| is_selected(input)) {
            let has_separator = output.to_string_lossy().ends_with(std::path::is_separator);
            if output.extension().is_some() && !has_separator && !output.is_dir() {
                let message = format!(
                    "the file is a recording of {} pages, but -o names a single file; name an output directory",
                    pages.page_count()
                );
                return Err(Error::invalid_file(input, message));
            }
            input.parent().unwrap_or(input)
        } else {
            let relative_path = PathBuf::from(input.file_name().unwrap_or_default());
            let output_path =
                if output.is_dir() { output.join(derive_output_name(&relative_path, extensions)) } else { output };
            let output = AtomicFile::new(output_path, file_kind, force, input_paths.iter().chain(&other_inputs))?;
            let conversion = FileConversion { input_path: input.into(), page: None, relative_path, output };
            return Ok(Self { input_directory: None, conversions: vec![conversion], unreadable_paths });
        };
        if input_paths.is_empty() {
            let message = "the directory has no files that this command converts; check the path";
            return Err(Error::invalid_file(input, message));
        }
        let (inputs, relative_paths) = list_inputs(root, &input_paths);
        let output_paths: Vec<PathBuf> =
            derive_output_names(&relative_paths, extensions).iter().map(|name| output.join(name)).collect();
        check_no_overlap(input, &output, input_paths.par_iter().chain(&other_inputs), &output_paths)?;
        create_directory(&output)?;
        let create_conversion = |((input_path, page), relative_path, output_path): (ConversionInput, _, PathBuf)| {
            let output = AtomicFile::without_probe(&output_path, file_kind, force)?;
            Ok(FileConversion { input_path: input_path.clone(), page, relative_path, output })
        };
        let conversions =
            (inputs, relative_paths, output_paths).into_par_iter().map(create_conversion).collect::<Result<_>>()?;
        Ok(Self { input_directory: Some(input.into()), conversions, unreadable_paths })
    }

    /// Estimates one sample range for all 16-bit inputs, and likewise for the float inputs and for the depth maps.
    pub fn estimate_ranges(&self, kind: ImageKind, listener: &dyn Listener) -> Result<SharedRanges> {
        // A single frame already has a robust range.
        let frame_count = if self.conversions.len() > 1 { self.conversions.len() } else { 0 };
        // An unreadable file is ignored here, and reported by its conversion.
        let ranges = SharedRanges::estimate(frame_count, |index| {
            let conversion = (!listener.is_cancelled()).then(|| &self.conversions[index])?;
            conversion.probe_format().ok().filter(|format| format.levels.sample != SampleType::U8)?;
            conversion.read_frame(kind).ok()
        });
        if listener.is_cancelled() { Err(Error::Cancelled) } else { Ok(ranges) }
    }

    /// Writes the bytes that `convert_file` returns for each input, and reports progress under the name `task`.
    ///
    /// In a directory, an input that cannot be converted is skipped. A failed write or a cancellation ends the job.
    pub fn convert_files(
        &self,
        task: &str,
        schedule: Schedule,
        listener: &dyn Listener,
        convert_file: impl Fn(&FileConversion) -> Result<Vec<u8>> + Sync,
    ) -> Result<ConversionSummary> {
        self.convert_files_with_stats(task, schedule, listener, |conversion| Ok((convert_file(conversion)?, ())))
            .map(|(summary, _)| summary)
    }

    /// Is [`Self::convert_files`], and also collects the statistics that `convert_file` returns for each output.
    pub fn convert_files_with_stats<T: Send>(
        &self,
        task: &str,
        schedule: Schedule,
        listener: &dyn Listener,
        convert_file: impl Fn(&FileConversion) -> Result<(Vec<u8>, T)> + Sync,
    ) -> Result<(ConversionSummary, Vec<T>)> {
        let (is_tree, completed_count) = (self.input_directory.is_some(), AtomicUsize::new(0));
        let run_conversion = |conversion: &FileConversion| {
            let outcome = match convert_file(conversion) {
                Ok((bytes, stats)) => {
                    conversion.output.path().parent().filter(|_| is_tree).map_or(Ok(()), create_directory)?;
                    conversion.output.write(&bytes)?;
                    Ok(stats)
                }
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(error) if is_tree => Err(conversion.describe_skip(&error)),
                Err(error) => return Err(error.in_file(&conversion.input_path)),
            };
            listener.report_count(task, completed_count.fetch_add(1, Ordering::Relaxed) + 1, self.conversions.len())?;
            Ok(outcome)
        };
        // Whether a lossless file may be replaced depends on the new content. Those conversions run first, so that a
        // conflict ends the job before any other file is written.
        let (replacing_lossless, others): (Vec<_>, Vec<_>) =
            self.conversions.par_iter().partition(|conversion| is_lossless(conversion.output.path()));
        let (mut all_stats, mut skipped) = (Vec::new(), self.unreadable_paths.clone());
        for conversions in [replacing_lossless, others] {
            let outcomes: Result<Vec<_>> = match schedule {
                Schedule::Parallel => conversions.into_par_iter().map(run_conversion).collect(),
                Schedule::Sequential => conversions.into_iter().map(run_conversion).collect(),
            };
            for outcome in outcomes? {
                outcome.map_or_else(|file| skipped.push(file), |stats| all_stats.push(stats));
            }
        }
        match (&self.input_directory, skipped.first()) {
            (Some(directory), Some(first_skipped)) if all_stats.is_empty() => {
                Err(Error::invalid_file(directory, format!("no file could be converted; {first_skipped}")))
            }
            _ => Ok((ConversionSummary { written_count: all_stats.len(), skipped }, all_stats)),
        }
    }
}

/// Returns whether `path` is a lossless gradient file, or a gradient file whose header this version cannot parse.
fn is_lossless(path: &Path) -> bool {
    let header = read_prefix(path, 1024);
    gradient::has_signature(&header) && !gradient::probe(&header).is_ok_and(|format| format.quantized.is_some())
}

pub(super) fn create_directory(path: &Path) -> Result<()> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => Ok(()),
        Ok(_) => Err(Error::invalid_file(path, "this is a file, expected a directory; use another output path")),
        Err(_) => fs::create_dir_all(path).map_err(|cause| Error::io(path, cause)),
    }
}

/// Fails if `output_directory` is inside `input`, or if any of `output_paths` is the same file as one of `input_paths`.
pub(super) fn check_no_overlap<'a>(
    input: &Path,
    output_directory: &Path,
    input_paths: impl ParallelIterator<Item = &'a PathBuf>,
    output_paths: &[PathBuf],
) -> Result<()> {
    let input_root = find_archive(input).unwrap_or(input).canonicalize().map_err(|cause| Error::io(input, cause))?;
    let absolute_output = std::path::absolute(output_directory).map_err(|cause| Error::io(output_directory, cause))?;
    let existing_ancestor = absolute_output.ancestors().find_map(|directory| directory.canonicalize().ok());
    if existing_ancestor.is_some_and(|ancestor| ancestor.starts_with(input_root)) {
        let message = "the output is inside the input directory; use a directory outside it";
        return Err(Error::invalid_file(output_directory, message));
    }
    // Links, or an input directory inside the output directory, can still make two paths refer to one file.
    let output_ids: HashSet<_> = output_paths.par_iter().filter_map(|path| get_file_id(path)).collect();
    let is_output =
        |path: &&PathBuf| !output_ids.is_empty() && get_file_id(path).is_some_and(|id| output_ids.contains(&id));
    match input_paths.find_first(is_output) {
        Some(path) => Err(Error::invalid_file(path, "the output would replace an input; use another output directory")),
        None => Ok(()),
    }
}
