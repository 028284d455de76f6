//! Winograd transforms along one axis, for `N` interpolation points: 0, then pairs ±p, then infinity.
//!
//! `M` outputs of a filter of `N − M + 1` taps are `Aᵀ((G g) ⊙ (Bᵀ d))`. The backward pass uses `A` and `B`, the same
//! transforms transposed. With one point all are the identity, which gives direct convolution.

use fearless_simd::prelude::*;

use crate::simd::Isa;

const INTERPOLATION_POINTS: [f32; 3] = [1.0, 2.0, 0.5];
pub(super) const MAX_POINTS: usize = 2 * INTERPOLATION_POINTS.len() + 2;

const POINT_POWERS: [[f32; MAX_POINTS]; INTERPOLATION_POINTS.len()] = {
    let mut powers = [[1.0; MAX_POINTS]; INTERPOLATION_POINTS.len()];
    let mut index = 0;
    while index < INTERPOLATION_POINTS.len() * (MAX_POINTS - 1) {
        let (pair, power) = (index % INTERPOLATION_POINTS.len(), index / INTERPOLATION_POINTS.len());
        powers[pair][power + 1] = powers[pair][power] * INTERPOLATION_POINTS[pair];
        index += 1;
    }
    powers
};

const fn count_point_pairs(point_count: usize) -> usize {
    point_count.saturating_sub(2) / 2
}

/// Returns polynomials in x². Row `j` holds the coefficients of the product of (x² − p²) over all pairs except pair
/// `j`. The row after the last pair's includes all pairs.
const fn compute_vanishing_polynomials(
    point_count: usize,
) -> [[f32; INTERPOLATION_POINTS.len() + 1]; INTERPOLATION_POINTS.len() + 1] {
    let mut rows = [[1.0, 0.0, 0.0, 0.0]; INTERPOLATION_POINTS.len() + 1];
    let mut index = 0;
    while index < rows.len() * count_point_pairs(point_count) {
        let (row, pair) = (index % rows.len(), index / rows.len());
        if row != pair {
            let ([a, b, c, d], square) = (rows[row], POINT_POWERS[pair][2]);
            rows[row] = [-a * square, a - b * square, b - c * square, c - d * square];
        }
        index += 1;
    }
    rows
}

/// Returns `G ⊗ G`, the filter transform along both axes, as a points × taps matrix.
pub(super) fn build_filter_transform(point_count: usize, tap_count: usize) -> Vec<f32> {
    let compute_coefficient = |point, tap| compute_filter_coefficient(point_count, point, tap_count, tap);
    let compute_element = |point, tap| {
        (compute_coefficient(point / point_count, tap / tap_count)
            * compute_coefficient(point % point_count, tap % tap_count)) as f32
    };
    (0..point_count * point_count)
        .flat_map(|point| (0..tap_count * tap_count).map(move |tap| compute_element(point, tap)))
        .collect()
}

/// Returns the element of `G` in row `point` and column `tap`.
pub(super) fn compute_filter_coefficient(point_count: usize, point: usize, tap_count: usize, tap: usize) -> f64 {
    if point == point_count - 1 {
        return f64::from(tap == tap_count - 1);
    }
    let get_coordinate = |point: usize| match point {
        0 => 0.0,
        _ => f64::from(INTERPOLATION_POINTS[(point - 1) / 2]) * if point % 2 == 1 { 1.0 } else { -1.0 },
    };
    let denominator: f64 = (0..point_count - 1)
        .filter(|&other| other != point)
        .map(|other| get_coordinate(point) - get_coordinate(other))
        .product();
    get_coordinate(point).powi(tap as i32) / denominator
}

/// Returns the index of the point at which `A` yields the sum of its inputs.
pub(super) fn find_summing_point(point_count: usize) -> usize {
    usize::from(point_count > 1)
}

// The sums below start from −0, which the compiler may drop from an addition, unlike +0.

/// Transforms pixels to points: `Bᵀ` for an input tile (`FROM = N`), and `A` for an output tile.
#[inline(always)]
pub(super) fn to_points<I: Isa, const FROM: usize, const N: usize>(
    isa: I,
    pixels: [I::Vector; FROM],
) -> [I::Vector; N] {
    let (polynomials, pair_count, negative_zero) =
        (const { compute_vanishing_polynomials(N) }, const { count_point_pairs(N) }, isa.splat(-0.0));
    let mut points = [pixels[0]; N];
    points[N - 1] = pixels[FROM - 1];
    if FROM == N && N > 1 {
        (points[0], points[N - 1]) = (negative_zero, negative_zero);
        for term in (0..pair_count + 1).rev() {
            points[0] = pixels[2 * term].mul_add(polynomials[pair_count][term], points[0]);
            points[N - 1] = pixels[2 * term + 1].mul_add(polynomials[pair_count][term], points[N - 1]);
        }
    }
    for pair in 0..pair_count {
        let (mut even, mut odd) = (negative_zero, negative_zero);
        if FROM == N {
            for term in (0..pair_count).rev() {
                even = pixels[2 * term + 2].mul_add(polynomials[pair][term], even);
                odd = pixels[2 * term + 1].mul_add(polynomials[pair][term], odd);
            }
        } else {
            for term in 0..FROM / 2 {
                even = pixels[2 * term].mul_add(POINT_POWERS[pair][2 * term], even);
                odd = pixels[2 * term + 1].mul_add(POINT_POWERS[pair][2 * term], odd);
            }
        }
        points[2 * pair + 1] = odd.mul_add(INTERPOLATION_POINTS[pair], even);
        points[2 * pair + 2] = odd.mul_add(-INTERPOLATION_POINTS[pair], even);
    }
    points
}

/// Applies the transpose of [`to_points`]: `B` if `TO = N`, and otherwise `Aᵀ`.
#[inline(always)]
pub(super) fn to_pixels<I: Isa, const N: usize, const TO: usize>(isa: I, points: [I::Vector; N]) -> [I::Vector; TO] {
    let (polynomials, pair_count) = (const { compute_vanishing_polynomials(N) }, const { count_point_pairs(N) });
    let mut pixels = [isa.splat(-0.0); TO];
    pixels[0] = points[0];
    pixels[TO - 1] = points[N - 1];
    if TO == N && N > 1 {
        for term in 0..pair_count + 1 {
            pixels[2 * term] = points[0] * polynomials[pair_count][term];
            pixels[2 * term + 1] = points[N - 1] * polynomials[pair_count][term];
        }
    }
    for pair in 0..pair_count {
        let (plus, minus) = (points[2 * pair + 1], points[2 * pair + 2]);
        let (even, odd) = (plus + minus, plus - minus);
        if TO == N {
            for term in 0..pair_count {
                pixels[2 * term + 2] = even.mul_add(polynomials[pair][term], pixels[2 * term + 2]);
                pixels[2 * term + 1] =
                    odd.mul_add(polynomials[pair][term] * INTERPOLATION_POINTS[pair], pixels[2 * term + 1]);
            }
        } else {
            for term in 0..TO / 2 {
                pixels[2 * term] = even.mul_add(POINT_POWERS[pair][2 * term], pixels[2 * term]);
                pixels[2 * term + 1] = odd.mul_add(POINT_POWERS[pair][2 * term + 1], pixels[2 * term + 1]);
            }
        }
    }
    pixels
}
