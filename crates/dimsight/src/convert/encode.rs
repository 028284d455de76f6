//! Encoding of images as gradient files.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::file_conversion::FileConversion;
use super::plan::{ConversionPlan, ConversionSummary, OutputKind, Schedule};
use crate::data::Image;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Frame, SampleType, Size};
use crate::fs::Destination;
use crate::gradient::{Coding, Encoded, is_gradient_file};
use crate::image_io::read::ImageKind;
use crate::progress::Listener;

/// The options of [`encode`]. A field that is `None` is inferred from the images.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encoding {
    pub coding: Coding,
    pub size: Option<Size>,
    pub color: Option<Color>,
    /// Whether the images are depth maps. By default, each file name decides.
    pub depth: Option<bool>,
    /// The black and white values of 16-bit images.
    pub range: Option<[u16; 2]>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CompressionSummary {
    #[serde(flatten)]
    pub files: ConversionSummary,
    #[serde(rename = "bytes")]
    pub byte_count: usize,
    #[serde(rename = "pixels")]
    pub pixel_count: usize,
    pub bits_per_pixel: f64,
    /// The bit rate without headers, band lengths and checksums.
    pub content_bits_per_pixel: f64,
    /// The encoding time without I/O, summed over the files.
    pub seconds: f64,
}

struct FileStats {
    byte_count: usize,
    overhead_bytes: usize,
    pixel_count: usize,
    duration: Duration,
}

/// Encodes each image as a gradient file.
pub fn encode(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    encoding: &Encoding,
    listener: &dyn Listener,
) -> Result<CompressionSummary> {
    encoding.validate()?;
    let plan =
        ConversionPlan::new(input.as_ref(), output.into(), OutputKind::Gradients, |path| !is_gradient_file(path))?;
    let kind = ImageKind::from_depth_option(encoding.depth);
    let ranges = plan.estimate_ranges(kind, listener)?;
    let encode_file = |conversion: &FileConversion| {
        let frame = encoding.convert_frame(ranges.apply_to_frame(conversion.read_frame(kind)?))?;
        let start_time = Instant::now();
        let encoded = Encoded::new(&frame, encoding.coding)?;
        let (overhead_bytes, bytes) = (encoded.overhead_bytes(), encoded.into_bytes());
        let (byte_count, pixel_count) = (bytes.len(), frame.size.pixel_count());
        Ok((bytes, FileStats { byte_count, overhead_bytes, pixel_count, duration: start_time.elapsed() }))
    };
    let (files, stats) = plan.convert_files_with_stats("encoding", Schedule::Parallel, listener, encode_file)?;
    let sum_field = |get_field: fn(&FileStats) -> usize| stats.iter().map(get_field).sum::<usize>();
    let (byte_count, pixel_count) = (sum_field(|file| file.byte_count), sum_field(|file| file.pixel_count));
    let compute_bit_rate = |byte_count: usize| 8.0 * byte_count as f64 / pixel_count as f64;
    Ok(CompressionSummary {
        files,
        byte_count,
        pixel_count,
        bits_per_pixel: compute_bit_rate(byte_count),
        content_bits_per_pixel: compute_bit_rate(byte_count - sum_field(|file| file.overhead_bytes)),
        seconds: stats.iter().map(|file| file.duration.as_secs_f64()).sum(),
    })
}

impl Encoding {
    /// Returns the bytes of the gradient file for `image`.
    pub fn encode(&self, image: &Image) -> Result<Vec<u8>> {
        self.validate()?;
        Ok(Encoded::new(&self.convert_frame(image.to_frame(self.depth, true)?)?, self.coding)?.into_bytes())
    }

    fn validate(&self) -> Result<()> {
        match self.range {
            Some([black, white]) if black >= white => Err(Error::invalid_argument(format!(
                "--range {black},{white} is empty; write BLACK,WHITE with BLACK less than WHITE, as in 7000,9000"
            ))),
            _ => Ok(()),
        }
    }

    /// Converts `frame` to the requested size, color and range.
    pub fn convert_frame(&self, frame: Frame) -> Result<Frame> {
        let source_format = frame.format();
        let mut format = Format { size: self.size.unwrap_or(source_format.size), ..source_format };
        if source_format.depth.is_none() {
            format.color = self.color.unwrap_or(source_format.color);
            if let (Some([black, white]), SampleType::U16) = (self.range, source_format.levels.sample) {
                (format.levels.black, format.levels.white) = (black.into(), white.into());
            }
        }
        if format == source_format { Ok(frame) } else { format.convert_frame(frame) }
    }
}
