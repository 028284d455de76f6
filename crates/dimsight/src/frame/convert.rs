//! Conversion of any frame to a given format.

use super::{Color, Format, Frame, Levels, SampleType};
use crate::error::{Error, Result};

impl Format {
    /// Converts the sample type, then the color mode, then the size of `frame` to this format.
    pub fn convert_frame(&self, mut frame: Frame) -> Result<Frame> {
        frame.validate()?;
        let depth = frame.split_off_depth();
        self.merge_color_and_depth(Some(frame).filter(|frame| frame.channels > 0), depth)
    }

    /// Converts `image` and `depth`, which may differ in size, and joins them in one frame of this format.
    pub(crate) fn merge_color_and_depth(&self, image: Option<Frame>, depth: Option<Frame>) -> Result<Frame> {
        self.validate()?;
        let depth = self.depth.map(|levels| {
            let message = "the depth map is missing; put x.depth.png beside x.png, or a depth directory beside rgb";
            let depth_format = Self { color: Color::None, levels, ..*self };
            depth_format.convert_channels(depth.ok_or_else(|| Error::invalid_data(message))?)
        });
        let image = match image {
            _ if self.color == Color::None => Frame::default(),
            Some(image) => Self { depth: None, ..*self }.convert_channels(image)?,
            None => return Err(Error::invalid_data("this is a depth map, but a gray or RGB image is expected")),
        };
        Ok(image.with_depth(depth.transpose()?))
    }

    fn convert_channels(&self, mut frame: Frame) -> Result<Frame> {
        if frame.quantized.is_some() || self.quantized.is_some() {
            self.check_gradient_format(&frame.format())?;
            return Ok(self.frame(frame.values));
        }
        frame.replace_invalid_samples()?;
        convert_samples(&mut frame, self.levels)?;
        frame.depth = self.depth;
        if frame.color() != self.color {
            frame = frame.to_color(self.color);
        }
        Ok(frame.resize_with_mode(self.size, self.resize))
    }

    /// Checks that `actual` matches this format, since gradient levels cannot be converted.
    fn check_gradient_format(&self, actual: &Format) -> Result<()> {
        let (Some(expected_quantizer), Some(actual_quantizer)) = (self.quantized, actual.quantized) else {
            return Err(Error::invalid_data(if self.quantized.is_some() {
                "the input holds pixels, but the other files hold gradient levels; encode it with the same options"
            } else {
                "the input holds gradient levels, but pixels are expected; run `dimsight decode` on it first"
            }));
        };
        // The thresholds of a depth map do not depend on its sample range.
        let get_scale =
            |format: &Self| (format.color != Color::None).then_some((format.levels.sample, format.levels.span()));
        let (actual, expected, flags) = if actual_quantizer != expected_quantizer {
            let flags = expected_quantizer.format_flags();
            (format!("gradient {actual_quantizer}"), format!("gradient {expected_quantizer}"), flags)
        } else if actual.size != self.size {
            (actual.size.to_string(), self.size.to_string(), format!("--size {}", self.size))
        } else if actual.color != self.color {
            (actual.color.to_string(), self.color.to_string(), format!("--color {}", self.color))
        } else if get_scale(actual) != get_scale(self) {
            let Levels { black, white, .. } = self.levels;
            (actual.levels.to_string(), self.levels.to_string(), format!("--range {black},{white}"))
        } else {
            return Ok(());
        };
        Err(Error::invalid_data(format!(
            "the gradient levels are for {actual}, where {expected} is expected; encode it with {flags}"
        )))
    }
}

/// Gives `frame` the sample type and range of `levels`, if the scale between the two types is known.
fn convert_samples(frame: &mut Frame, levels: Levels) -> Result<()> {
    let (source_type, target_type) = (frame.levels.sample, levels.sample);
    let range = levels.black..=levels.white;
    // Distances that are all integers are in the unit of a 16-bit sensor, even if they exceed the range.
    let is_plausible = |value: &f32| {
        range.contains(value) || (frame.depth.is_some() && (*value == 0.0 || target_type == SampleType::U16))
    };
    let is_representable = |value: &f32| is_plausible(value) && target_type.round(f64::from(*value)) == *value;
    match (source_type, target_type) {
        _ if source_type == target_type => {}
        // An editor saved an 8-bit image at 16 bits.
        (SampleType::U16, SampleType::U8) if frame.values.iter().all(|&value| (value as u16).is_multiple_of(257)) => {
            frame.values.iter_mut().for_each(|value| *value /= 257.0);
        }
        // The values have the same unit, and only their storage type differs.
        (SampleType::U16, SampleType::F32) | (SampleType::F32, SampleType::U16)
            if frame.values.iter().all(is_representable) => {}
        _ => {
            return Err(Error::invalid_data(format!(
                "the image is {source_type} where {target_type} frames are expected, and its scale is unknown; \
                 convert it to {target_type}"
            )));
        }
    }
    frame.levels = levels;
    Ok(())
}
