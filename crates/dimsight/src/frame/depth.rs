//! The depth channel, which is the last channel of a frame. The value 0 marks an invalid pixel.

use super::{Frame, MAX_VALID_SAMPLE, SampleType, Size};
use crate::error::{Error, Result};

impl Frame {
    /// Interprets a gray image as a depth map. Values that are not positive finite distances become 0.
    pub fn into_depth(mut self) -> Result<Frame> {
        if !self.is_gray() {
            return Err(Error::invalid_data("the depth map is in color; save the raw distances in a single channel"));
        }
        self.values.truncate(self.size.pixel_count());
        let is_valid = |value: f32| value > 0.0 && value <= MAX_VALID_SAMPLE;
        self.values.iter_mut().for_each(|value| *value = if is_valid(*value) { *value } else { 0.0 });
        (self.channels, self.depth) = (1, Some(self.levels));
        let levels = self.estimate_range();
        Ok(Frame { levels, depth: Some(levels), ..self })
    }

    /// Removes the depth channel, and returns it as a separate frame.
    pub fn split_off_depth(&mut self) -> Option<Frame> {
        let levels = self.depth.take()?;
        self.channels -= 1;
        let values = self.values.split_off(self.channels * self.size.pixel_count());
        Some(Frame { channels: 1, levels, depth: Some(levels), values, ..*self })
    }

    /// Adds a depth map of the same size to a frame without one.
    #[must_use]
    pub fn with_depth(mut self, depth: Option<Frame>) -> Frame {
        match depth {
            Some(depth) if self.channels == 0 => return depth,
            Some(depth) => {
                self.values.extend(depth.values);
                (self.channels, self.depth) = (self.channels + 1, depth.depth);
            }
            None => {}
        }
        self
    }

    /// Applies `transform` to the color channels, if there are any. The depth channel does not change.
    #[must_use]
    pub(crate) fn map_color_channels(mut self, transform: impl FnOnce(Frame) -> Frame) -> Frame {
        let depth = self.split_off_depth();
        (if self.channels > 0 { transform(self) } else { self }).with_depth(depth)
    }

    /// Resizes by nearest neighbor, since interpolation would invent distances at invalid pixels and object edges.
    pub(super) fn resize_nearest(&self, size: Size) -> Frame {
        let map_indices = |source_len: usize, target_len: usize| {
            (0..target_len).map(move |index| (2 * index + 1) * source_len / (2 * target_len))
        };
        let columns: Vec<_> = map_indices(self.size.width, size.width).collect();
        let rows = map_indices(self.size.height, size.height).map(|y| &self.values[y * self.size.width..]);
        Frame { size, values: rows.flat_map(|row| columns.iter().map(|&x| row[x])).collect(), ..*self }
    }

    /// Applies a `transform` for color images to this depth map, and preserves which pixels are invalid.
    ///
    /// If it `mixes_neighbors`, the transform must be linear. It is then applied to both the values and the validity
    /// mask, and the ratio of the results is the weighted mean of the valid pixels (normalized convolution).
    pub(crate) fn modify_valid_depth(&mut self, mixes_neighbors: bool, transform: impl FnOnce(&mut Frame)) {
        let mut image = Frame { depth: None, ..self.clone() };
        if mixes_neighbors {
            image.values.extend(self.values.iter().map(|&value| f32::from(u8::from(value != 0.0))));
            (image.channels, image.levels.sample) = (2, SampleType::F32);
        }
        transform(&mut image);
        let (transformed, weights) = image.values.split_at(self.size.pixel_count());
        let min_distance = if self.levels.sample == SampleType::F32 { f32::MIN_POSITIVE } else { 1.0 };
        for (index, value) in self.values.iter_mut().enumerate().filter(|(_, value)| **value != 0.0) {
            let weight = weights.get(index).copied().unwrap_or(1.0);
            if weight > 0.0 {
                *value = self.levels.sample.round(f64::from(transformed[index] / weight)).max(min_distance);
            }
        }
    }
}
