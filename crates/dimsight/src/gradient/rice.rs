//! Rice codes for a band of full-precision differences. `docs/gradient-file.md` specifies them.
//!
//! On photos, they compress as well as the arithmetic coder and are several times as fast, but they need at least one
//! bit per pixel.

use super::context_model::MAX_DIFFERENCE;
use super::predictor::{RowPredictor, round_prediction};
use crate::frame::raster::dispatch_simd;

/// A quotient of at least this value is coded as an escape, followed by the complete symbol.
const ESCAPE_QUOTIENT: u32 = 20;
const ESCAPE_VALUE_BITS: u32 = 22;
const MAX_BYTES_PER_CODE: usize = 6;

#[inline(always)]
pub(super) fn encode(differences: &[i32], width: usize) -> Vec<u8> {
    let (mut predictor, mut rows) = (RowPredictor::new(width), SymbolRows::new(width));
    let (mut bytes, mut row_bytes) = (Vec::with_capacity(differences.len()), vec![0; MAX_BYTES_PER_CODE * width + 8]);
    let mut writer = BitWriter::default();
    for row in differences.chunks_exact(width) {
        let (symbols, above_sums) = rows.advance_row();
        // Zigzag coding maps each prediction error to an unsigned symbol.
        predictor.select_contexts(row, symbols, |difference, prediction, _| {
            let error = difference - round_prediction(prediction);
            ((error << 1) ^ (error >> 31)).cast_unsigned()
        });
        let byte_count = writer.write_row(symbols, above_sums, &mut row_bytes);
        bytes.extend_from_slice(&row_bytes[..byte_count]);
    }
    bytes.extend((writer.bit_count > 0).then_some(writer.bits as u8));
    bytes
}

/// The bits that do not yet fill a byte.
#[derive(Clone, Copy, Default)]
struct BitWriter {
    bits: u64,
    bit_count: u32,
}

impl BitWriter {
    /// Returns the number of complete bytes in `output`. It is a separate function, so that its state stays in registers.
    #[inline(never)]
    fn write_row(&mut self, symbols: &[u32], above_sums: &[u32], output: &mut [u8]) -> usize {
        dispatch_simd(
            #[inline(always)]
            move || {
                let (Self { mut bits, mut bit_count }, mut byte_count, mut recent_sum) = (*self, 0, 0);
                for (&symbol, &above_sum) in symbols.iter().zip(above_sums) {
                    let rice_param = select_rice_param(recent_sum + above_sum);
                    let (zero_count, remainder_bits) = if symbol >> rice_param < ESCAPE_QUOTIENT {
                        (symbol >> rice_param, rice_param)
                    } else {
                        std::hint::cold_path();
                        (ESCAPE_QUOTIENT, ESCAPE_VALUE_BITS)
                    };
                    bits |= u64::from((symbol & ((1 << remainder_bits) - 1)) << 1 | 1) << (bit_count + zero_count);
                    bit_count += zero_count + 1 + remainder_bits;
                    output[byte_count..byte_count + 8].copy_from_slice(&bits.to_le_bytes());
                    (byte_count, bits, bit_count) =
                        (byte_count + bit_count as usize / 8, bits >> (bit_count & !7), bit_count % 8);
                    recent_sum = update_recent_sum(recent_sum, symbol);
                }
                *self = Self { bits, bit_count };
                byte_count
            },
        )
    }
}

/// Decodes into `differences`, and returns whether the codes consumed exactly `bytes`.
pub(super) fn decode(bytes: &[u8], differences: &mut [i32], width: usize) -> bool {
    let (mut predictor, mut rows) = (RowPredictor::new(width), SymbolRows::new(width));
    let (padded, mut bit_offset) = ([bytes, &[0; 8]].concat(), 0);
    for row in differences.chunks_exact_mut(width) {
        let ((symbols, above_sums), mut recent_sum) = (rows.advance_row(), 0);
        for ((symbol, above_sum), error) in symbols.iter_mut().zip(above_sums).zip(&mut *row) {
            let rice_param = select_rice_param(recent_sum + above_sum);
            let word =
                padded.get(bit_offset / 8..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
            let zero_count = (word >> (bit_offset % 8)).trailing_zeros().min(ESCAPE_QUOTIENT);
            let (high, remainder_bits) = if zero_count < ESCAPE_QUOTIENT {
                (zero_count << rice_param, rice_param)
            } else {
                (0, ESCAPE_VALUE_BITS)
            };
            let low = (word >> (bit_offset % 8) >> (zero_count + 1)) as u32 & ((1 << remainder_bits) - 1);
            bit_offset += (zero_count + 1 + remainder_bits) as usize;
            *symbol = (high | low).min((1 << ESCAPE_VALUE_BITS) - 1);
            *error = (*symbol >> 1).cast_signed() ^ -(*symbol & 1).cast_signed();
            recent_sum = update_recent_sum(recent_sum, *symbol);
        }
        predictor.decode_row(row, |error, prediction, _| {
            (round_prediction(prediction) + error).clamp(-MAX_DIFFERENCE, MAX_DIFFERENCE)
        });
    }
    bit_offset.div_ceil(8) == bytes.len()
}

/// The symbols of one row, with one zero before and two after, and the sums of four that the next row needs.
struct SymbolRows {
    symbols: Vec<u32>,
    above_sums: Vec<u32>,
}

impl SymbolRows {
    fn new(width: usize) -> Self {
        Self { symbols: vec![0; width + 3], above_sums: vec![0; width] }
    }

    /// Returns the buffer for the next row's symbols, and the sum of each one's neighbors in the row above.
    #[inline(always)]
    fn advance_row(&mut self) -> (&mut [u32], &[u32]) {
        for (sum, [a, b, c, d]) in self.above_sums.iter_mut().zip(self.symbols.array_windows()) {
            *sum = a + b + c + d;
        }
        (&mut self.symbols[1..=self.above_sums.len()], &self.above_sums)
    }
}

#[inline(always)]
fn select_rice_param(neighbor_sum: u32) -> u32 {
    (((neighbor_sum + 4) / 8) | 1).ilog2()
}

#[inline(always)]
fn update_recent_sum(recent_sum: u32, symbol: u32) -> u32 {
    recent_sum - recent_sum / 4 + symbol
}
