//! The likelihood ratio of each pixel's color between foreground and background.

use std::array;

use rayon::prelude::*;

use super::palette::{Histogram, PALETTE_SIZE, Palette};
use crate::carve::bitmap::Bitmap;
use crate::frame::Size;

/// The number of tiles along a photo's longer dimension.
const TILES_PER_AXIS: usize = 16;
/// The weight of the prior in each density estimate, as a fraction of a tile's area.
const MIN_TILE_COVERAGE: f32 = 0.1;
/// The limit on the magnitude of the log-odds, so that one pixel cannot outweigh its neighbors.
const MAX_LOG_ODDS: f32 = 5.0;

/// Each pixel's weight as a foreground sample and as a background sample.
pub(in crate::carve) type SampleWeights = Bitmap<[f32; 2]>;

/// The weights of the local and the per-view color distribution. The global distribution has the remainder.
#[derive(Clone, Copy)]
pub(in crate::carve) struct MixtureWeights {
    pub local: f32,
    pub view: f32,
}

/// The color histograms of the foreground or the background, for each tile of each view.
struct RegionHistograms<'a> {
    tiles: Vec<Bitmap<Histogram>>,
    global: Histogram,
    similarity: &'a [Histogram],
    mixture_weights: MixtureWeights,
}

pub(in crate::carve) struct ColorModel<'a> {
    photos: &'a [Bitmap<u8>],
    regions: [RegionHistograms<'a>; 2],
}

fn compute_tile_size(size: Size) -> usize {
    size.width.max(size.height).div_ceil(TILES_PER_AXIS)
}

fn add_weighted(sum: &mut Histogram, addend: &Histogram, weight: f32) {
    sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += weight * addend);
}

fn sum_histograms<'a>(histograms: impl IntoIterator<Item = &'a Histogram>) -> Histogram {
    let mut sum = [0.0; PALETTE_SIZE];
    histograms.into_iter().for_each(|histogram| add_weighted(&mut sum, histogram, 1.0));
    sum
}

impl<'a> ColorModel<'a> {
    /// `mixture_weights` are those of the foreground and the background. `compute_weights` takes a view index.
    pub fn fit(
        palette: &'a Palette,
        mixture_weights: [MixtureWeights; 2],
        compute_weights: impl Fn(usize) -> SampleWeights + Sync,
    ) -> Self {
        let build_histograms = |(view, photo): (usize, &Bitmap<u8>)| {
            let (sample_weights, tile_size) = (compute_weights(view), compute_tile_size(photo.size));
            let size = Size::new(photo.size.width.div_ceil(tile_size), photo.size.height.div_ceil(tile_size));
            let [mut foreground, mut background] = [(); 2].map(|()| Bitmap::filled(size, [0.0; PALETTE_SIZE]));
            for y in 0..photo.size.height {
                for (x, (colors, weights)) in
                    photo.row(y).chunks(tile_size).zip(sample_weights.row(y).chunks(tile_size)).enumerate()
                {
                    let histograms = [&mut foreground[(x, y / tile_size)], &mut background[(x, y / tile_size)]];
                    for (&color, weights) in colors.iter().zip(weights) {
                        histograms[0][usize::from(color)] += weights[0];
                        histograms[1][usize::from(color)] += weights[1];
                    }
                }
            }
            (foreground, background)
        };
        let (foreground, background) = palette.indexed_photos.par_iter().enumerate().map(build_histograms).unzip();
        let create_region = |tiles: Vec<Bitmap<Histogram>>, similarity, mixture_weights| {
            let global = estimate_density(
                &sum_histograms(tiles.iter().flat_map(|tiles| &tiles.values)),
                similarity,
                &[1e-9; PALETTE_SIZE],
                1.0,
            );
            RegionHistograms { tiles, global, similarity, mixture_weights }
        };
        let regions = [
            create_region(foreground, &palette.similarity, mixture_weights[0]),
            create_region(background, &palette.shadow_similarity, mixture_weights[1]),
        ];
        Self { photos: &palette.indexed_photos, regions }
    }

    /// Returns each pixel's foreground log-odds, interpolated bilinearly between tiles.
    pub fn compute_log_odds(&self, view: usize) -> Bitmap<f32> {
        let photo = &self.photos[view];
        let tile_size = compute_tile_size(photo.size);
        let [foreground, background] = self
            .regions
            .each_ref()
            .map(|region| region.estimate_densities(view, MIN_TILE_COVERAGE * (tile_size * tile_size) as f32));
        let log_odds: Bitmap<Histogram> = foreground.zip(&background, |a, b| {
            array::from_fn(|color| (a[color] / b[color]).ln().clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS))
        });
        let locate_tiles = |pixel: usize, tile_count: usize| {
            let coordinate = ((pixel as f32 + 0.5) / tile_size as f32 - 0.5).max(0.0);
            (coordinate as usize, (coordinate as usize + 1).min(tile_count - 1), coordinate.fract())
        };
        let columns: Vec<_> = (0..photo.size.width).map(|x| locate_tiles(x, log_odds.size.width)).collect();
        let rows: Vec<_> = (0..photo.size.height).map(|y| locate_tiles(y, log_odds.size.height)).collect();
        Bitmap::from_fn(photo.size, |x, y| {
            let (color, (left, right, x_fraction), (top, bottom, y_fraction)) =
                (usize::from(photo[(x, y)]), columns[x], rows[y]);
            let interpolate_row =
                |row| log_odds[(left, row)][color] * (1.0 - x_fraction) + log_odds[(right, row)][color] * x_fraction;
            interpolate_row(top) * (1.0 - y_fraction) + interpolate_row(bottom) * y_fraction
        })
    }
}

/// Returns a kernel density estimate from `counts`, with `prior_count` additional samples distributed as `prior`.
fn estimate_density(counts: &Histogram, similarity: &[Histogram], prior: &Histogram, prior_count: f32) -> Histogram {
    let mut sum = prior.map(|probability| probability * prior_count);
    let nonzero_bins = counts.iter().zip(similarity).filter(|(count, _)| **count > 0.0);
    nonzero_bins.for_each(|(&count, similarity)| add_weighted(&mut sum, similarity, count));
    let total_count = counts.iter().sum::<f32>() + prior_count;
    sum.map(|sum| sum / total_count)
}

impl RegionHistograms<'_> {
    fn estimate_densities(&self, view: usize, prior_count: f32) -> Bitmap<Histogram> {
        let (tiles, MixtureWeights { local: local_weight, view: view_weight }) =
            (&self.tiles[view], self.mixture_weights);
        let mix_densities = |a: &Histogram, b: &Histogram, weight: f32| -> Histogram {
            array::from_fn(|color| a[color] * weight + b[color] * (1.0 - weight))
        };
        let view_density = estimate_density(&sum_histograms(&tiles.values), self.similarity, &self.global, prior_count);
        let nonlocal_density = mix_densities(&view_density, &self.global, view_weight / (1.0 - local_weight));
        Bitmap::from_fn(tiles.size, |x, y| {
            let mut local_counts = [0.0; PALETTE_SIZE];
            for row in y.saturating_sub(1)..(y + 2).min(tiles.size.height) {
                for column in x.saturating_sub(1)..(x + 2).min(tiles.size.width) {
                    add_weighted(
                        &mut local_counts,
                        &tiles[(column, row)],
                        0.5f32.powi((row.abs_diff(y) + column.abs_diff(x)) as i32),
                    );
                }
            }
            mix_densities(
                &estimate_density(&local_counts, self.similarity, &nonlocal_density, prior_count),
                &nonlocal_density,
                local_weight,
            )
        })
    }
}
