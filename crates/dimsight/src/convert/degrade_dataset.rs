//! Degradation of the frames of any dataset, at the sensor's size and as `eval` scores them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::degrade::{degrade, degrade_frame, degrade_resized_files};
use super::plan::{ConversionSummary, check_no_overlap, create_directory};
use crate::data::provenance::FileOrigin;
use crate::data::recording::Recording;
use crate::data::{Dataset, DatasetSummary, LoadOptions, Source};
use crate::degrade::Chain;
use crate::error::Result;
use crate::frame::{Color, SampleType};
use crate::fs::input;
use crate::fs::{AtomicFile, Destination};
use crate::image_io::find::{find_images, is_image_path};
use crate::image_io::write::IMAGE_FILE;
use crate::progress::Listener;
use crate::text::{escape_name, fold_case};

/// Converts the images of `input` to the format that `options` select, and then applies `chain`. With `options.seed` 0,
/// these are the frames that `eval` scores for a model of that format.
///
/// A dataset is written as `SPLIT/CLASS/NAME.png`. Without `options`, a tree of image files is passed to
/// [`degrade`].
pub fn degrade_data(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    chain: &Chain,
    options: &LoadOptions,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    let (input, destination) = (input.as_ref(), output.into());
    let is_image = input::is_file(input)
        && !Source::is_dataset_path(input)
        && Recording::detect(input, options.recording).is_none();
    let has_images =
        is_image || find_images(input).is_ok_and(|(files, _)| files.iter().any(|file| is_image_path(file)));
    if has_images && *options == (LoadOptions { seed: options.seed, ..LoadOptions::default() }) {
        return degrade(input, destination, chain, options.seed, listener);
    } else if is_image {
        return degrade_resized_files(input, destination, chain, options, listener);
    }
    let source = match Source::fetch_with(input, options.recording, listener) {
        Ok(source) => source,
        // Frames need no labels to be degraded.
        Err(error) if has_images => {
            listener.on_note("labels", &format!("not used, so the images keep their paths; {error}"));
            return degrade_resized_files(input, destination, chain, options, listener);
        }
        Err(error) => Source::open_recordings(input, options.recording).ok().flatten().ok_or(error)?,
    };
    write_dataset(&source, destination, chain, options, listener)
}

fn write_dataset(
    source: &Source,
    Destination { path: output, force, inputs }: Destination,
    chain: &Chain,
    options: &LoadOptions,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    let DatasetSummary { format, splits, skipped, .. } = source.summarize(options, listener)?;
    if format.quantized.is_some() {
        return Err(source.create_error("gradient levels cannot be degraded; run `dimsight decode` on them first"));
    }
    let samples: Vec<_> = splits.iter().flat_map(|split| (0..split.count).map(move |index| (split, index))).collect();
    let mut used_names = HashSet::new();
    let names = samples.iter().map(|&(split, index)| {
        let directory = if splits.len() > 1 { split.name } else { "" };
        let mut name = Path::new(directory).join(derive_sample_name(source.path(), &split.dataset, index));
        if !used_names.insert(fold_case(&escape_name(&name))) {
            name.as_mut_os_string().push(format!("-{index}"));
        }
        name
    });
    let sample_types = [format.levels, format.depth.unwrap_or(format.levels)].map(|levels| levels.sample);
    let extension = if sample_types.contains(&SampleType::F32) { "tif" } else { "png" };
    let suffixes = [(format.color != Color::None).then_some(""), format.depth.map(|_| "depth")];
    let get_paths = |name: PathBuf| {
        suffixes.iter().flatten().map(move |suffix| name.with_added_extension(suffix).with_added_extension(extension))
    };
    let paths: Vec<_> = names.map(|name| output.join(name)).flat_map(get_paths).collect();
    check_no_overlap(source.path(), &output, source.list_files().par_iter().chain(&inputs), &paths)?;
    let create_output = |path: &PathBuf| AtomicFile::without_probe(path, IMAGE_FILE, force);
    let files = paths.par_iter().map(create_output).collect::<Result<Vec<_>>>()?;
    let completed_count = AtomicUsize::new(0);
    samples.par_iter().zip(files.par_chunks(suffixes.iter().flatten().count())).try_for_each(
        |(&(split, index), files)| {
            let (path, row) = split.dataset.locate_image(index);
            // Hashing a container once for each of its frames would take quadratic time.
            let origin =
                if row.is_none() && is_image_path(path) { FileOrigin::read(path) } else { FileOrigin::Original(None) };
            let provenance = origin.derive(0, &split.dataset.load_frame(index));
            let mut frame = degrade_frame(&split.dataset, index, chain, options.seed);
            let depth = frame.split_off_depth();
            for (frame, file) in Some(frame).filter(|frame| frame.channels > 0).into_iter().chain(depth).zip(files) {
                file.path().parent().map_or(Ok(()), create_directory)?;
                file.write(&provenance.embed(frame.encode_for_path(file.path())?))?;
            }
            listener.report_count("degrading", completed_count.fetch_add(1, Ordering::Relaxed) + 1, samples.len())
        },
    )?;
    Ok(ConversionSummary { written_count: samples.len(), skipped })
}

/// Returns `CLASS/NAME` without an extension. The frames of a recording share a subdirectory, so they stay one.
fn derive_sample_name(root: &Path, dataset: &Dataset, index: usize) -> PathBuf {
    let (class, (path, row)) = (&dataset.classes()[dataset.label(index)], dataset.locate_image(index));
    let get_stem = |path: &Path| sanitize_name(&escape_name(path.file_stem().unwrap_or_default()));
    let (directory, stem) = (PathBuf::from(sanitize_name(class)), get_stem(path));
    let parent = path.parent().filter(|&parent| parent != root && parent.file_name() != Some(class.as_ref()));
    match (row, parent.filter(|_| dataset.is_in_recording(index))) {
        (Some(row), _) if dataset.is_in_recording(index) => directory.join(stem).join(format!("{row:06}")),
        (Some(row), _) => directory.join(format!("{stem}-{row:06}")),
        (None, Some(parent)) => directory.join(get_stem(parent)).join(stem),
        (None, None) => directory.join(stem),
    }
}

/// Returns one visible path component, so that a class such as `../x` stays in the output directory. Other characters
/// are written as `%XX`, so that distinct classes stay distinct.
fn sanitize_name(name: &str) -> String {
    let encode_character = |(offset, character): (usize, char)| match character {
        '.' if offset > 0 => character.to_string(),
        '.' | '/' | '\\' | '\0'..='\x1f' => format!("%{:02X}", character as u32),
        ':' | '*' | '?' | '"' | '<' | '>' | '|' if cfg!(windows) => format!("%{:02X}", character as u32),
        _ => character.to_string(),
    };
    name.char_indices().map(encode_character).collect()
}
