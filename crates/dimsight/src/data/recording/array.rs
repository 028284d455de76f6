//! An `.npz` file that holds one recording, perhaps with its timestamps.

use std::path::Path;

use super::frames::FrameSink;
use crate::data::Images;
use crate::data::array_layout::{ArrayLayout, RankHint};
use crate::error::{Error, Result};
use crate::formats::array::Array;
use crate::formats::npz;
use crate::frame::{Format, Levels};

/// The keys of an array of images, in lowercase and without punctuation.
pub(crate) const FRAME_ARRAY_NAMES: [&str; 7] = ["x", "images", "image", "imgs", "data", "frames", "arr0"];

pub(super) fn probe(path: &Path) -> Result<Format> {
    Ok(ArrayLayout::infer(&read_frame_array(path)?.header, RankHint::Unknown)?.format)
}

pub(super) fn read_frames(path: &Path, format: &Format, sink: FrameSink) -> Result<()> {
    let images = Images::BatchOrSingle(read_frame_array(path)?);
    // A format has no range to compare with while its training frames are being read.
    if format.levels != Levels::from_values(format.levels.sample, []) {
        images.check_scale(format)?;
    }
    let reader = images.create_reader(format)?;
    (0..reader.count).try_for_each(|index| sink((reader.read_frame)(index)))
}

/// Returns the array with a name such as `frames`, or else the only one of three or more dimensions, or of two.
fn read_frame_array(path: &Path) -> Result<Array> {
    let (mut candidates, mut keys, mut first_error) = (Vec::new(), Vec::new(), None);
    npz::for_each_array(path, |key, _, read_array| {
        let is_named = FRAME_ARRAY_NAMES.contains(&key.to_lowercase().replace('_', "").as_str());
        match read_array() {
            Ok(array) if array.shape().len() >= 2 => candidates.push(((array.shape().len() >= 3, is_named), array)),
            Ok(_) => {}
            Err(error) if is_named => return Err(error),
            Err(error) => _ = first_error.get_or_insert(error),
        }
        keys.push(key.to_string());
        Ok(())
    })?;
    candidates.sort_by_key(|(priority, _)| *priority);
    match (candidates.pop(), first_error) {
        (Some((priority, array)), _) if candidates.last().is_none_or(|other| other.0 < priority) => Ok(array),
        (None, Some(error)) => Err(error),
        _ => {
            let message = format!("cannot identify the frames among [{:.200}]; name them 'frames'", keys.join(", "));
            Err(Error::invalid_file(path, message))
        }
    }
}
