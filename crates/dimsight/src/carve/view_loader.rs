//! Loading of a scene's views, and adaptation of each camera to its image's actual size.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::bitmap::{Bitmap, Mask, Photo, get_far_corner};
use super::camera::{Pixel, compute_median};
use super::formats::ImageUnits;
use super::mask_files::{self, MaskFile};
use super::mask_source::MaskSource;
use super::scene::{Scene, ViewSource};
use super::view::{MAX_PHOTO_SIZE, View, find_look_at_point};
use crate::error::{Error, Result};
use crate::frame::{Color, Frame, Size};
use crate::gradient::{Encoded, is_gradient_file};
use crate::progress::Listener;

/// The maximum longer dimension of a mask. Larger ones are downscaled when they are read.
const MAX_MASK_SIZE: usize = 2048;

/// Reconstructs an image from encoded gradients.
pub(super) type GradientDecoder<'a> = &'a (dyn Fn(&Encoded) -> Result<Frame> + Sync);

/// `requested` is `Settings::masks`. Without `with_masks`, mask files are used only if they are ignore masks.
pub(super) fn read_views(
    scene: &Scene,
    requested: Option<MaskSource>,
    with_masks: bool,
    decode: GradientDecoder,
    notes: &mut Vec<String>,
    listener: &dyn Listener,
) -> Result<Vec<View>> {
    let started_count = AtomicUsize::new(0);
    let is_ignore_requested = requested == Some(MaskSource::Ignore);
    let is_ambiguous = !is_ignore_requested && requested != Some(MaskSource::Given) && scene.supports_ignore_masks();
    let read_source = |source: &ViewSource| {
        listener.report_count("reading", started_count.fetch_add(1, Ordering::Relaxed), scene.sources.len())?;
        let mut view = read_view(scene, source, with_masks, decode)?;
        let is_required = with_masks || is_ignore_requested || view.photo.is_none();
        let path = source.mask.as_ref().filter(|_| is_required || is_ambiguous);
        match path.map(|path| read_mask_file(scene, source, path, &mut view, decode)).transpose() {
            Ok(mask_file) => Ok((view, mask_file, None)),
            Err(error) if is_required => Err(error),
            Err(error) => Ok((view, None, Some(error))),
        }
    };
    // All results are collected first, so that the reported error does not depend on thread timing.
    let results: Vec<Result<_>> = scene.sources.par_iter().map(read_source).collect();
    let (mut views, files, mask_errors): (Vec<View>, Vec<Option<MaskFile>>, Vec<Option<Error>>) =
        results.into_iter().collect::<Result<_>>()?;
    if let Some(error) = mask_errors.iter().flatten().next() {
        let error_count = mask_errors.iter().flatten().count();
        notes.push(format!("{error_count} of the mask files cannot be used as ignore masks; the first is {error}"));
    }
    fit_cameras(scene, &mut views, notes)?;
    fix_camera_handedness(&mut views);
    let reason = is_ambiguous.then(|| mask_files::detect_ignore_masks(&views, &files)).flatten();
    if let Some(reason) = reason {
        notes.push(format!(
            "the mask files are used as ignore masks, because {reason}; if they are silhouettes, use --masks given"
        ));
    }
    if is_ignore_requested || reason.is_some() {
        mask_files::assign_ignore_masks(&mut views, files);
    } else {
        mask_files::assign_silhouettes(&mut views, files);
    }
    Ok(views)
}

/// Reads the photo, and uses its alpha channel as the mask if `with_masks`.
fn read_view(scene: &Scene, source: &ViewSource, with_masks: bool, decode: GradientDecoder) -> Result<View> {
    let mut view = View::new(source.files().next().cloned().unwrap_or_default(), source.entry.camera.clone());
    if let Some(file) = &source.photo {
        let (frame, opaque) = read_image(scene, file, decode)?;
        let size = frame.size.fit_within(MAX_PHOTO_SIZE);
        (view.size, view.mask) = (frame.size, opaque.filter(|_| with_masks).map(limit_mask_size));
        view.photo = Some(Photo::from_frame(&if size == frame.size { frame } else { frame.resize(size) }));
        if let Some(fraction) = source.entry.crop_radius {
            let (center, radius) = (get_far_corner(size).add_scalar(-1.0) / 2.0, fraction * size.width as f64);
            view.ignore_pixels(&Mask::from_fn(size, |x, y| (Pixel::new(x as f64, y as f64) - center).norm() > radius));
        }
    }
    Ok(view)
}

/// Sets `view.size` if the view has no photo.
fn read_mask_file(
    scene: &Scene,
    source: &ViewSource,
    path: &Path,
    view: &mut View,
    decode: GradientDecoder,
) -> Result<MaskFile> {
    let (frame, opaque) = read_image(scene, path, decode)?;
    if view.photo.is_none() {
        view.size = frame.size;
    } else if frame.size != view.size && source.entry.units != ImageUnits::PixelsOf(frame.size) {
        let message = format!("the mask is {}, but its photo is {}; save both at the same size", frame.size, view.size);
        return Err(scene.create_view_error(path, message));
    }
    let has_alpha = opaque.is_some();
    let mask = limit_mask_size(opaque.unwrap_or_else(|| threshold_at_midrange(&frame)));
    Ok(MaskFile { path: path.into(), mask, has_alpha })
}

fn limit_mask_size(mask: Mask) -> Mask {
    let size = mask.size.fit_within(MAX_MASK_SIZE);
    if size == mask.size { mask } else { mask.resize_nearest(size) }
}

/// Returns the image, and the mask of its opaque pixels if it has transparency.
fn read_image(scene: &Scene, file: &Path, decode: GradientDecoder) -> Result<(Frame, Option<Mask>)> {
    if let Some(frame) = scene.in_memory.get(file) {
        return Ok((frame.clone(), None));
    }
    if is_gradient_file(file) {
        let encoded = Encoded::read(file)?;
        if encoded.format().depth.is_some() {
            return Err(Error::invalid_file(file, "the file contains a depth channel; encode only the photo"));
        }
        return Ok((decode(&encoded).map_err(|error| error.in_file(file))?, None));
    }
    let (frame, opacity) = Frame::read_unoriented(file)?;
    let opaque = opacity.map(|values| Bitmap { size: frame.size, values }.map(|alpha| alpha >= 128));
    Ok((frame, opaque))
}

/// Thresholding at the midrange supports masks of 0 and 1 as well as of 0 and 255.
fn threshold_at_midrange(frame: &Frame) -> Mask {
    let gray = frame.to_color(Color::Gray);
    let [low, high] = gray.find_min_max();
    let threshold = if low < high { low.midpoint(high) } else { 0.0 };
    Bitmap { size: gray.size, values: gray.values }.map(|value| value > threshold)
}

/// Converts each camera from the units of its file to the pixels of its view.
fn fit_cameras(scene: &Scene, views: &mut [View], notes: &mut Vec<String>) -> Result<()> {
    let sources = &scene.sources;
    let mut centers = BTreeMap::<Size, Vec<Pixel>>::new();
    for (view, _) in views.iter().zip(sources).filter(|(_, source)| source.entry.units == ImageUnits::Pixels) {
        centers.entry(view.size).or_default().push(view.camera.principal_point());
    }
    let downscale_factors: BTreeMap<_, _> =
        centers.iter().map(|(&size, centers)| (size, estimate_downscale_factor(size, centers, notes))).collect();
    for (view, source) in views.iter_mut().zip(sources) {
        let far_corner = get_far_corner(view.size);
        let (scale, shift) = match source.entry.units {
            ImageUnits::PixelsOf(size) => {
                let scale = far_corner.component_div(&get_far_corner(size));
                // The tolerance allows for the rounding of each dimension of a resized image.
                if (scale.x / scale.y - 1.0).abs() > 1.0 / far_corner.x + 1.0 / far_corner.y {
                    let message =
                        format!("the image is {}, but its camera is for {size}; undo the crop or rotation", view.size);
                    return Err(scene.create_view_error(&view.file, message));
                }
                (scale, Pixel::zeros())
            }
            ImageUnits::Pixels => (Pixel::repeat(1.0 / downscale_factors[&view.size]), Pixel::zeros()),
            ImageUnits::PixelsFromCenter => (Pixel::repeat(1.0), far_corner / 2.0),
            ImageUnits::WidthsFromCenter => (Pixel::repeat(far_corner.x), far_corner / 2.0),
            ImageUnits::WidthsFrom(center) => (Pixel::repeat(far_corner.x), center),
        };
        view.camera = view.camera.scale_and_shift(scale, shift);
    }
    Ok(())
}

/// Returns the factor by which photos of `size` were downscaled after calibration. A projection matrix states no image
/// size, but its principal point is near the center of the calibrated image.
fn estimate_downscale_factor(size: Size, centers: &[Pixel], notes: &mut Vec<String>) -> f64 {
    let center = Pixel::from([0, 1].map(|axis| compute_median(centers.iter().map(|center| center[axis]))));
    let ratio = (2.0 * center).component_div(&get_far_corner(size));
    let mean = ratio.product().sqrt();
    let is_near = |a: f64, b: f64, tolerance: f64| (a / b).ln().abs() < tolerance;
    let is_exact = is_near(ratio.x, ratio.y, 0.005) && centers.iter().all(|other| (other - center).norm() < 0.01);
    if !is_near(ratio.x, ratio.y, 0.25) || ratio.x < 0.0 || is_near(mean, 1.0, if is_exact { 0.1 } else { 0.2 }) {
        return 1.0;
    }
    let common_factor =
        [2.0, 3.0, 4.0, 8.0, 1.0 / 2.0, 1.0 / 4.0].into_iter().find(|&factor| is_near(mean, factor, 0.14));
    let factor = common_factor.filter(|&factor| !is_exact || is_near(mean, factor, 0.01)).or(is_exact.then_some(mean));
    let calibrated = size.divided_by(1.0 / factor.unwrap_or(mean));
    notes.push(match factor {
        Some(_) => {
            format!("the cameras were scaled from {calibrated} (inferred) to {size}; override with --calibrated-size")
        }
        None => {
            format!("the principal point suggests a size near {calibrated}, not {size}; if so, set --calibrated-size")
        }
    });
    factor.unwrap_or(1.0)
}

/// In a left-handed world, the sign that `Camera::from_matrix` selects makes every camera face away from the object.
/// This negates all matrices if the look-at point is behind a majority of the cameras.
fn fix_camera_handedness(views: &mut [View]) {
    let target = find_look_at_point(views);
    let is_target_behind = |view: &&View| {
        let homogeneous = view.camera.matrix * target.push(1.0);
        let offset = (homogeneous.xy() / homogeneous.z).component_div(&get_far_corner(view.size)).add_scalar(-0.5);
        homogeneous.z < 0.0 && offset.amax() < 0.5
    };
    if 2 * views.iter().filter(is_target_behind).count() > views.len() {
        views.iter_mut().for_each(|view| view.camera.matrix.neg_mut());
    }
}
