//! Degradation of image files.

use std::path::Path;

use super::file_conversion::FileConversion;
use super::plan::{ConversionPlan, ConversionSummary, OutputKind, Schedule};
use crate::data::frame_storage::serialize_frame;
use crate::data::provenance::Provenance;
use crate::data::{Dataset, LoadOptions};
use crate::degrade::Chain;
use crate::error::Result;
use crate::frame::{Color, Format, Frame};
use crate::fs::Destination;
use crate::image_io::read::{self, ImageKind};
use crate::progress::Listener;
use crate::random;
use crate::score::degrade_sample;

/// Applies `chain` to each image. The random draws depend only on `seed` and the image's path relative to `input`.
pub fn degrade(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    chain: &Chain,
    seed: u64,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    let plan = ConversionPlan::new(input.as_ref(), output.into(), OutputKind::Image, |_| true)?;
    let ranges = plan.estimate_ranges(ImageKind::FromFileName, listener)?;
    let degrade_file = |conversion: &FileConversion| {
        let FileConversion { input_path, page, relative_path, output } = conversion;
        let keys: Vec<u64> = relative_path.iter().map(|part| random::hash_label(&part.to_string_lossy())).collect();
        let rng = &mut random::stream(seed, &keys);
        if page.is_none()
            && let Some(mut raster) = read::read_u8_raster(input_path)?
        {
            let provenance = Provenance::from_raster(input_path, &raster);
            chain.apply_to_bytes(&mut raster, rng);
            return Ok(provenance.embed(raster.encode_for_path(output.path())?));
        }
        let frame = conversion.read_frame(ImageKind::FromFileName)?;
        let provenance = conversion.derive_provenance(&frame);
        let mut frame = ranges.apply_to_frame(frame);
        chain.apply(&mut frame, rng);
        Ok(provenance.embed(frame.encode_for_path(output.path())?))
    };
    plan.convert_files("degrading", Schedule::Parallel, listener, degrade_file)
}

/// Is [`degrade`] for images that are first converted to the size and color mode of `options`.
pub(super) fn degrade_resized_files(
    input: &Path,
    destination: Destination,
    chain: &Chain,
    options: &LoadOptions,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    let plan = ConversionPlan::new(input, destination, OutputKind::Image, |_| true)?;
    let ranges = plan.estimate_ranges(ImageKind::FromFileName, listener)?;
    let degrade_file = |conversion: &FileConversion| {
        let frame = conversion.read_frame(ImageKind::FromFileName)?;
        let (provenance, frame) = (conversion.derive_provenance(&frame), ranges.apply_to_frame(frame));
        // A depth map is a file of its own here, which has no color mode.
        let options = LoadOptions { color: options.color.filter(|_| frame.depth.is_none()), ..*options };
        let format = Format { size: options.size.unwrap_or(frame.size), ..options.resolve_format(&frame.format())? };
        let frame = if format.color == Color::None && frame.depth.is_none() { frame.into_depth()? } else { frame };
        let dataset = Dataset::from_unlabeled(format, serialize_frame(&format.convert_frame(frame)?));
        Ok(provenance.embed(degrade_frame(&dataset, 0, chain, options.seed).encode_for_path(conversion.output.path())?))
    };
    plan.convert_files("degrading", Schedule::Parallel, listener, degrade_file)
}

/// Returns the frame that `eval` scores if `seed` is 0, and otherwise that frame with other random draws.
pub(super) fn degrade_frame(dataset: &Dataset, index: usize, chain: &Chain, seed: u64) -> Frame {
    if seed == 0 || chain.is_none() {
        return degrade_sample(dataset, index, chain);
    }
    let mut frame = dataset.load_frame(index).without_outliers();
    chain.apply(&mut frame, &mut random::stream(dataset.content_hash(index), &[seed]));
    frame
}
