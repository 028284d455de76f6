//! Fits a degradation chain to a camera's frames, with the training photos as the reference for scene statistics.

use std::collections::HashSet;

use super::params::Estimate;
use super::sampling::{NormalizedPlanes, compute_quantiles, compute_std, create_thumbnail, degrade_frame, map_sample};
use super::{color_response, compression, detail};
use crate::data::Dataset;
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Frame};

/// The smallest number of different frames to which a camera is fitted.
pub const MIN_FRAME_COUNT: usize = 8;
const MAX_THUMBNAIL_COUNT: usize = 256;
const MAX_CROP_COUNT: usize = 96;
/// Frames with less than this fraction of the photos' contrast are blank.
const MIN_RELATIVE_CONTRAST: f32 = 0.04;

/// Returns a chain that makes `photos` resemble the camera's `frames`, with ranges that cover the uncertainty.
///
/// Both must have the same size, color mode and sample range. Labels and depth channels are ignored.
pub fn fit_chain(frames: &Dataset, photos: &Dataset) -> Result<Chain> {
    let (frame_format, photo_format) = (frames.format(), photos.format());
    check_format(frame_format)?;
    check_format(photo_format)?;
    let get_key = |format: &Format| (format.size, format.color, format.levels);
    if get_key(frame_format) != get_key(photo_format) {
        let message = format!("the sensor frames are {frame_format}, but the photos are {photo_format}; convert them");
        return Err(Error::invalid_data(message));
    }
    check_frame_count(frames)?;
    if photos.is_empty() {
        return Err(Error::invalid_data("there are no photos to compare with the sensor frames; add training images"));
    }
    let [frame_thumbnails, photo_thumbnails] =
        [frames, photos].map(|dataset| map_sample(dataset, MAX_THUMBNAIL_COUNT, &|_, frame| create_thumbnail(frame)));
    if compute_median_contrast(&frame_thumbnails) < MIN_RELATIVE_CONTRAST * compute_median_contrast(&photo_thumbnails) {
        return Err(Error::invalid_data(
            "most sensor frames are blank; record varied scenes, in the same units as the training images",
        ));
    }
    let response = color_response::fit_color_response(&frame_thumbnails, &photo_thumbnails, None);
    let response = color_response::build_chain(&collapse_ranges(&response));

    let frame_crops = map_sample(frames, MAX_CROP_COUNT, &|_, frame| detail::crop_center(&frame));
    let photo_crops = map_sample(photos, MAX_CROP_COUNT, &|index, photo| {
        detail::crop_center(&degrade_frame(photo, &response, index))
    });
    let compression = compression::detect_compression(&frame_crops);
    let (detail, has_bayer) = detail::fit_detail(&frame_crops, &photo_crops, &compression);

    // Blur, noise and compression also change the thumbnails, so the color response is fitted again with their effect.
    let best_detail = detail::build_chain(&collapse_ranges(&detail), has_bayer);
    let camera = response.followed_by(&best_detail).followed_by(&compression);
    let bias = color_response::measure_bias(
        &map_sample(photos, MAX_CROP_COUNT, &|index, photo| create_thumbnail(degrade_frame(photo, &camera, index))),
        &map_sample(photos, MAX_CROP_COUNT, &|index, photo| degrade_frame(create_thumbnail(photo), &response, index)),
    );
    let response = color_response::fit_color_response(&frame_thumbnails, &photo_thumbnails, Some(bias));
    Ok([color_response::build_chain(&response), detail::build_chain(&detail, has_bayer), compression]
        .into_iter()
        .collect())
}

fn collapse_ranges(estimates: &[Estimate]) -> Vec<Estimate> {
    estimates.iter().map(|estimate| Estimate::exact(estimate.param, estimate.value)).collect()
}

pub(super) fn check_format(format: &Format) -> Result<()> {
    if format.color == Color::None || format.quantized.is_some() {
        return Err(Error::invalid_argument(
            "a sensor cannot be fitted to depth maps or gradient levels; describe it with --degrade instead of --sensor",
        ));
    }
    Ok(())
}

pub(super) fn check_frame_count(frames: &Dataset) -> Result<()> {
    let distinct_count = (0..frames.len()).map(|index| frames.content_hash(index)).collect::<HashSet<_>>().len();
    if distinct_count >= MIN_FRAME_COUNT {
        return Ok(());
    }
    Err(Error::invalid_data(format!(
        "fitting a sensor needs at least {MIN_FRAME_COUNT} different frames, got {distinct_count} among {}; \
         record a few dozen of varied scenes",
        frames.len()
    )))
}

fn compute_median_contrast(thumbnails: &[Frame]) -> f32 {
    let contrasts: Vec<f32> = thumbnails.iter().map(|frame| compute_std(&NormalizedPlanes::new(frame).luma)).collect();
    compute_quantiles(&contrasts, [0.5])[0]
}
