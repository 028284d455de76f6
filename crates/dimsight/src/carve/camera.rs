//! Projection from world to image coordinates. Pixel (x, y) covers `x..x + 1` and `y..y + 1`.

use nalgebra::{Matrix3, Matrix3x4, Vector2, Vector3};

pub(super) type Point = Vector3<f64>;
pub(super) type Pixel = Vector2<f64>;

/// The minimum absolute determinant of a matrix's left 3×3 block, after its rows are normalized.
const MIN_DETERMINANT: f64 = 1e-10;
/// The tangent of the maximum angle from the optical axis at which a lens model is used: 72°.
const MAX_VIEW_TANGENT: f64 = 3.0;

#[derive(Clone, Debug)]
pub(super) struct Camera {
    /// Maps world points to homogeneous undistorted pixels. It is scaled so that the third coordinate is the depth.
    pub matrix: Matrix3x4<f64>,
    pub lens: Option<Lens>,
}

#[derive(Clone, Debug)]
pub(super) struct Lens {
    pub focal_length: Pixel,
    pub principal_point: Pixel,
    distortion: Distortion,
    /// Beyond this tangent the distortion is not monotonic, and would map outside points into the image.
    max_tangent: f64,
}

/// The coefficients of COLMAP's and OpenCV's lens models.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Distortion {
    pub projection: LensProjection,
    pub radial: [f64; 6],
    pub radial_denominator: [f64; 3],
    pub tangential: [f64; 2],
    /// Thin-prism coefficients of r² and r⁴, for x and then for y.
    pub thin_prism: [f64; 4],
    /// Whether `tangential` and `thin_prism` apply to the radially distorted point, as in Fisheye624.
    pub is_sequential: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum LensProjection {
    #[default]
    None,
    Fisheye,
    FieldOfView(f64),
    /// Fitzgibbon's division model, with its coefficient.
    Division(f64),
    /// The enhanced unified camera model.
    Unified {
        alpha: f64,
        beta: f64,
    },
}

impl Distortion {
    fn apply(&self, point: Pixel) -> Pixel {
        let radius = point.norm().max(1e-12);
        let point = match self.projection {
            LensProjection::Fisheye => point * (radius.atan() / radius),
            LensProjection::FieldOfView(angle) if angle != 0.0 => {
                point * ((2.0 * radius * (angle / 2.0).tan()).atan() / (radius * angle))
            }
            LensProjection::Division(k) => point * (2.0 / (1.0 + (1.0 - 4.0 * k * radius * radius).sqrt())),
            LensProjection::Unified { alpha, beta } => {
                point / (alpha * (1.0 + beta * radius * radius).sqrt() + 1.0 - alpha)
            }
            _ => point,
        };
        let squared_radius = point.norm_squared();
        let evaluate_polynomial =
            |terms: &[f64]| 1.0 + terms.iter().rev().fold(0.0, |sum, term| (sum + term) * squared_radius);
        let radial_point = point * (evaluate_polynomial(&self.radial) / evaluate_polynomial(&self.radial_denominator));
        let point = if self.is_sequential { radial_point } else { point };
        let (x, y, squared_radius) = (point.x, point.y, point.norm_squared());
        let ([p1, p2], [s1, s2, s3, s4]) = (self.tangential, self.thin_prism);
        radial_point
            + Pixel::new(
                2.0 * p1 * x * y + p2 * (squared_radius + 2.0 * x * x) + (s1 + s2 * squared_radius) * squared_radius,
                2.0 * p2 * x * y + p1 * (squared_radius + 2.0 * y * y) + (s3 + s4 * squared_radius) * squared_radius,
            )
    }

    /// Returns the largest tangent up to which the distorted tangent increases and stays below `limit`.
    fn find_max_tangent(&self, limit: f64) -> f64 {
        const STEP_COUNT: usize = 1000;
        let radial = Self { tangential: [0.0; 2], thin_prism: [0.0; 4], ..*self };
        let to_tangent = |step: usize| MAX_VIEW_TANGENT * step as f64 / STEP_COUNT as f64;
        let distort_tangent = |step| radial.apply(Pixel::new(to_tangent(step), 0.0)).x;
        to_tangent(
            (1..STEP_COUNT)
                .find(|&step| !(distort_tangent(step)..limit).contains(&distort_tangent(step + 1).min(limit)))
                .unwrap_or(STEP_COUNT),
        )
    }
}

impl Lens {
    /// Returns the pixel of `ray`, which is in normalized image coordinates, or `None` beyond `max_tangent`.
    pub fn project_ray(&self, ray: Pixel) -> Option<Pixel> {
        (ray.norm() <= self.max_tangent)
            .then(|| self.distortion.apply(ray).component_mul(&self.focal_length) + self.principal_point)
    }

    /// Returns a half-angle tangent that includes the entire image whose bottom right corner is `corner`.
    pub fn compute_field_of_view(&self, corner: Pixel) -> f64 {
        let max_offset =
            self.principal_point.abs().sup(&(corner - self.principal_point).abs()).component_div(&self.focal_length);
        self.distortion.find_max_tangent(1.1 * max_offset.norm())
    }
}

impl Camera {
    /// Normalizes `matrix`, so that any nonzero multiple of it gives the same camera.
    pub fn from_matrix(matrix: Matrix3x4<f64>) -> Result<Self, String> {
        let matrix = matrix / matrix.amax();
        let rows = matrix.fixed_columns::<3>(0).into_owned();
        let determinant = rows.determinant() / rows.row_iter().map(|row| row.norm()).product::<f64>();
        if matrix.iter().all(|value| value.is_finite()) && determinant.abs() > MIN_DETERMINANT {
            return Ok(Self { matrix: matrix * (determinant.signum() / rows.row(2).norm()), lens: None });
        }
        Err("the camera is singular or has non-finite values; recalibrate it or remove the view".into())
    }

    /// Converts a matrix that has pixel centers at integer coordinates, as in OpenCV.
    pub fn from_centered_matrix(matrix: Matrix3x4<f64>) -> Result<Self, String> {
        Ok(Self::from_matrix(matrix)?.scale_and_shift(Pixel::repeat(1.0), Pixel::repeat(0.5)))
    }

    /// `pose` maps world coordinates to camera axes that point right, down and forward.
    pub fn new(
        pose: Matrix3x4<f64>,
        focal_length: Pixel,
        principal_point: Pixel,
        distortion: Distortion,
    ) -> Result<Self, String> {
        if !(focal_length.x > 0.0 && focal_length.y > 0.0) {
            return Err(format!(
                "the camera is singular: its focal length ({}, {}) is not positive; recalibrate it",
                focal_length.x, focal_length.y
            ));
        }
        let lens = (distortion != Distortion::default()).then(|| Lens {
            focal_length: Pixel::repeat(1.0),
            principal_point: Pixel::zeros(),
            distortion,
            max_tangent: distortion.find_max_tangent(f64::MAX),
        });
        let camera = Self { lens, ..Self::from_matrix(pose)? }.scale_and_shift(focal_length, principal_point);
        Self::from_matrix(camera.matrix).map(|_| camera)
    }

    /// Returns the camera of the image after it is scaled by `scale` and then translated by `shift`.
    pub fn scale_and_shift(&self, scale: Pixel, shift: Pixel) -> Self {
        let transform = Matrix3::new(scale.x, 0.0, shift.x, 0.0, scale.y, shift.y, 0.0, 0.0, 1.0);
        let lens = self.lens.as_ref().map(|lens| Lens {
            focal_length: lens.focal_length.component_mul(&scale),
            principal_point: lens.principal_point.component_mul(&scale) + shift,
            ..*lens
        });
        Self { matrix: transform * self.matrix, lens }
    }

    /// Returns the pixel and depth of `point`, or `None` if it is behind the camera or outside the lens model's range.
    #[inline]
    pub fn project(&self, point: Point) -> Option<(Pixel, f64)> {
        let homogeneous = self.matrix * point.push(1.0);
        let pixel = (homogeneous.z > 0.0).then(|| homogeneous.xy() / homogeneous.z)?;
        match &self.lens {
            Some(lens) => Some((
                lens.project_ray((pixel - lens.principal_point).component_div(&lens.focal_length))?,
                homogeneous.z,
            )),
            None => Some((pixel, homogeneous.z)),
        }
    }

    pub fn is_fisheye(&self) -> bool {
        self.lens.as_ref().is_some_and(|lens| {
            matches!(lens.distortion.projection, LensProjection::Fisheye | LensProjection::Unified { .. })
        })
    }

    pub fn position(&self) -> Point {
        -self.compute_inverse() * self.matrix.column(3)
    }

    /// Returns the unit world direction of `pixel`, ignoring distortion.
    pub fn compute_ray(&self, pixel: Pixel) -> Point {
        (self.compute_inverse() * pixel.push(1.0)).normalize()
    }

    pub fn principal_point(&self) -> Pixel {
        (self.matrix.fixed_columns::<3>(0) * self.matrix_row(2)).xy()
    }

    /// Returns the larger of the two focal lengths, in pixels.
    pub fn focal_length(&self) -> f64 {
        self.matrix_row(0).cross(&self.matrix_row(2)).norm().max(self.matrix_row(1).cross(&self.matrix_row(2)).norm())
    }

    fn matrix_row(&self, row: usize) -> Point {
        self.matrix.fixed_view::<1, 3>(row, 0).transpose()
    }

    fn compute_inverse(&self) -> Matrix3<f64> {
        self.matrix.fixed_columns::<3>(0).into_owned().try_inverse().unwrap_or_default()
    }
}

/// Returns the least-squares intersection of `lines`, each of which is a point and a unit direction.
pub(super) fn find_closest_point(lines: impl Iterator<Item = (Point, Point)>) -> Point {
    let (mut normal_matrix, mut constant_term) = (Matrix3::zeros(), Point::zeros());
    for (point, direction) in lines {
        // The regularization term keeps the system invertible when all lines are parallel.
        let rejection = Matrix3::identity() * (1.0 + 1e-6) - direction * direction.transpose();
        normal_matrix += rejection;
        constant_term += rejection * point;
    }
    normal_matrix.try_inverse().unwrap_or_default() * constant_term
}

pub(super) fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}
