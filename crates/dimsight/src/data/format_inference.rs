//! Inference of one frame format for a list of image files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::error::Result;
use crate::frame::{Color, Format};
use crate::image_io::depth_path::{find_depth_map, is_depth_map};
use crate::image_io::read::probe;

/// The number of files that are sampled to decide whether a majority has depth maps.
const DEPTH_PROBE_COUNT: usize = 200;

/// Returns the most frequent size and sample type. The format is RGB if any image is, and has depth if a majority does.
pub(crate) fn infer_format(paths: &[&Path]) -> Result<Format> {
    let formats: Vec<Format> = paths.par_iter().filter_map(|path| probe(path).ok()).collect();
    let Some(common_format) = infer_common_format(&formats) else {
        // No header is readable, so probing the first file returns its error.
        return probe(paths[0]);
    };
    let sample: Vec<_> = paths.iter().step_by(paths.len().div_ceil(DEPTH_PROBE_COUNT)).collect();
    if common_format.color == Color::None || sample.iter().all(|path| is_depth_map(path)) {
        return Ok(Format { color: Color::None, depth: Some(common_format.levels), ..common_format });
    }
    let depths: Vec<_> = sample.iter().filter_map(|path| probe(&find_depth_map(path)?).ok()).collect();
    let depth = depths.first().filter(|_| 2 * depths.len() > sample.len()).map(|depth| depth.levels);
    Ok(Format { depth, ..common_format })
}

/// Returns the depth maps of `paths`. Depth is used only if a majority has it, so a sample decides whether to search.
pub(super) fn list_depth_maps(paths: &[&Path]) -> Vec<PathBuf> {
    let mut sample = paths.iter().step_by(paths.len().div_ceil(DEPTH_PROBE_COUNT).max(1));
    if sample.all(|path| find_depth_map(path).is_none()) {
        return Vec::new();
    }
    paths.par_iter().filter_map(|path| find_depth_map(path)).collect()
}

/// Is [`infer_format`] for frames without separate depth maps.
pub(super) fn infer_common_format(formats: &[Format]) -> Option<Format> {
    let size = find_most_frequent(formats.iter().map(|format| format.size))?;
    let get_sample_kind = |format: &Format| (format.levels.sample, format.quantized.is_some());
    let sample_kind = find_most_frequent(formats.iter().map(get_sample_kind))?;
    let common_format = *formats.iter().find(|format| get_sample_kind(format) == sample_kind)?;
    let has_color = common_format.color == Color::Gray && formats.iter().any(|format| format.color == Color::Rgb);
    Some(Format { size, color: if has_color { Color::Rgb } else { common_format.color }, ..common_format })
}

/// Is [`infer_common_format`] for the results of probing recordings. If none is readable, the first error is returned.
///
/// With `are_logs`, the sample type is the widest, since a log may hold only integers by chance.
pub(super) fn infer_recording_format(results: Vec<Result<Format>>, are_logs: bool) -> Result<Format> {
    let formats: Vec<_> = results.iter().flatten().copied().collect();
    let Some(format) = infer_common_format(&formats) else {
        return results.into_iter().next().expect("there is a recording");
    };
    let widest = formats.iter().map(|format| format.levels).max_by_key(|levels| levels.sample.byte_width());
    Ok(Format { levels: widest.filter(|_| are_logs).unwrap_or(format.levels), ..format })
}

/// Ties give the median, so that images of all different sizes get a typical size.
pub(super) fn find_most_frequent<T: Copy + Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0usize) += 1);
    let max_count = *counts.values().max()?;
    let tied: Vec<T> = counts.into_iter().filter(|&(_, count)| count == max_count).map(|(value, _)| value).collect();
    Some(tied[(tied.len() - 1) / 2])
}
