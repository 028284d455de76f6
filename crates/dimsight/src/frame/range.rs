//! The range of 16-bit, float and depth data: its minimum and maximum, without hot and dead pixels.
//!
//! A range starts as the central values of each frame, and grows to every value that is near enough to it. How near
//! depends on the evidence that the value belongs to the scene. Data without outliers thus keeps its exact extremes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Color, Format, Frame, Levels, SampleType, Size};

/// A frame's central values are estimated from this many samples.
const SAMPLE_COUNT: usize = 256;
/// This prime exceeds the value count of any frame, so that sampling favors no row or column.
const SAMPLE_STRIDE: u64 = 2_654_435_761;
/// A neighbor supports a pixel if it deviates from the frame's median by this fraction of the pixel's deviation.
const MIN_SUPPORT: f32 = 0.25;
/// The maximum distance from the range, in spans, of a pixel that a neighbor supports. Without support it is 1.
const SUPPORTED_MAX_GAP: f32 = 100.0;
/// The maximum distance is multiplied by the number of frames with such a pixel, up to this.
const MAX_RECURRENCE: usize = 16;
/// Bicubic downsampling spreads a pixel over this radius.
const RINGING_RADIUS: usize = 2;
const MAX_RINGING_COUNT: usize = 16;

/// Minimum and maximum.
type Interval = [f32; 2];
const EMPTY: Interval = [f32::INFINITY, f32::NEG_INFINITY];
const UNBOUNDED: Interval = [f32::MIN, f32::MAX];

/// The sample type, and whether the channel is depth.
type RangeKey = (SampleType, bool);

/// The common ranges of a collection of frames: one for each sample type, for color channels and for depth.
pub(crate) struct SharedRanges(BTreeMap<RangeKey, Levels>);

impl SharedRanges {
    /// Estimates the ranges. `load_frame` may be called twice for each index below `frame_count`.
    pub fn estimate(frame_count: usize, load_frame: impl Fn(usize) -> Option<Frame> + Sync) -> Self {
        let summarize_all = |stuck_pixels: &BTreeMap<RangeKey, Vec<OutlierCandidate>>| {
            let summarize = |mut frame: Frame| {
                let depth = frame.split_off_depth();
                let parts = [frame].into_iter().chain(depth);
                parts.filter(|part| part.channels > 0 && part.levels.sample != SampleType::U8).map(|part| {
                    let key = (part.levels.sample, part.depth.is_some());
                    (key, RangeSummary::new(&part, stuck_pixels.get(&key).map_or(&[], Vec::as_slice)))
                })
            };
            let all: Vec<_> =
                (0..frame_count).into_par_iter().filter_map(&load_frame).flat_map_iter(summarize).collect();
            let mut groups = BTreeMap::<RangeKey, Vec<RangeSummary>>::new();
            all.into_iter().for_each(|(key, summary)| groups.entry(key).or_default().push(summary));
            groups
        };
        let mut groups = summarize_all(&BTreeMap::new());
        // In some frames a passing object supports a stuck pixel, so those need a second pass that masks it.
        let stuck_pixels: BTreeMap<_, _> = groups.iter().map(|(key, group)| (*key, find_stuck_pixels(group))).collect();
        if stuck_pixels.values().any(|pixels| !pixels.is_empty()) {
            groups = summarize_all(&stuck_pixels);
        }
        Self(groups.into_iter().map(|(key, group)| (key, merge_summaries(key.0, group))).collect())
    }

    /// Returns `format` with these ranges.
    pub fn apply_to_format(&self, format: Format) -> Format {
        let get_levels = |levels: Levels, is_depth| self.0.get(&(levels.sample, is_depth)).copied().unwrap_or(levels);
        let depth = format.depth.map(|depth| get_levels(depth, true));
        Format { levels: get_levels(format.levels, format.color == Color::None), depth, ..format }
    }

    /// Returns `frame` with these ranges. Its values do not change.
    pub fn apply_to_frame(&self, frame: Frame) -> Frame {
        self.apply_to_format(frame.format()).frame(frame.values)
    }
}

impl Frame {
    /// Estimates the range of this frame alone, which has color channels or depth but not both.
    pub(crate) fn estimate_range(&self) -> Levels {
        match self.levels.sample {
            SampleType::U8 => Levels::U8,
            sample => merge_summaries(sample, vec![RangeSummary::new(self, &[])]),
        }
    }
}

/// A pixel outside its frame's range, which other frames may yet show to be valid.
#[derive(Clone, Copy)]
struct OutlierCandidate {
    value: f32,
    index: usize,
    /// The maximum distance from the range, in spans, at which the pixel is valid.
    max_gap: f32,
    /// The radius over which resizing has spread the pixel.
    radius: usize,
    /// Whether the pixel is stuck or saturated, so that its recurrence is no evidence of an object.
    is_defect: bool,
}

struct RangeSummary {
    min_max: Interval,
    range: Interval,
    candidates: Vec<OutlierCandidate>,
}

impl RangeSummary {
    fn new(frame: &Frame, stuck_pixels: &[OutlierCandidate]) -> Self {
        // Invalid and masked pixels are NaN, which every comparison excludes.
        let values = match frame.depth {
            Some(_) => frame.values.iter().map(|&value| if value > 0.0 { value } else { f32::NAN }).collect(),
            None => Cow::Borrowed(&frame.values[..]),
        };
        let mut pixels = FramePixels { size: frame.size, values };
        let min_max = pixels.find_min_max(UNBOUNDED);
        let mut candidates: Vec<_> = stuck_pixels
            .iter()
            .filter_map(|stuck| {
                Some(OutlierCandidate { value: *pixels.values.get(stuck.index)?, is_defect: true, ..*stuck })
            })
            .filter(|candidate| !candidate.value.is_nan())
            .collect();
        candidates.iter().for_each(|candidate| pixels.mask(candidate));
        let Some([low, median, high]) = pixels.estimate_quantiles() else {
            return Self { min_max, range: EMPTY, candidates };
        };
        let mut unmasked = if candidates.is_empty() { min_max } else { pixels.find_min_max(UNBOUNDED) };
        for _ in 0..MAX_RINGING_COUNT {
            let peak = if unmasked[1] - median > median - unmasked[0] { unmasked[1] } else { unmasked[0] };
            let is_far = get_gap([low, high], peak) > 2.0 * (high - low);
            let Some(candidate) = is_far.then(|| pixels.find_ringing_pixel(peak, median)).flatten() else { break };
            pixels.mask(&candidate);
            candidates.push(candidate);
            unmasked = pixels.find_min_max(UNBOUNDED);
        }
        let mut range = [low, high];
        loop {
            let bounds = [range[0] - (range[1] - range[0]), range[1] + (range[1] - range[0])];
            if bounds[0] <= unmasked[0] && unmasked[1] <= bounds[1] {
                return Self { min_max, range: unmasked, candidates };
            }
            let grown = merge_intervals(range, pixels.find_min_max(bounds));
            if std::mem::replace(&mut range, grown) == grown {
                break;
            }
        }
        let outside = (0..pixels.values.len()).filter(|&index| get_gap(range, pixels.values[index]) > 0.0);
        candidates.extend(outside.map(|index| pixels.assess_pixel(index, median)));
        range = admit_candidates(range, &mut candidates);
        candidates.shrink_to_fit();
        Self { min_max, range, candidates }
    }
}

/// The planes of a frame, with NaN for invalid and masked pixels.
struct FramePixels<'a> {
    size: Size,
    values: Cow<'a, [f32]>,
}

impl FramePixels<'_> {
    /// Finds the minimum and maximum of the values within `bounds`. Separate lanes let the loop vectorize.
    fn find_min_max(&self, bounds: Interval) -> Interval {
        let (mut lows, mut highs) = ([EMPTY[0]; 16], [EMPTY[1]; 16]);
        let mut update = |chunk: &[f32]| {
            for ((low, high), &value) in lows.iter_mut().zip(&mut highs).zip(chunk) {
                *low = if (value >= bounds[0]) & (value < *low) { value } else { *low };
                *high = if (value <= bounds[1]) & (value > *high) { value } else { *high };
            }
        };
        let (chunks, remainder) = self.values.as_chunks::<16>();
        chunks.iter().for_each(|chunk| update(chunk));
        update(remainder);
        lows.into_iter().zip(highs).map(Into::into).fold(EMPTY, merge_intervals)
    }

    /// Estimates the quantiles 1/8, 1/2 and 7/8. Returns `None` if no pixel is valid.
    fn estimate_quantiles(&self) -> Option<[f32; 3]> {
        let count = self.values.len() as u64;
        let values = (0..count).map(|step| self.values[(step * SAMPLE_STRIDE % count) as usize]);
        let mut samples: Vec<_> = values.filter(|value| !value.is_nan()).take(SAMPLE_COUNT).collect();
        let last = samples.len().checked_sub(1)?;
        let ranks = [samples.len() / 8, last / 2, last - samples.len() / 8];
        Some(ranks.map(|rank| *samples.select_nth_unstable_by(rank, f32::total_cmp).1))
    }

    /// Returns the indices of the pixels of the same plane within `radius` of `index`, with their distances.
    fn get_window(&self, index: usize, radius: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (Size { width, height }, offset) = (self.size, index % self.size.pixel_count());
        let (x, y) = (offset % width, offset / width);
        let get_span =
            move |center: usize, length: usize| center.saturating_sub(radius)..length.min(center + radius + 1);
        get_span(y, height).flat_map(move |row| {
            get_span(x, width)
                .map(move |column| (index - offset + row * width + column, row.abs_diff(y).max(column.abs_diff(x))))
        })
    }

    fn mask(&mut self, candidate: &OutlierCandidate) {
        self.get_window(candidate.index, candidate.radius)
            .for_each(|(index, _)| self.values.to_mut()[index] = f32::NAN);
    }

    fn assess_pixel(&self, index: usize, median: f32) -> OutlierCandidate {
        let value = self.values[index];
        let is_support = |&(other, _): &(usize, usize)| (self.values[other] - median) / (value - median) >= MIN_SUPPORT;
        let is_defect = is_saturated(value);
        let max_gap = match self.get_window(index, 1).filter(is_support).count() - 1 {
            8 => f32::INFINITY,
            1.. if !is_defect => SUPPORTED_MAX_GAP,
            _ => 1.0,
        };
        OutlierCandidate { value, index, max_gap, radius: 0, is_defect }
    }

    /// Returns the pixel whose value is `peak`, if it is an outlier that was resized. Its neighbors then support it,
    /// but unlike those of an object, some undershoot the flat background.
    fn find_ringing_pixel(&self, peak: f32, median: f32) -> Option<OutlierCandidate> {
        let index = self.values.iter().position(|&value| value == peak)?;
        let [mut inner, mut border] = [EMPTY; 2];
        for (other, distance) in self.get_window(index, RINGING_RADIUS + 1) {
            let interval = if distance > RINGING_RADIUS { &mut border } else { &mut inner };
            *interval = merge_intervals(*interval, [(self.values[other] - median) / (peak - median); 2]);
        }
        let (undershoot, spread) = (border[0] - inner[0], border[1] - border[0]);
        let is_ringing = (0.0..0.25).contains(&spread) && (f32::max(0.02, spread / 2.0)..0.25).contains(&undershoot);
        is_ringing.then_some(OutlierCandidate {
            value: peak,
            index,
            max_gap: 1.0,
            radius: RINGING_RADIUS,
            is_defect: false,
        })
    }
}

/// Returns whether `value` is 0, or the maximum of an analog-to-digital converter of 10 bits or more.
fn is_saturated(value: f32) -> bool {
    value == 0.0 || (value >= 1023.0 && value.fract() == 0.0 && (value as u32).wrapping_add(1).is_power_of_two())
}

fn merge_intervals(a: Interval, b: Interval) -> Interval {
    [a[0].min(b[0]), a[1].max(b[1])]
}

/// Returns the distance of `value` from the interval, which is positive only outside it.
fn get_gap([low, high]: Interval, value: f32) -> f32 {
    (low - value).max(value - high)
}

/// Extends `range` over the candidates that are near enough, and removes those. Any two passes double the span.
fn admit_candidates(mut range: Interval, candidates: &mut Vec<OutlierCandidate>) -> Interval {
    loop {
        let previous = range;
        let is_near = |candidate: &mut OutlierCandidate| {
            candidate.max_gap.is_infinite()
                || get_gap(previous, candidate.value) <= candidate.max_gap * (previous[1] - previous[0])
        };
        range = candidates
            .extract_if(.., is_near)
            .fold(range, |range, candidate| merge_intervals(range, [candidate.value; 2]));
        if range == previous {
            return range;
        }
    }
}

/// Returns the pixels that are outlier candidates in over two thirds of the frames, and in at least two.
fn find_stuck_pixels(summaries: &[RangeSummary]) -> Vec<OutlierCandidate> {
    let mut counts = BTreeMap::new();
    for candidate in summaries.iter().flat_map(|summary| &summary.candidates) {
        let (count, stuck) =
            counts.entry(candidate.index).or_insert((0, OutlierCandidate { max_gap: 1.0, ..*candidate }));
        (*count, stuck.radius) = (*count + 1, stuck.radius.max(candidate.radius));
    }
    let is_stuck = |count: usize| count > 1 && 3 * count > 2 * summaries.len();
    counts.into_values().filter(|(count, _)| is_stuck(*count)).map(|(_, stuck)| stuck).collect()
}

fn merge_summaries(sample: SampleType, summaries: Vec<RangeSummary>) -> Levels {
    let min_max = summaries.iter().map(|summary| summary.min_max).fold(EMPTY, merge_intervals);
    let mut range = summaries.iter().map(|summary| summary.range).fold(EMPTY, merge_intervals);
    // A single-pixel object differs from a glitch in that it recurs in other frames.
    let [low_count, high_count] = [false, true].map(|is_high| {
        let is_counted = |candidate: &OutlierCandidate| {
            !candidate.is_defect && if is_high { candidate.value > range[1] } else { candidate.value < range[0] }
        };
        summaries.iter().filter(|summary| summary.candidates.iter().any(is_counted)).count().clamp(1, MAX_RECURRENCE)
    });
    let mut candidates: Vec<_> = summaries.into_iter().flat_map(|summary| summary.candidates).collect();
    for candidate in candidates.iter_mut().filter(|candidate| !candidate.is_defect) {
        candidate.max_gap *= if candidate.value > range[1] { high_count } else { low_count } as f32;
    }
    if range[0] == range[1] {
        // A constant background gives no scale, so the nearest other value sets it.
        let others = candidates.iter().map(|candidate| candidate.value).filter(|&value| value != range[0]);
        let nearest = others.min_by(|a, b| get_gap(range, *a).total_cmp(&get_gap(range, *b)));
        range = nearest.map_or(range, |value| merge_intervals(range, [value; 2]));
    }
    range = admit_candidates(range, &mut candidates);
    // Masked neighbors count too if nothing was an outlier.
    let range = if candidates.is_empty() || range == EMPTY { min_max } else { range };
    Levels::from_values(sample, range.into_iter().filter(|end| end.is_finite()))
}

#[cfg(test)]
mod tests;
