//! Lowers the restoration ops of the color channels to ONNX operators.

use dimsight_nn::Window;

use super::arithmetic::Arithmetic;
use super::builder::ValueId;
use super::network::build_window_attributes;
use super::preprocess::{CHANNEL_AXIS, FrameTensors, HEIGHT_AXIS, WIDTH_AXIS};
use crate::frame::{Format, Levels, OutlierLimits};
use crate::preprocess::filter::FILTER_SCALE;
use crate::preprocess::inpaint::{BOX_KERNEL, INPAINT_KERNEL, MIN_VOTE_THRESHOLD, VOTES_PER_STUCK_FRACTION};

impl FrameTensors<'_> {
    /// Correlates a tensor with a square kernel, with replicated edges. ONNX Runtime has no `Conv` for `f64`.
    fn correlate(self, arithmetic: Arithmetic, value: ValueId, weights: &[f64]) -> ValueId {
        let (builder, size, width) = (self.builder, weights.len().isqrt(), self.format.size.width);
        let indices =
            (0..width * size).map(|index| (index / size + index % size).saturating_sub(size / 2).min(width - 1));
        let windows = builder.gather(value, WIDTH_AXIS, &[width, size], indices);
        let row_sums = weights.chunks(size).zip(-(size as isize / 2)..).map(|(row, offset)| {
            let sums = arithmetic.sum_products(windows, arithmetic.add_constant(&[size], row), WIDTH_AXIS + 1, false);
            self.gather_neighbor(sums, HEIGHT_AXIS, offset)
        });
        builder.add_op("Sum", &row_sums.collect::<Vec<_>>())
    }

    pub fn replace_outliers(self, image: ValueId, OutlierLimits { low, high, min_change }: OutlierLimits) -> ValueId {
        let builder = self.builder;
        let add_max_pool = |value| builder.add_node("MaxPool", &[value], build_window_attributes(Window::padded(3, 1)));
        let (max, min) = (add_max_pool(image), builder.add_op("Neg", &[add_max_pool(builder.add_op("Neg", &[image]))]));
        let raised = builder.add_op("Where", &[builder.add_scalar_op("LessOrEqual", image, low), max, image]);
        let replaced = builder.add_op("Where", &[builder.add_scalar_op("GreaterOrEqual", image, high), min, raised]);
        let change = builder.add_op("Abs", &[builder.add_op("Sub", &[replaced, image])]);
        builder.add_op("Where", &[builder.add_scalar_op("GreaterOrEqual", change, min_change), replaced, image])
    }

    pub fn apply_filter(self, image: ValueId, weights: &[i32]) -> ValueId {
        let arithmetic = self.select_arithmetic(weights.iter().map(|weight| u64::from(weight.unsigned_abs())).sum());
        let weights: Vec<_> = weights.iter().map(|&weight| f64::from(weight) / f64::from(FILTER_SCALE)).collect();
        arithmetic.round_samples(self.correlate(arithmetic, arithmetic.widen(image), &weights))
    }

    /// Sums small integers over a square window, with zero padding.
    fn sum_box_window(self, value: ValueId, size: usize) -> ValueId {
        let builder = self.builder;
        let ones = builder.add_constant(&[1, 1, size, size], &vec![1f32; size * size]);
        let window = build_window_attributes(Window::padded(size, 1));
        builder.add_op("Round", &[builder.add_node("Conv", &[value, ones], window)])
    }

    /// Returns each frame's vote threshold, which grows with the fraction of stuck pixels of the less frequent polarity.
    fn compute_vote_threshold(self, stuck_masks: [ValueId; 2], max_threshold: u8) -> ValueId {
        let (builder, pixel_count) = (self.builder, self.format.size.pixel_count() as f32);
        let counts = stuck_masks.map(|mask| builder.reduce_sum(mask, &[HEIGHT_AXIS, WIDTH_AXIS], true));
        let scaled_count =
            builder.add_scalar_op("Mul", builder.add_op("Min", &counts), f32::from(VOTES_PER_STUCK_FRACTION));
        // The half keeps an integer quotient from falling below itself where a runtime multiplies by the reciprocal.
        let extra_votes = builder.add_scalar_op("Div", builder.add_scalar_op("Add", scaled_count, 0.5f32), pixel_count);
        let threshold =
            builder.add_scalar_op("Add", builder.add_op("Floor", &[extra_votes]), f32::from(MIN_VOTE_THRESHOLD));
        builder.add_scalar_op("Min", threshold, f32::from(max_threshold))
    }

    pub fn inpaint_stuck_pixels(self, image: ValueId, vote_threshold: u8, preserve_solid_regions: bool) -> ValueId {
        let (builder, Format { color, levels: Levels { black, white, .. }, .. }) = (self.builder, self.format);
        let [black_mask, white_mask] = [black, white].map(|extreme| {
            let is_equal = builder.cast::<f32>(builder.add_scalar_op("Equal", image, extreme));
            let equal_count = builder.reduce_sum(is_equal, &[CHANNEL_AXIS], true);
            builder.cast::<f32>(builder.add_scalar_op("Equal", equal_count, color.channel_count() as f32))
        });
        let threshold = self.compute_vote_threshold([black_mask, white_mask], vote_threshold);
        let expand_kernel = |taps: [u8; 5]| taps.map(|row| taps.map(|column| f64::from(row) * f64::from(column)));
        let sum_mask =
            |mask, taps| self.correlate(Arithmetic::for_masks(builder), mask, expand_kernel(taps).as_flattened());
        let polarity = builder.add_op("Sub", &[white_mask, black_mask]);
        let votes = if preserve_solid_regions {
            let solid_count = builder.add_op("Abs", &[self.sum_box_window(polarity, 3)]);
            let is_solid_center = builder.cast::<f32>(builder.add_scalar_op("Greater", solid_count, 8.5f32));
            let is_solid = builder.add_scalar_op("Greater", self.sum_box_window(is_solid_center, 3), 0f32);
            builder.add_op(
                "Where",
                &[is_solid, builder.add_scalar_op("Mul", polarity, 255f32), self.sum_box_window(polarity, 5)],
            )
        } else {
            sum_mask(polarity, BOX_KERNEL)
        };
        let stuck_mask = builder.add_op("Add", &[black_mask, white_mask]);
        let valid_mask = builder.add_op("Sub", &[builder.add_scalar(1f32), stuck_mask]);
        let arithmetic = self.select_arithmetic(INPAINT_KERNEL.map(u64::from).iter().sum::<u64>().pow(2));
        let valid_samples = arithmetic.widen(builder.add_op("Mul", &[image, valid_mask]));
        let sum = self.correlate(arithmetic, valid_samples, expand_kernel(INPAINT_KERNEL).as_flattened());
        let weight = sum_mask(valid_mask, INPAINT_KERNEL);
        let divisor = arithmetic.widen(builder.add_scalar_op("Max", weight, 1f32));
        let mean = arithmetic.round_samples(builder.add_op("Div", &[sum, divisor]));
        let is_white = builder.add_scalar_op("Greater", votes, 0f32);
        let extreme = builder.add_op("Where", &[is_white, builder.add_scalar(white), builder.add_scalar(black)]);
        let has_majority = builder.add_op("GreaterOrEqual", &[builder.add_op("Abs", &[votes]), threshold]);
        let is_saturated = builder.add_op("Or", &[has_majority, builder.add_scalar_op("Less", weight, 0.5f32)]);
        let is_stuck = builder.add_scalar_op("Less", valid_mask, 0.5f32);
        builder.add_op("Where", &[is_stuck, builder.add_op("Where", &[is_saturated, extreme, mean]), image])
    }
}
