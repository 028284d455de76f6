//! The simulated method of moments: Gauss-Newton steps adjust a chain until the photos, degraded by it, have the mean
//! statistics of the camera's frames. A Gaussian prior decides what the statistics do not.

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::params::{Estimate, Param};
use super::sampling::degrade_frame;
use crate::degrade::Chain;
use crate::frame::Frame;

const MAX_ITERATIONS: usize = 8;
/// The finite difference, the largest step, and the step that counts as convergence, in prior standard deviations.
const DIFFERENCE_STEP: f64 = 0.2;
const MAX_STEP: f64 = 1.0;
const CONVERGED_STEP: f64 = 0.06;
/// The assumed variance of the difference between two collections' mean statistics, beyond sampling error, as a
/// fraction of the variance between single frames.
const MIN_SCENE_VARIANCE: f64 = 0.02;
/// This fraction of each variance is added to the covariance's diagonal, since it is estimated from few frames.
const COVARIANCE_SHRINKAGE: f64 = 0.1;
/// The half width of a range, in posterior standard deviations.
const RANGE_STDS: f64 = 1.5;

pub struct Problem<'a> {
    /// The parameters, with the values at which the search starts.
    pub initial: &'a [Estimate],
    pub build_chain: &'a (dyn Fn(&[Estimate]) -> Chain + Sync),
    pub compute_statistics: fn(&Frame) -> Vec<f32>,
    pub frames: &'a [Frame],
    /// They are in random order.
    pub photos: &'a [Frame],
    /// It is added to the photos' mean statistics, for effects that the chain omits.
    pub bias: Option<DVector<f64>>,
    /// The standard deviation of the error in a mean statistic that arises because no chain equals the real camera.
    pub model_error: f64,
    /// The number of photos on which derivatives are computed.
    pub derivative_photo_count: usize,
}

pub struct Solution {
    pub estimates: Vec<Estimate>,
    /// The chi-square of the residual per degree of freedom. It is at most about 1 if the chain explains the frames.
    pub misfit: f64,
}

/// The problem, linearized at one point. Residuals are whitened, and coordinates are in prior standard deviations.
struct Linearization {
    residual: DVector<f64>,
    jacobian: DMatrix<f64>,
    /// For each parameter, the variance over frames that would explain the excess spread of their statistics.
    frame_variances: DVector<f64>,
}

impl Problem<'_> {
    pub fn solve(&self) -> Solution {
        let observed = stack_columns(self.frames.par_iter().map(self.compute_statistics).collect());
        let bounds: Vec<[f64; 2]> = self
            .initial
            .iter()
            .map(|estimate| estimate.param.bounds.map(|bound| standardize_value(estimate.param, bound)))
            .collect();
        let initial = self.initial.iter().map(|estimate| standardize_value(estimate.param, estimate.value));
        let (mut point, mut iteration) = (DVector::from_iterator(bounds.len(), initial), 0);
        loop {
            let linearization = self.linearize(&observed, &point, &bounds);
            let misfit = linearization.compute_misfit(&point, &bounds);
            // A residual that no parameter explains shows that the statistics are less reliable than assumed.
            let noise_variance = misfit.max(1.0);
            let step = linearization.compute_step(&point, &bounds, noise_variance);
            // Shorter steps in later iterations damp oscillation.
            let max_step = MAX_STEP / (1 + 2 * iteration / MAX_ITERATIONS) as f64;
            point += &step / (step.amax() / max_step).max(1.0);
            iteration += 1;
            if iteration == MAX_ITERATIONS || step.amax() < CONVERGED_STEP {
                let covariance = invert_matrix(linearization.compute_precision(noise_variance));
                let variances = covariance.diagonal() + linearization.frame_variances;
                let add_range = |((estimate, &center), variance): ((Estimate, &f64), &f64)| {
                    let ends = [-RANGE_STDS, RANGE_STDS].map(|stds| center + stds * variance.sqrt());
                    estimate.with_range(ends.map(|end| to_coordinate(estimate.param, end)))
                };
                let estimates = self.create_estimates(&point).into_iter().zip(&point).zip(&variances).map(add_range);
                return Solution { estimates: estimates.collect(), misfit };
            }
        }
    }

    fn create_estimates(&self, point: &DVector<f64>) -> Vec<Estimate> {
        let create_estimate = |(&Estimate { param, .. }, &x): (&Estimate, &f64)| {
            Estimate::exact(param, param.to_value(to_coordinate(param, x)))
        };
        self.initial.iter().zip(point).map(create_estimate).collect()
    }

    /// Returns a column of statistics for each photo. A photo gets the same random numbers at every point.
    fn simulate(&self, point: &DVector<f64>, photo_count: usize) -> DMatrix<f64> {
        let chain = (self.build_chain)(&self.create_estimates(point));
        let simulate_photo =
            |index: usize| (self.compute_statistics)(&degrade_frame(self.photos[index].clone(), &chain, index));
        stack_columns((0..photo_count).into_par_iter().map(simulate_photo).collect())
    }

    fn linearize(&self, observed: &DMatrix<f64>, point: &DVector<f64>, bounds: &[[f64; 2]]) -> Linearization {
        let (simulated, subset_len) = (self.simulate(point, self.photos.len()), self.derivative_photo_count);
        let subset = simulated.columns(0, subset_len.min(self.photos.len()));
        let compute_derivative = |index: usize| {
            let (mut neighbor, is_near_bound) = (point.clone(), point[index] + DIFFERENCE_STEP > bounds[index][1]);
            let step = if is_near_bound { -DIFFERENCE_STEP } else { DIFFERENCE_STEP };
            neighbor[index] += step;
            (self.simulate(&neighbor, subset.ncols()).column_mean() - subset.column_mean()) / step
        };
        let jacobian = DMatrix::from_columns(&(0..point.len()).map(compute_derivative).collect::<Vec<_>>());

        let [frame_count, photo_count] = [observed, &simulated].map(|statistics| statistics.ncols() as f64);
        let compute_frame_variance = |index: usize, _| {
            self.initial[index].param.spread_statistic.map_or(0.0, |row| {
                // Three standard errors of the variance are attributed to chance.
                let tolerance = 1.0 + 3.0 * (2.0 / frame_count).sqrt();
                let excess = estimate_variance(observed, row) - tolerance * estimate_variance(&simulated, row);
                (excess.max(0.0) / (jacobian[(row, index)].powi(2) + self.model_error.powi(2))).min(1.0)
            })
        };
        let frame_variances = DVector::from_fn(point.len(), compute_frame_variance);

        let mut covariance = (compute_covariance(observed) * frame_count
            + compute_covariance(&simulated) * photo_count)
            / (frame_count + photo_count);
        covariance *= frame_count.recip() + photo_count.recip() + MIN_SCENE_VARIANCE;
        let diagonal = covariance.diagonal() * (1.0 + COVARIANCE_SHRINKAGE);
        covariance.set_diagonal(&diagonal.add_scalar(self.model_error.powi(2)));
        let whitening = compute_whitening(covariance);
        let difference =
            self.bias.iter().fold(observed.column_mean() - simulated.column_mean(), |sum, bias| sum - bias);
        Linearization { residual: &whitening * difference, jacobian: whitening * jacobian, frame_variances }
    }
}

impl Linearization {
    /// Returns the inverse of the posterior covariance. The prior's is the identity.
    fn compute_precision(&self, noise_variance: f64) -> DMatrix<f64> {
        let param_count = self.jacobian.ncols();
        self.jacobian.tr_mul(&self.jacobian) / noise_variance + DMatrix::identity(param_count, param_count)
    }

    /// Returns the step to the posterior's mode within `bounds`, by projected coordinate descent.
    fn compute_step(&self, point: &DVector<f64>, bounds: &[[f64; 2]], noise_variance: f64) -> DVector<f64> {
        const SWEEP_COUNT: usize = 500;
        let precision = self.compute_precision(noise_variance);
        let gradient = self.jacobian.tr_mul(&self.residual) / noise_variance - point;
        let mut step = DVector::zeros(point.len());
        for (index, [min, max]) in std::iter::repeat_n(bounds.iter().enumerate(), SWEEP_COUNT).flatten() {
            let change = (gradient[index] - precision.column(index).dot(&step)) / precision[(index, index)];
            step[index] = (step[index] + change).clamp(min - point[index], max - point[index]);
        }
        step
    }

    fn compute_misfit(&self, point: &DVector<f64>, bounds: &[[f64; 2]]) -> f64 {
        let remainder = &self.residual - &self.jacobian * self.compute_step(point, bounds, 1.0);
        remainder.norm_squared() / (remainder.len() - point.len()) as f64
    }
}

/// Converts from prior standard deviations about the prior's mode.
fn to_coordinate(param: Param, standardized: f64) -> f64 {
    param.to_coordinate(param.prior_mode) + param.prior_std * standardized
}

fn standardize_value(param: Param, value: f64) -> f64 {
    (param.to_coordinate(value) - param.to_coordinate(param.prior_mode)) / param.prior_std
}

/// Uses the mean absolute deviation, on which a single unusual scene has little effect.
fn estimate_variance(statistics: &DMatrix<f64>, row: usize) -> f64 {
    let row = statistics.row(row);
    std::f64::consts::FRAC_PI_2 * row.add_scalar(-row.mean()).abs().mean().powi(2)
}

/// Statistics that overflow, as those of extreme float samples can, become 0.
pub fn stack_columns(columns: Vec<Vec<f32>>) -> DMatrix<f64> {
    let values = columns.iter().flatten().map(|&value| if value.is_finite() { value.into() } else { 0.0 });
    DMatrix::from_iterator(columns[0].len(), columns.len(), values)
}

pub fn compute_covariance(samples: &DMatrix<f64>) -> DMatrix<f64> {
    let (mut centered, mean) = (samples.clone(), samples.column_mean());
    centered.column_iter_mut().for_each(|mut column| column -= &mean);
    &centered * centered.transpose() / samples.ncols() as f64
}

/// Returns the matrix that gives the identity covariance to vectors of the positive definite `covariance`.
pub fn compute_whitening(covariance: DMatrix<f64>) -> DMatrix<f64> {
    invert_matrix(covariance.cholesky().expect("a regularized covariance is positive definite").unpack())
}

fn invert_matrix(matrix: DMatrix<f64>) -> DMatrix<f64> {
    matrix.try_inverse().expect("a regularized matrix is invertible")
}
