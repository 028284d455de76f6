//! Runs a restorer over an image, tile by tile.

use dimsight_nn::{SessionLifetime, Shape};

use super::built_in::get_built_in_restorer;
use super::input::{RestorerInput, RestorerSource};
use super::tiles::Tiling;
use crate::backend::select_backend;
use crate::data::Image;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Frame, Levels, SampleType};
use crate::gradient::{Coding, Encoded};
use crate::image_io::read::{ImageKind, read_unconverted};
use crate::model::Restorer;

/// Channels are restored separately, and their differing errors cause color fringes. This blur of chroma removes them.
const CHROMA_BLUR_SIGMA: f64 = 1.0;

/// Returns the image in a gradient file. At full precision it is exact. Otherwise `restorer` restores it, or if that is
/// `None`, a built-in restorer.
pub fn decode(encoded: &Encoded, restorer: Option<&Restorer>, tiling: Tiling) -> Result<Frame> {
    if let Some(frame) = encoded.exact() {
        return Ok(frame);
    }
    let coding = encoded.coding();
    let restorer = restorer
        .unwrap_or_else(|| get_built_in_restorer(coding).expect("only full precision has no built-in restorer"));
    let (actual, expected) =
        (describe_coding(coding), restorer.description.coding.map_or("images".into(), describe_coding));
    if actual != expected {
        return Err(Error::invalid_argument(format!(
            "the file has {actual}, and the restorer is for {expected}; use one trained for this coding, or the built-in one"
        )));
    }
    let mut frame = restorer.run_tiled(&RestorerSource::Gradients(encoded), *encoded.format(), tiling)?;
    if frame.channels == 3 {
        smooth_chroma(&mut frame);
    }
    encoded.finalize_frame(&mut frame);
    Ok(frame)
}

fn describe_coding(Coding { quantizer, anchors }: Coding) -> String {
    format!("{} levels {} anchors", 2 * quantizer.thresholds().len() + 1, if anchors { "with" } else { "without" })
}

impl Restorer {
    /// Restores a degraded frame without resizing it. A gray restorer takes a color frame one channel at a time.
    pub fn restore(&self, frame: Frame, tiling: Tiling) -> Result<Frame> {
        if self.description.coding.is_some() {
            let message = "the restorer is for gradient files; run `dimsight encode` on the image first";
            return Err(Error::invalid_argument(message));
        }
        let (is_gray, input) = (frame.channels == 1, self.convert_input(frame)?);
        let source = RestorerSource::from_pixels(&self.description.preprocessor, &input);
        let mut frame = self.run_tiled(&source, input.format(), tiling)?;
        frame.round();
        Ok(if is_gray { frame.to_color(Color::Gray) } else { frame })
    }

    /// Is [`Self::restore`] for a file or an array.
    pub fn restore_image(&self, image: &Image, tiling: Tiling) -> Result<Frame> {
        let Format { levels, rescales_pnm, .. } = self.description.preprocessor.format;
        let frame = match image {
            Image::File(path) => read_unconverted(path, ImageKind::FromFileName, rescales_pnm)?,
            image => image.to_frame(None, levels.sample == SampleType::U8)?,
        };
        self.restore(frame, tiling)
    }

    /// Converts `frame` to the sample type and range that the restorer was trained on.
    pub(crate) fn convert_input(&self, frame: Frame) -> Result<Frame> {
        let training_format = self.description.preprocessor.format;
        let color = if frame.channels == 3 { Color::Rgb } else { training_format.color };
        Format::new(frame.size, color, training_format.levels).convert_frame(Frame { depth: None, ..frame })
    }

    /// Returns the restored frame, whose values are not rounded.
    fn run_tiled(&self, source: &RestorerSource, format: Format, tiling: Tiling) -> Result<Frame> {
        let (backend, graph) = (select_backend()?, &self.network.graph);
        let group_size = self.description.preprocessor.format.channel_count();
        let (group_count, batch_size) =
            (format.channel_count() / group_size, backend.batch_alignment() * rayon::current_num_threads());
        let (tile_size, tiles) =
            tiling.plan_tiles(format.size, group_count, graph, self.receptive_field, batch_size)?;
        let graph = graph.with_input_shape(Shape {
            width: tile_size.width,
            height: tile_size.height,
            ..graph.input_shape()
        })?;
        let session =
            backend.create_inference_session(&graph, self.network.params.clone(), SessionLifetime::Transient)?;
        let select_group =
            |group: usize| RestorerInput { source, channels: group * group_size..(group + 1) * group_size };
        let (mut frame, output_stride) =
            (format.frame(vec![0.0; format.element_count()]), self.receptive_field.output_stride);
        for batch in tiles.chunks(batch_size) {
            let outputs = session.run(batch.len(), &|index, input| {
                select_group(batch[index].channel_group).write_input(batch[index].input_region, input);
            })?;
            for (tile, output) in batch.iter().zip(outputs.chunks(graph.output_shape().element_count())) {
                select_group(tile.channel_group).apply_residual(
                    tile.input_region,
                    output_stride,
                    output,
                    tile.valid_region,
                    &mut frame,
                );
            }
        }
        Ok(frame)
    }
}

fn smooth_chroma(frame: &mut Frame) {
    let format = Format::new(frame.size, Color::Gray, Levels { sample: SampleType::F32, ..Levels::U8 });
    let compute_mean = |index: usize| frame.planes().map(|plane| plane[index]).sum::<f32>() / 3.0;
    let brightness: Vec<_> = (0..frame.size.pixel_count()).map(compute_mean).collect();
    for plane in frame.planes_mut() {
        let mut chroma = format.frame(plane.iter().zip(&brightness).map(|(value, mean)| value - mean).collect());
        chroma.apply_gaussian_blur(CHROMA_BLUR_SIGMA, None);
        plane
            .iter_mut()
            .zip(chroma.values.iter().zip(&brightness))
            .for_each(|(value, (chroma, mean))| *value = chroma + mean);
    }
}
