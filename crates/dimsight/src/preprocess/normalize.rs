//! Fitting of the last preprocessing operation, which standardizes the network's input.

use std::ops::Range;

use super::op::{PreprocessOp, get_clamp_range};
use super::preprocessor::Preprocessor;
use crate::frame::{Frame, Levels, OutlierLimits, SampleType};

impl Preprocessor {
    /// Appends the operation that gives `frames`, after the preceding operations, zero mean and unit variance.
    ///
    /// Gradient levels already have that scale, so nothing is fitted to them. Other values of 16-bit and float frames
    /// are unbounded, so a new first operation replaces outliers, and the last one clamps those that remain.
    #[must_use]
    pub fn fit_normalization(mut self, frames: &[Frame]) -> Self {
        let (format, quantizer) = (self.format, self.quantizer());
        let (color_channel_count, channel_count) = (format.color.channel_count(), format.channel_count());
        if quantizer.is_some_and(|quantizer| !quantizer.thresholds().is_empty()) {
            self.ops.push(PreprocessOp::Normalize {
                mean: vec![0.0; channel_count],
                inverse_std: 1.0,
                depth_inverse_std: format.depth.map(|_| 1.0),
                limits: Vec::new(),
            });
            return self;
        }
        if color_channel_count > 0 && format.levels.sample != SampleType::U8 {
            self.ops.insert(0, PreprocessOp::ReplaceOutliers(OutlierLimits::new(format.levels)));
        }
        let limits = self.compute_limits();
        let frames: Vec<_> = frames.iter().map(|frame| self.apply(frame.clone())).collect();
        // A depth of 0 marks an invalid pixel, but a depth gradient of 0 is valid.
        let iter_valid_samples = |channel: usize| {
            let values = frames.iter().flat_map(move |frame| frame.plane(channel).values);
            let [low, high] = get_clamp_range(&limits, channel);
            values
                .filter(move |&&value| channel < color_channel_count || quantizer.is_some() || value != 0.0)
                .map(move |value| f64::from(value.clamp(low, high)))
        };
        let means: Vec<_> = (0..channel_count)
            .map(|channel| if quantizer.is_some() { 0.0 } else { compute_mean(iter_valid_samples(channel)) })
            .collect();
        let compute_inverse_std = |channels: Range<usize>, span: f32| {
            let squared_deviations = channels
                .map(|channel| (channel, means[channel]))
                .flat_map(|(channel, mean)| iter_valid_samples(channel).map(move |value| (value - mean).powi(2)));
            let std = compute_mean(squared_deviations).sqrt();
            if std > 0.0 { std.recip() as f32 } else { span.recip() }
        };
        self.ops.push(PreprocessOp::Normalize {
            mean: means.iter().map(|&mean| mean as f32).collect(),
            inverse_std: compute_inverse_std(0..color_channel_count, format.levels.span()),
            depth_inverse_std: format
                .depth
                .map(|depth| compute_inverse_std(color_channel_count..channel_count, depth.span())),
            limits,
        });
        self
    }

    /// Returns, for each channel, bounds that only outliers exceed. The list is empty if all channels are 8-bit.
    fn compute_limits(&self) -> Vec<[f32; 2]> {
        let format = self.format;
        let sample_ranges = std::iter::repeat_n(format.levels, format.color.channel_count()).chain(format.depth);
        let get_limits = |range: Levels| {
            let OutlierLimits { low, high, .. } = OutlierLimits::new(range);
            // A gradient is the sum of two differences.
            if self.quantizer().is_some() { [-2.0 * range.span(), 2.0 * range.span()] } else { [low, high] }
        };
        let is_8_bit = sample_ranges.clone().all(|range| range.sample == SampleType::U8);
        if is_8_bit { Vec::new() } else { sample_ranges.map(get_limits).collect() }
    }
}

fn compute_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}
