//! Adaptive binary arithmetic coding with integer operations only, as `docs/gradient-file.md` specifies.

use std::hint::select_unpredictable;

/// After this many bits, the adaptation rate of a context is constant.
const MAX_ADAPTATION_COUNT: usize = 255;
const ADAPTATION_RATES: [u16; MAX_ADAPTATION_COUNT + 1] = {
    let (mut rates, mut bit_count) = ([0; MAX_ADAPTATION_COUNT + 1], 0);
    while bit_count <= MAX_ADAPTATION_COUNT {
        rates[bit_count] = (65536 / (bit_count + 2)) as u16;
        bit_count += 1;
    }
    rates
};
/// The number of bits in the largest magnitude that can be coded.
const MAX_MAGNITUDE_BITS: usize = 22;

/// An adaptive estimate of the probability of a 1, in units of 1/65536.
#[derive(Clone, Copy)]
pub(super) struct BitContext {
    probability: u32,
    bit_count: u8,
}

impl Default for BitContext {
    fn default() -> Self {
        Self { probability: 1 << 15, bit_count: 0 }
    }
}

impl BitContext {
    #[inline(always)]
    fn update(&mut self, bit: bool) {
        let (probability, rate) = (self.probability, u32::from(ADAPTATION_RATES[usize::from(self.bit_count)]));
        let (increased, decreased) =
            (probability + (((65535 - probability) * rate) >> 16), probability - ((probability * rate) >> 16));
        (self.probability, self.bit_count) =
            (select_unpredictable(bit, increased, decreased), self.bit_count.saturating_add(1));
    }
}

/// The contexts for one class of integers.
#[derive(Clone, Copy, Default)]
pub(super) struct IntegerContexts {
    length: [BitContext; MAX_MAGNITUDE_BITS],
    first_bit: [BitContext; MAX_MAGNITUDE_BITS + 1],
    remaining_bits: BitContext,
    sign: BitContext,
}

/// Lets encoding and decoding use the same traversal of the contexts. An encoder returns its argument; a decoder
/// ignores the argument and returns the decoded value.
pub(super) trait ArithmeticCoder {
    const IS_ENCODER: bool;

    fn code_bit(&mut self, context: &mut BitContext, bit: bool) -> bool;

    /// Codes the bit length of the magnitude in unary, then its bits after the leading 1, then the sign.
    #[inline(always)]
    fn code_integer(&mut self, contexts: &mut IntegerContexts, value: i32) -> i32 {
        let input_magnitude = value.unsigned_abs();
        let mut length = 0;
        while length < MAX_MAGNITUDE_BITS && self.code_bit(&mut contexts.length[length], input_magnitude >> length != 0)
        {
            length += 1;
        }
        if length == 0 {
            return 0;
        }
        let mut magnitude = 1;
        for bit_index in (0..length - 1).rev() {
            let context = if magnitude == 1 { &mut contexts.first_bit[length] } else { &mut contexts.remaining_bits };
            magnitude = 2 * magnitude + i32::from(self.code_bit(context, input_magnitude >> bit_index & 1 == 1));
        }
        if self.code_bit(&mut contexts.sign, value < 0) { -magnitude } else { magnitude }
    }
}

struct Interval {
    low: u32,
    high: u32,
}

impl Interval {
    const FULL: Self = Self { low: 0, high: u32::MAX };

    /// Returns the largest value in the interval that represents a 1.
    #[inline(always)]
    fn split(&self, context: &BitContext) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(context.probability)) >> 16) as u32
    }

    /// Narrows the interval to the part for `bit`, and passes each leading byte that both bounds agree on to
    /// `emit_byte`.
    #[inline(always)]
    fn narrow(&mut self, split: u32, bit: bool, mut emit_byte: impl FnMut(u8)) {
        self.low = select_unpredictable(bit, self.low, split + 1);
        self.high = select_unpredictable(bit, split, self.high);
        while (self.low ^ self.high) >> 24 == 0 {
            emit_byte((self.low >> 24) as u8);
            (self.low, self.high) = (self.low << 8, self.high << 8 | 255);
        }
    }
}

pub(super) struct ArithmeticEncoder<'a> {
    interval: Interval,
    /// The buffer is borrowed, so that its reallocation does not force the interval out of registers.
    bytes: &'a mut Vec<u8>,
}

impl<'a> ArithmeticEncoder<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { interval: Interval::FULL, bytes }
    }

    /// Writes a final byte that, followed by the decoder's zero padding, lies inside the interval.
    pub fn finish(self) {
        self.bytes.push((self.interval.high >> 24) as u8);
    }
}

impl ArithmeticCoder for ArithmeticEncoder<'_> {
    const IS_ENCODER: bool = true;

    #[inline(always)]
    fn code_bit(&mut self, context: &mut BitContext, bit: bool) -> bool {
        self.interval.narrow(self.interval.split(context), bit, |byte| self.bytes.push(byte));
        context.update(bit);
        bit
    }
}

pub(super) struct ArithmeticDecoder<'a> {
    interval: Interval,
    bytes: &'a [u8],
    /// The offset in `bytes` of the first byte in `window`.
    offset: usize,
    window: u32,
}

impl<'a> ArithmeticDecoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let window = u32::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
        Self { interval: Interval::FULL, bytes, offset: 0, window }
    }

    /// Returns whether encoding the bits decoded so far would give exactly as many bytes as the input has.
    pub fn is_at_end(&self) -> bool {
        self.offset + 1 == self.bytes.len()
    }
}

impl ArithmeticCoder for ArithmeticDecoder<'_> {
    const IS_ENCODER: bool = false;

    #[inline(always)]
    fn code_bit(&mut self, context: &mut BitContext, _: bool) -> bool {
        let split = self.interval.split(context);
        let bit = self.window <= split;
        self.interval.narrow(split, bit, |_| {
            self.window = self.window << 8 | u32::from(self.bytes.get(self.offset + 4).copied().unwrap_or(0));
            self.offset += 1;
        });
        context.update(bit);
        bit
    }
}
