//! Selection of restoration operations and of the working size, from clean and degraded training frames.

use rayon::prelude::*;

use super::center::LevelCentering;
use super::filter::fit_wiener_filter;
use super::frame_pair::FramePair;
use super::op::PreprocessOp;
use super::preprocessor::Preprocessor;
use crate::degrade::Chain;
use crate::frame::{Color, Frame};

/// The candidate vote thresholds, out of the 25 pixels in a window.
const VOTE_THRESHOLDS: [u8; 7] = [3, 5, 7, 9, 11, 14, 25];
/// An operation is used only if it reduces the squared error to less than this fraction.
const MAX_ERROR_RATIO: f64 = 0.7;
/// The maximum width and height of the default network's input.
const MAX_WORKING_SIZE: usize = 128;

impl Preprocessor {
    /// Appends the inpainting and the filter that minimize the squared error of `pairs`, each only if it is effective.
    #[must_use]
    pub fn fit_restoration_ops(mut self, pairs: &[FramePair]) -> Self {
        if self.format.color == Color::None {
            return self;
        }
        let remove_depth = |frame: &Frame| {
            let mut frame = frame.clone();
            frame.split_off_depth();
            frame
        };
        let pairs: Vec<_> = pairs
            .iter()
            .map(|pair| FramePair { clean: remove_depth(&pair.clean), degraded: remove_depth(&pair.degraded) })
            .collect();
        let inpaint_ops = VOTE_THRESHOLDS
            .map(|vote_threshold| PreprocessOp::InpaintStuckPixels { vote_threshold, preserve_solid_regions: true });
        self.push_best_op(&pairs, inpaint_ops);
        let inpainted_pairs: Vec<_> = pairs
            .par_iter()
            .map(|pair| FramePair { clean: pair.clean.clone(), degraded: self.apply(pair.degraded.clone()) })
            .collect();
        let filter_op = fit_wiener_filter(&inpainted_pairs).map(|weights| PreprocessOp::Filter2d { weights });
        self.push_best_op(&inpainted_pairs, filter_op);
        self
    }

    fn push_best_op(&mut self, pairs: &[FramePair], candidates: impl IntoIterator<Item = PreprocessOp>) {
        let compute_error = |op: &PreprocessOp| {
            sum_metric(pairs, |pair| pair.clean.mean_squared_error(&op.apply(pair.degraded.clone())))
        };
        let best = candidates.into_iter().map(|op| (compute_error(&op), op)).min_by(|a, b| a.0.total_cmp(&b.0));
        let baseline_error = sum_metric(pairs, |pair| pair.clean.mean_squared_error(&pair.degraded));
        self.ops.extend(best.filter(|(error, _)| *error < MAX_ERROR_RATIO * baseline_error).map(|(_, op)| op));
    }

    /// Is [`Self::fit_normalization`] for a network that must not depend on each frame's mean level.
    #[must_use]
    pub fn fit_centered_normalization(mut self, frames: &[Frame]) -> Self {
        let processed_frames: Vec<_> = frames.iter().map(|frame| self.apply(frame.clone())).collect();
        self.ops.push(PreprocessOp::CenterLevels(LevelCentering::fit(&self.format, &processed_frames)));
        let mut preprocessor = self.fit_normalization(frames);
        // At another level, valid samples leave the range too. No scene has a step of more than the whole span.
        if let Some(PreprocessOp::ReplaceOutliers(limits)) = preprocessor.ops.first_mut() {
            limits.min_change *= 2.0;
        }
        preprocessor
    }

    /// Appends a resize to the sensor's resolution if all `chains` downsample, limited to `MAX_WORKING_SIZE`.
    #[must_use]
    pub fn with_working_size(mut self, chains: &[Chain]) -> Self {
        let input_size = self.format.size;
        let factor = chains.iter().map(Chain::min_downsampling_factor).reduce(f64::min).unwrap_or(1.0);
        let size = input_size.divided_by(factor).fit_within(MAX_WORKING_SIZE);
        self.ops.extend((size != input_size).then_some(PreprocessOp::Resize { size }));
        self
    }
}

/// Sums `compute_metric` over `pairs` in index order, so that the result is independent of the thread count.
fn sum_metric(pairs: &[FramePair], compute_metric: impl Fn(&FramePair) -> f64 + Sync + Send) -> f64 {
    pairs.par_iter().map(compute_metric).collect::<Vec<_>>().iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Levels, SampleType, Size};
    use crate::{data, random};

    fn fit_ops(chains: &[&str]) -> Vec<PreprocessOp> {
        let dataset = data::load_sample_dataset().unwrap().train;
        let chains: Vec<Chain> = chains.iter().map(|text| text.parse().unwrap()).collect();
        let create_pair = |index: usize| {
            let mut degraded = dataset.load_frame(index);
            chains[index % chains.len()].apply(&mut degraded, &mut random::stream(index as u64, &[]));
            FramePair { clean: dataset.load_frame(index), degraded }
        };
        let pairs: Vec<_> = (0..200).map(create_pair).collect();
        Preprocessor::new(*dataset.format()).fit_restoration_ops(&pairs).with_working_size(&chains).ops
    }

    #[test]
    fn centered_input_is_independent_of_level_within_the_maximum_shift() {
        let levels = Levels { sample: SampleType::F32, black: 20.0, white: 24.0 };
        let create_scene = |level: f32| {
            let values = vec![level, level, level, level + 3.0];
            Frame { size: Size::new(2, 2), channels: 1, levels, values, ..Frame::default() }
        };
        let frames = [create_scene(20.0)];
        let preprocessor = Preprocessor::new(frames[0].format()).fit_centered_normalization(&frames);
        let expected = preprocessor.apply(create_scene(20.0)).values;
        assert!(expected[3] > expected[0]);
        for level in [12.0, 15.0, 25.0, 28.0] {
            assert_eq!(preprocessor.apply(create_scene(level)).values, expected, "{level}");
        }
        let saturated = preprocessor.apply(create_scene(293.0)).values;
        assert_eq!(saturated[0], saturated[3]);
    }

    #[test]
    fn fitting_selects_each_op_only_for_matching_degradation() {
        std::assert_matches!(fit_ops(&["salt-pepper:0.3"])[..], [PreprocessOp::InpaintStuckPixels { .. }]);
        std::assert_matches!(fit_ops(&["blur:1"])[..], [PreprocessOp::Filter2d { .. }]);
        assert!(fit_ops(&["downsample:4"]).contains(&PreprocessOp::Resize { size: Size::new(7, 7) }));
        for chains in [&["none"][..], &["noise:60"], &["none", "downsample:4"]] {
            assert_eq!(fit_ops(chains), [], "{chains:?}");
        }
    }
}
