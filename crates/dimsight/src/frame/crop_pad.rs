//! Resizing that keeps the aspect ratio, by cropping or padding.

use super::{Frame, Region, ResizeMode, SampleType, Size};

impl Frame {
    /// Resizes to `size` as `mode` specifies.
    #[must_use]
    pub fn resize_with_mode(mut self, size: Size, mode: ResizeMode) -> Frame {
        let [source, target] = mode.compute_regions(self.size, size);
        if source.size != self.size {
            self = self.crop(source.x, source.y, source.size);
        }
        if self.size != target.size {
            self = self.resize(target.size);
        }
        if self.size == size { self } else { self.pad(target, size) }
    }

    /// Copies this frame into `region` of a frame of `size`. The border is 0, which is black or an invalid depth. In
    /// 16-bit and float images, where 0 may be far out of range, it is the channel's minimum.
    fn pad(&self, region: Region, size: Size) -> Frame {
        let mut values = Vec::with_capacity(self.channels * size.pixel_count());
        for plane in (0..self.channels).map(|channel| self.plane(channel)) {
            let is_zero_padded = plane.is_depth || plane.levels.sample == SampleType::U8;
            let border = if is_zero_padded { 0.0 } else { plane.values.iter().copied().fold(f32::MAX, f32::min) };
            let start = values.len();
            values.resize(start + size.pixel_count(), border);
            for y in 0..region.size.height {
                values[start + (region.y + y) * size.width + region.x..][..region.size.width]
                    .copy_from_slice(plane.row(y));
            }
        }
        Frame { size, values, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Color, Format, Levels};

    fn convert_ramp(source: Size, target: Size, resize: ResizeMode) -> Vec<f32> {
        let format = Format::new(source, Color::Gray, Levels::U8);
        let frame = format.frame((1..=source.pixel_count()).map(|value| value as f32).collect());
        Format { size: target, resize, ..format }.convert_frame(frame).unwrap().values
    }

    #[test]
    fn crop_keeps_the_center() {
        assert_eq!(convert_ramp(Size::new(4, 2), Size::new(2, 2), ResizeMode::Crop), [2.0, 3.0, 6.0, 7.0]);
        assert_eq!(convert_ramp(Size::new(1, 4), Size::new(1, 1), ResizeMode::Crop), [2.0]);
    }

    #[test]
    fn pad_centers_between_black_borders() {
        assert_eq!(convert_ramp(Size::new(2, 1), Size::new(2, 3), ResizeMode::Pad), [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]);
        assert_eq!(convert_ramp(Size::new(1, 2), Size::new(3, 2), ResizeMode::Pad), [0.0, 1.0, 0.0, 0.0, 2.0, 0.0]);
    }

    #[test]
    fn regions_keep_the_aspect_ratio() {
        let (source, target) = (Size::new(640, 480), Size::new(96, 96));
        assert_eq!(ResizeMode::Crop.compute_regions(source, target)[0].to_ranges(), [80..560, 0..480]);
        assert_eq!(ResizeMode::Pad.compute_regions(source, target)[1].to_ranges(), [0..96, 12..84]);
        assert_eq!(ResizeMode::Pad.compute_regions(Size::new(1, 30_000), target)[1].size, Size::new(1, 96));
    }
}
