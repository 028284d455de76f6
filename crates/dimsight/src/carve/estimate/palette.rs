//! Color quantization of a scene's photos.

use std::array;

use rayon::prelude::*;

use crate::carve::bitmap::{Bitmap, Photo};

pub(super) const PALETTE_SIZE: usize = 160;
/// One value per palette color.
pub(super) type Histogram = [f32; PALETTE_SIZE];
/// Lightness and two chroma components. A distance of 1 is about the noise level of a photo.
pub(super) type ColorFeature = [f32; 3];

const SAMPLE_COUNT: usize = 6000;
const KMEANS_ITERATIONS: usize = 6;
/// The bandwidth of the similarity kernel, as a distance between color features.
const SIMILARITY_BANDWIDTH: f32 = 3.0;
/// The weight with which a sample also counts for each of its darker shades.
const SHADOW_WEIGHT: f32 = 0.03;

/// The chroma components are ratios, so shading changes them little. The offsets suppress the noise of dark pixels.
pub(super) fn compute_color_feature(color: [u8; 3]) -> ColorFeature {
    let [red, green, blue] = color.map(f32::from);
    let gray = (red + green + blue) / 3.0;
    let chroma_scale = 70.0 / (gray + 32.0);
    [7.0 * (gray + 8.0).sqrt(), (red - green) * chroma_scale, ((red + green) / 2.0 - blue) * chroma_scale]
}

pub(super) fn squared_distance(a: ColorFeature, b: ColorFeature) -> f32 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2) + (a[2] - b[2]).powi(2)
}

pub(in crate::carve) struct Palette {
    /// The kernel weight between each pair of palette colors.
    pub(super) similarity: Vec<Histogram>,
    /// `similarity` plus the weights of each color's darker shades.
    pub(super) shadow_similarity: Vec<Histogram>,
    /// Each photo's pixels, as palette indices.
    pub indexed_photos: Vec<Bitmap<u8>>,
}

impl Palette {
    pub fn new(photos: &[Photo]) -> Self {
        // Colors are binned at 7 bits per channel.
        let to_key = |color: [u8; 3]| color.iter().fold(0, |key, &value| key << 7 | usize::from(value >> 1));
        let to_color = |key: usize| [14, 7, 0].map(|shift| (key >> shift << 1) as u8);
        let mut counts = vec![0u32; 1 << 21];
        photos
            .iter()
            .flat_map(|photo| &photo.values)
            .for_each(|&color| counts[to_key(color)] = counts[to_key(color)].saturating_add(1));
        let used_keys: Vec<usize> = (0..counts.len()).filter(|&key| counts[key] > 0).collect();
        // The square root keeps a large uniform background from dominating the palette.
        let weighted = used_keys.iter().map(|&key| (to_color(key), f64::from(counts[key]).sqrt()));
        let colors = run_kmeans(&sample_systematically(weighted));
        let features = colors.map(compute_color_feature);
        let mut palette_indices = vec![0; counts.len()];
        let nearest_indices: Vec<u8> = used_keys
            .par_iter()
            .map(|&key| find_nearest_color(&features, compute_color_feature(to_color(key))) as u8)
            .collect();
        used_keys.iter().zip(nearest_indices).for_each(|(&key, index)| palette_indices[key] = index);
        let compute_similarities =
            |color: [u8; 3]| features.map(|other| compute_similarity(compute_color_feature(color), other));
        let compute_shadow_similarities = |color: [u8; 3]| {
            let shaded = [0.9, 0.8, 0.7, 0.6, 0.5]
                .map(|brightness| compute_similarities(color.map(|value| (f32::from(value) * brightness) as u8)));
            let unshaded = compute_similarities(color);
            array::from_fn(|other| {
                unshaded[other] + SHADOW_WEIGHT * shaded.iter().map(|weights| weights[other]).sum::<f32>()
            })
        };
        Self {
            similarity: colors.map(compute_similarities).into(),
            shadow_similarity: colors.map(compute_shadow_similarities).into(),
            indexed_photos: photos.par_iter().map(|photo| photo.map(|color| palette_indices[to_key(color)])).collect(),
        }
    }
}

/// A heavy-tailed kernel, so that an unobserved color is assigned to the class with the nearer samples.
fn compute_similarity(a: ColorFeature, b: ColorFeature) -> f32 {
    (1.0 + squared_distance(a, b) / SIMILARITY_BANDWIDTH.powi(2)).powi(-3)
}

fn find_nearest_color(features: &[ColorFeature], feature: ColorFeature) -> usize {
    let distances = features.iter().map(|&other| squared_distance(feature, other).to_bits());
    distances.enumerate().min_by_key(|&(_, distance)| distance).map_or(0, |(index, _)| index)
}

/// Returns colors at equal intervals of the cumulative weight.
fn sample_systematically(weighted: impl Iterator<Item = ([u8; 3], f64)> + Clone) -> Vec<[u8; 3]> {
    let step = weighted.clone().map(|(_, weight)| weight).sum::<f64>() / SAMPLE_COUNT as f64;
    let (mut sample, mut total) = (Vec::new(), 0.0);
    for (color, weight) in weighted {
        total += weight;
        sample.resize((total / step).ceil() as usize, color);
    }
    sample
}

/// Runs Lloyd's k-means on color features, with farthest-point initialization.
fn run_kmeans(sample: &[[u8; 3]]) -> [[u8; 3]; PALETTE_SIZE] {
    let features: Vec<ColorFeature> = sample.iter().copied().map(compute_color_feature).collect();
    let mut min_distances = vec![f32::MAX; sample.len()];
    let mut colors: [[u8; 3]; PALETTE_SIZE] = array::from_fn(|_| {
        let farthest = (0..min_distances.len()).max_by_key(|&index| min_distances[index].to_bits()).unwrap_or_default();
        min_distances
            .iter_mut()
            .zip(&features)
            .for_each(|(distance, &feature)| *distance = distance.min(squared_distance(feature, features[farthest])));
        sample[farthest]
    });
    for _ in 0..KMEANS_ITERATIONS {
        let (centers, mut sums) = (colors.map(compute_color_feature), [([0; 3], 0); PALETTE_SIZE]);
        for (color, &feature) in sample.iter().zip(&features) {
            let (sum, count) = &mut sums[find_nearest_color(&centers, feature)];
            (*sum, *count) = (array::from_fn(|channel| sum[channel] + usize::from(color[channel])), *count + 1);
        }
        for (color, (sum, count)) in colors.iter_mut().zip(sums).filter(|(_, (_, count))| *count > 0) {
            *color = sum.map(|sum| ((sum + count / 2) / count) as u8);
        }
    }
    colors
}
