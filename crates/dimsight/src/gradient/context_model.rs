//! The context models of the arithmetic coder. Bands of rows are coded independently, and so in parallel.

use super::BlockMeans;
use super::arithmetic::{ArithmeticCoder, BitContext, IntegerContexts};
use super::predictor::{RowPredictor, round_prediction};

const BAND_PIXELS: usize = 1 << 19;

/// This bound exceeds any gradient, and is low enough that the sums of a corrupt band cannot overflow.
pub(super) const MAX_DIFFERENCE: i32 = 1 << 18;

/// Returns the row count of each band but the last, which is a multiple of the block size.
pub(super) fn compute_band_rows(width: usize) -> usize {
    (BAND_PIXELS / width).next_multiple_of(BlockMeans::BLOCK_SIZE)
}

/// One band of one channel. A slice is empty if the file has no such part.
pub(super) struct Band<'a> {
    pub width: usize,
    pub invalid_mask: &'a mut [bool],
    pub block_means: &'a mut [i32],
    pub levels: &'a mut [i8],
    pub differences: &'a mut [i32],
}

impl Band<'_> {
    /// Encodes the band, or decodes it into its slices.
    #[inline(always)]
    pub fn code_band(self, coder: &mut impl ArithmeticCoder, max_level: i32) {
        code_invalid_mask(coder, self.invalid_mask, self.width);
        code_block_means(coder, self.block_means, self.width.div_ceil(BlockMeans::BLOCK_SIZE));
        code_levels(coder, self.levels, self.width, max_level);
        code_differences(coder, self.differences, self.width);
    }
}

#[inline(always)]
fn code_invalid_mask(coder: &mut impl ArithmeticCoder, invalid_mask: &mut [bool], width: usize) {
    let mut contexts = [BitContext::default(); 16];
    for (index, x) in (0..invalid_mask.len()).zip((0..width).cycle()) {
        let get_neighbor_bit = |is_inside: bool, distance: usize| {
            usize::from(is_inside && index >= distance && invalid_mask[index - distance])
        };
        let context = get_neighbor_bit(x > 0, 1)
            | get_neighbor_bit(x > 0, width + 1) << 1
            | get_neighbor_bit(true, width) << 2
            | get_neighbor_bit(x + 1 < width, width - 1) << 3;
        invalid_mask[index] = coder.code_bit(&mut contexts[context], invalid_mask[index]);
    }
}

#[inline(always)]
fn code_block_means(coder: &mut impl ArithmeticCoder, codes: &mut [i32], width: usize) {
    let mut contexts = [IntegerContexts::default(); 3];
    for (index, x) in (0..codes.len()).zip((0..width).cycle()) {
        let [left, above, corner] = match (x > 0, index >= width) {
            (true, true) => [codes[index - 1], codes[index - width], codes[index - width - 1]],
            (true, false) => [codes[index - 1]; 3],
            (false, true) => [codes[index - width]; 3],
            (false, false) => [0; 3],
        };
        let prediction = (left + above - corner).clamp(left.min(above), left.max(above));
        let roughness = left.abs_diff(corner) + above.abs_diff(corner);
        let contexts = &mut contexts[usize::from(roughness > 1) + usize::from(roughness > 7)];
        codes[index] = (prediction + coder.code_integer(contexts, codes[index] - prediction)).clamp(-1, 1 << 16);
    }
}

#[inline(always)]
fn code_levels<C: ArithmeticCoder>(coder: &mut C, levels: &mut [i8], width: usize, max_level: i32) {
    let mut contexts = [[BitContext::default(); 4]; 128];
    scan_with_context(
        levels,
        width,
        C::IS_ENCODER,
        #[inline(always)]
        |prediction, activity| {
            // The product divides by 3 in this range, and vectorizes.
            let strength = ((prediction.abs() + 1).min(45) * 43) >> 7;
            (16 * strength + 2 * ((activity + max_level) >> max_level).min(7) + i32::from(prediction < 0)) as u8
        },
        #[inline(always)]
        |level, context| {
            let [is_nonzero, sign_matches, magnitude_after_mismatch, magnitude_after_match] =
                &mut contexts[usize::from(context / 2)];
            let is_prediction_negative = context % 2 == 1;
            // Branching first makes the bit a constant, which shortens the coder's dependency chain.
            if C::IS_ENCODER && level == 0 {
                return coder.code_bit(is_nonzero, false).into();
            }
            if !coder.code_bit(is_nonzero, true) {
                return 0;
            }
            let sign_matches = coder.code_bit(sign_matches, (level < 0) == is_prediction_negative);
            let is_large = max_level > 1
                && coder.code_bit(
                    if sign_matches { magnitude_after_match } else { magnitude_after_mismatch },
                    level.abs() > 1,
                );
            let magnitude = 1 + i8::from(is_large);
            if sign_matches == is_prediction_negative { -magnitude } else { magnitude }
        },
    );
}

#[inline(always)]
fn code_differences<C: ArithmeticCoder>(coder: &mut C, differences: &mut [i32], width: usize) {
    let mut contexts = [IntegerContexts::default(); 32];
    scan_with_context(
        differences,
        width,
        C::IS_ENCODER,
        #[inline(always)]
        |prediction, activity| (prediction, activity),
        #[inline(always)]
        |difference, (prediction, activity)| {
            let (prediction, contexts) = (round_prediction(prediction), &mut contexts[(activity + 1).ilog2() as usize]);
            (prediction + coder.code_integer(contexts, difference - prediction)).clamp(-MAX_DIFFERENCE, MAX_DIFFERENCE)
        },
    );
}

/// Replaces each value, in raster order, with `code_value(value, select_context(prediction, activity))`, unless
/// `is_encoder`.
#[inline(always)]
fn scan_with_context<T: Copy + Into<i32>, C: Copy + Default>(
    values: &mut [T],
    width: usize,
    is_encoder: bool,
    select_context: impl Fn(i32, i32) -> C,
    mut code_value: impl FnMut(T, C) -> T,
) {
    let (mut predictor, mut contexts) = (RowPredictor::new(width), vec![C::default(); width]);
    for row in values.chunks_exact_mut(width) {
        if is_encoder {
            predictor
                .select_contexts(row, &mut contexts, |_, prediction, activity| select_context(prediction, activity));
            for (&value, &context) in row.iter().zip(&contexts) {
                code_value(value, context);
            }
        } else {
            predictor.decode_row(
                row,
                #[inline(always)]
                |value, prediction, activity| code_value(value, select_context(prediction, activity)),
            );
        }
    }
}
