//! Detects JPEG compression and reduced bit depth from the pixels, so the files' format does not matter.

use super::params::parse_chain;
use crate::degrade::{Chain, LUMA_TABLE, scale_step};
use crate::frame::dct::{BLOCK_SIZE, Block, read_block, transform_block};
use crate::frame::{Frame, SampleType};
use crate::random;

/// A quantization step needs this many nonzero coefficients, with this mean cosine of their phase on its lattice.
const MIN_COEFFICIENT_COUNT: f32 = 20.0;
const MIN_COHERENCE: f32 = 0.6;
const MIN_DETECTED_STEPS: usize = 3;
/// The largest mean absolute logarithm of the ratio of detected steps to those of the best quality.
const MAX_TABLE_ERROR: f32 = 0.35;
/// Coefficients are counted in bins of this many per unit.
const BINS_PER_UNIT: f32 = 4.0;
const MAX_COEFFICIENT: f32 = 1024.0;
const MAX_REDUCED_BITS: u32 = 6;

/// Returns the stage that quantized `frames`, or an empty chain.
pub fn detect_compression(frames: &[Frame]) -> Chain {
    if frames[0].levels.sample != SampleType::U8 {
        return Chain::default();
    }
    if let Some(bit_depth) = detect_bit_depth(frames) {
        return parse_chain(&format!("bits:{bit_depth}"));
    }
    let Some(quality) = detect_jpeg_quality(frames) else { return Chain::default() };
    // Compressing a frame again changes it least with its original subsampling.
    let measure_change = |stage: &str| {
        let chain = parse_chain(&format!("{stage}:{quality}"));
        let measure_frame = |frame: &Frame| {
            let mut compressed = frame.clone();
            chain.apply(&mut compressed, &mut random::stream(0, &[]));
            compressed.mean_squared_error(frame)
        };
        (frames.iter().map(measure_frame).sum::<f64>(), chain)
    };
    let changes = ["jpeg", "jpeg-422", "jpeg-420"].into_iter().map(measure_change);
    changes.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, chain)| chain).unwrap_or_default()
}

/// Uses the median gap between the values of the first channel, which is not narrowed by a low contrast.
fn detect_bit_depth(frames: &[Frame]) -> Option<u32> {
    let mut is_used = [false; 256];
    frames.iter().flat_map(|frame| frame.plane(0).values).for_each(|&value| is_used[usize::from(value as u8)] = true);
    let used_values: Vec<usize> = (0..is_used.len()).filter(|&value| is_used[value]).collect();
    let mut gaps: Vec<usize> = used_values.array_windows().map(|[lower, higher]| higher - lower).collect();
    gaps.sort_unstable();
    let level_count = 255.0 / *gaps.get(gaps.len() / 2)? as f32 + 1.0;
    Some(level_count.log2().round() as u32).filter(|&bit_depth| bit_depth <= MAX_REDUCED_BITS)
}

fn detect_jpeg_quality(frames: &[Frame]) -> Option<u32> {
    let blocks: Vec<_> = frames.iter().flat_map(transform_unclipped_blocks).collect();
    // These are the lowest 3×3 frequencies but the constant term, which flat backgrounds concentrate at a few values.
    let detect_step = |index: usize| {
        let step = find_lattice_step(blocks.iter().map(|block| block[index / 3][index % 3]))?;
        Some((step, LUMA_TABLE[index / 3][index % 3]))
    };
    let steps: Vec<(u32, u8)> = (1..9).filter_map(detect_step).collect();
    let compute_error = |quality: u32| {
        let errors = steps.iter().map(|&(step, entry)| (step as f32 / scale_step(entry, quality)).ln().abs());
        (errors.sum::<f32>() / steps.len() as f32, quality)
    };
    let (error, quality) = (1..=100).map(compute_error).min_by(|a, b| a.0.total_cmp(&b.0))?;
    (steps.len() >= MIN_DETECTED_STEPS && error <= MAX_TABLE_ERROR).then_some(quality)
}

/// Transforms the luma of each complete block, unless the decoder may have clipped it, which changes its coefficients.
fn transform_unclipped_blocks(frame: &Frame) -> Vec<Block> {
    let (luma, size) = (frame.as_raster().compute_luma(), frame.size);
    let list_starts = |length: usize| (0..length / BLOCK_SIZE).map(|index| index * BLOCK_SIZE);
    let is_unclipped = |&(left, top): &(usize, usize)| {
        let mut blocks = frame.planes().map(|plane| read_block(plane, size.width, left, top));
        blocks.all(|block| block.as_flattened().iter().all(|value| (1.0..255.0).contains(value)))
    };
    let corners = list_starts(size.height).flat_map(|top| list_starts(size.width).map(move |left| (left, top)));
    corners.filter(is_unclipped).map(|(left, top)| transform_block(&read_block(&luma, size.width, left, top))).collect()
}

/// Returns the step of which the nonzero `coefficients` are nearly multiples, if there is one.
fn find_lattice_step(coefficients: impl Iterator<Item = f32>) -> Option<u32> {
    let mut histogram = vec![0.0; (MAX_COEFFICIENT * BINS_PER_UNIT) as usize + 1];
    coefficients.for_each(|value| histogram[(value.abs().min(MAX_COEFFICIENT) * BINS_PER_UNIT + 0.5) as usize] += 1.0);
    let bins = (0u16..).zip(histogram).filter(|&(_, count)| count > 0.0);
    let bins: Vec<(f32, f32)> = bins.map(|(index, count)| (f32::from(index) / BINS_PER_UNIT, count)).collect();
    let score_step = |step: u32| {
        let (mut total_count, mut cosine_sum) = (0.0, 0.0);
        for (value, count) in bins.iter().filter(|(value, _)| 2.0 * value > step as f32) {
            total_count += count;
            cosine_sum += count * (std::f32::consts::TAU * value / step as f32).cos();
        }
        // Every divisor of the step fits almost as well, so larger steps get a small advantage.
        let score = cosine_sum * (step as f32).powf(0.05);
        (total_count >= MIN_COEFFICIENT_COUNT && cosine_sum >= MIN_COHERENCE * total_count).then_some((score, step))
    };
    (2..=255).filter_map(score_step).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, step)| step)
}
