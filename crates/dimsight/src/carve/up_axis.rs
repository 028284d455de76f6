//! Estimation of the world's up axis.

use nalgebra::Matrix3;

use super::camera::{Pixel, Point};
use super::view::{View, find_look_at_point};

/// Directions lie in a plane if their variance along its normal is below this: about 6° RMS.
const MAX_NORMAL_VARIANCE: f64 = 0.01;
/// Directions determine a plane if their variance along both of its axes is above this: an arc of about 45°.
const MIN_PLANE_VARIANCE: f64 = 0.05;
/// An estimate within 10° of a world axis is replaced by that axis.
const SNAP_COSINE: f64 = 0.985;

/// Returns the unit up vector, or `None` if neither the cameras nor the format (`is_z_up`) determine it.
pub(super) fn infer_up_axis(views: &[View], is_z_up: bool) -> Option<Point> {
    let image_up = compute_mean(&compute_image_directions(views, -Pixel::y()));
    let estimate = fit_level_cameras(views, image_up);
    if is_z_up && estimate.is_none() {
        return Some(Point::z());
    }
    let up = estimate.or_else(|| fit_camera_ring(views, image_up))?;
    let axis = up.iamax();
    Some(if up[axis].abs() > SNAP_COSINE { Point::ith(axis, up[axis].signum()) } else { up })
}

/// Returns each view's world direction of the image-space direction `offset`.
pub(super) fn compute_image_directions(views: &[View], offset: Pixel) -> Vec<Point> {
    let compute_direction = |view: &View| {
        let camera = view.scale_camera(view.size);
        (camera.compute_ray(camera.principal_point() + offset) - camera.compute_ray(camera.principal_point()))
            .normalize()
    };
    views.iter().map(compute_direction).collect()
}

/// Fits the up axis of cameras without roll, whose x axes are all perpendicular to it.
fn fit_level_cameras(views: &[View], image_up: Point) -> Option<Point> {
    let normal = fit_plane_normal(&compute_image_directions(views, Pixel::x()), Point::zeros())?;
    orient_axis(normal, image_up.dot(&normal))
}

/// Fits the axis of a ring of cameras, whatever their roll. The ring is assumed to be above the object.
fn fit_camera_ring(views: &[View], image_up: Point) -> Option<Point> {
    let target = find_look_at_point(views);
    let directions: Vec<Point> =
        views.iter().map(|view| (view.scale_camera(view.size).position() - target).normalize()).collect();
    let center = compute_mean(&directions);
    let normal = fit_plane_normal(&directions, center)?;
    orient_axis(normal, (center + image_up).dot(&normal))
}

/// Returns `axis` with the sign of `evidence`, unless that is near zero.
fn orient_axis(axis: Point, evidence: f64) -> Option<Point> {
    (evidence.abs() > 0.1).then(|| axis * evidence.signum())
}

fn fit_plane_normal(directions: &[Point], center: Point) -> Option<Point> {
    let scatter: Matrix3<f64> = directions.iter().map(|point| (point - center) * (point - center).transpose()).sum();
    let eigen = (scatter / directions.len() as f64).try_symmetric_eigen(1e-12, 100)?;
    let variances = eigen.eigenvalues;
    let middle_variance = variances.sum() - variances.min() - variances.max();
    // Any three directions fit some plane.
    let is_planar = directions.len() > 3 && variances.min() < MAX_NORMAL_VARIANCE;
    (is_planar && middle_variance > MIN_PLANE_VARIANCE).then(|| eigen.eigenvectors.column(variances.imin()).into())
}

pub(super) fn compute_mean(points: &[Point]) -> Point {
    points.iter().sum::<Point>() / points.len() as f64
}
