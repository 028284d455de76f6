//! Reading image files and gradient files into frames.

mod pages;

use std::io::{BufRead, BufReader, Cursor};
use std::path::Path;

use image::metadata::Orientation;

use super::decoder::ImageFileDecoder;
use super::depth_path::{find_depth_map, is_depth_map};
use super::exif::ExifTransform;
use crate::error::{Error, Result};
use crate::frame::raster::Raster;
use crate::frame::{Color, Format, Frame};
use crate::fs::input::InputFile;
use crate::gradient::{self, Encoded};
pub(crate) use pages::Pages;

impl Frame {
    /// Reads an image, applies its EXIF orientation, and composites it over white. The file's content selects the
    /// decoder. A gray image that has the file name of a depth map is read as depth.
    ///
    /// The range of a 16-bit or float frame is that of its values, without hot and dead pixels, until a [`Format`]
    /// replaces it.
    pub fn read(path: impl AsRef<Path>) -> Result<Frame> {
        read_pixels_as(path.as_ref(), ImageKind::FromFileName)
    }

    /// Is [`Frame::read`] for the bytes of an image file.
    pub fn decode(bytes: &[u8]) -> Result<Frame> {
        assign_estimated_range(open_memory_decoder(bytes)?.load()?.0)
    }

    /// Reads an image without applying its EXIF orientation, since a camera calibration describes the stored pixels.
    /// PNM samples are rescaled by maxval, since they are colors here.
    ///
    /// Also returns the alpha channel, from 0 to 255, if any pixel is more than half transparent.
    pub fn read_unoriented(path: &Path) -> Result<(Frame, Option<Vec<u8>>)> {
        let mut decoder = open_decoder(path, open_file(path)?)?;
        decoder.orientation = Orientation::NoTransforms;
        decoder.rescale_by_maxval();
        let (frame, image) = decoder.load().map_err(|error| error.in_file(path))?;
        let frame = assign_estimated_range(frame).map_err(|error| error.in_file(path))?;
        let alpha = image.color().has_alpha().then(|| image.into_rgba8().pixels().map(|pixel| pixel[3]).collect());
        Ok((frame, alpha.filter(|values: &Vec<u8>| values.iter().any(|&value| value < 128))))
    }
}

impl Format {
    /// Reads an image, with its depth map if this format has depth, and converts it to this format.
    pub fn read_frame(&self, path: impl AsRef<Path>) -> Result<Frame> {
        self.read_with(path.as_ref(), read_for_format)
    }

    /// Is [`Format::read_frame`] for the bytes of an image file.
    pub fn decode_frame(&self, bytes: &[u8]) -> Result<Frame> {
        let mut decoder = open_memory_decoder(bytes)?;
        if self.rescales_pnm {
            decoder.rescale_by_maxval();
        }
        self.convert_frame(if self.color == Color::None {
            decoder.load()?.0.into_depth()?
        } else {
            decoder.load_for_format(self)?
        })
    }

    /// Is [`Format::read_frame`], with `load_file` in place of [`read_for_format`].
    pub(crate) fn read_with(
        &self,
        path: &Path,
        load_file: impl Fn(&Path, ImageKind, Option<&Self>) -> Result<Frame>,
    ) -> Result<Frame> {
        let load_depth = |depth_path: &Path| load_file(depth_path, ImageKind::Depth, Some(self));
        let (image, depth) = if self.color == Color::None {
            (None, Some(load_depth(find_depth_map(path).as_deref().unwrap_or(path))?))
        } else if is_depth_map(path) && self.depth.is_some() {
            return Err(Error::invalid_file(
                path,
                "this is a depth map; specify the gray or RGB image that it belongs to",
            ));
        } else {
            let depth = self.depth.and_then(|_| find_depth_map(path)).map(|depth_path| {
                load_depth(&depth_path)
                    .map_err(|error| Error::invalid_file(path, format!("its depth map {error}")).with_source(error))
            });
            (Some(load_file(path, ImageKind::Color, Some(self))?), depth.transpose()?)
        };
        self.merge_color_and_depth(image, depth).map_err(|error| error.in_file(path))
    }
}

/// How the samples of a file are interpreted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ImageKind {
    Color,
    Depth,
    /// The file is depth if it is gray and has the name of a depth map.
    FromFileName,
}

impl ImageKind {
    /// Converts the value of `--depth`.
    pub fn from_depth_option(depth: Option<bool>) -> Self {
        depth.map_or(Self::FromFileName, |is_depth| if is_depth { Self::Depth } else { Self::Color })
    }
}

/// Is [`read_unconverted`] without PNM rescaling.
pub(crate) fn read_pixels_as(path: &Path, kind: ImageKind) -> Result<Frame> {
    read_unconverted(path, kind, false)
}

/// Reads a file at its stored size, and rejects gradient levels. See [`Format::rescales_pnm`] for `rescales_pnm`.
pub(crate) fn read_unconverted(path: &Path, kind: ImageKind, rescales_pnm: bool) -> Result<Frame> {
    let frame = read_file(path, kind, None, rescales_pnm)?;
    if frame.quantized.is_some() {
        let message = "the file holds gradient levels, not pixels; run `dimsight decode` on it first";
        return Err(Error::invalid_file(path, message));
    }
    Ok(frame)
}

/// Reads a file, and may convert a large image to the size and color mode of `target` while decoding it. A gradient
/// file gives pixels at full precision, and otherwise levels.
pub(crate) fn read_for_format(path: &Path, kind: ImageKind, target: Option<&Format>) -> Result<Frame> {
    read_file(path, kind, target, target.is_some_and(|format| format.rescales_pnm))
}

fn read_file(path: &Path, kind: ImageKind, target: Option<&Format>, rescales_pnm: bool) -> Result<Frame> {
    let file = open_file(path)?;
    if !gradient::has_signature(file.buffer()) {
        return decode_file(open_decoder(path, file)?, path, kind, target, rescales_pnm);
    }
    let encoded = Encoded::read(path)?;
    let frame = encoded.exact().unwrap_or_else(|| encoded.to_level_frame());
    let message = match (kind, frame.depth) {
        (ImageKind::Color, Some(_)) => "the file holds depth, but a gray or RGB image is expected",
        (ImageKind::Depth, None) => "the file was not encoded as depth; encode it with --depth on",
        _ => return Ok(frame),
    };
    Err(Error::invalid_file(path, message))
}

/// Decodes the image that `decoder` opened from `path`.
fn decode_file(
    mut decoder: ImageFileDecoder,
    path: &Path,
    kind: ImageKind,
    target: Option<&Format>,
    rescales_pnm: bool,
) -> Result<Frame> {
    if rescales_pnm {
        decoder.rescale_by_maxval();
    }
    let frame = match target.filter(|_| kind != ImageKind::Depth) {
        Some(target) => decoder.load_for_format(target),
        None => decoder.load().map(|(frame, _)| frame),
    };
    let interpret_samples = |frame: Frame| {
        if kind == ImageKind::Depth || (kind == ImageKind::FromFileName && is_depth_map(path) && frame.is_gray()) {
            frame.into_depth()
        } else {
            assign_estimated_range(frame)
        }
    };
    frame.and_then(interpret_samples).map_err(|error| error.in_file(path))
}

fn assign_estimated_range(mut frame: Frame) -> Result<Frame> {
    frame.replace_invalid_samples()?;
    frame.levels = frame.estimate_range();
    Ok(frame)
}

/// Reads an opaque 8-bit image as interleaved bytes, in its EXIF orientation. Returns `None` for any other file.
pub(crate) fn read_u8_raster(path: &Path) -> Result<Option<Raster<'static, u8>>> {
    let file = open_file(path)?;
    if gradient::has_signature(file.buffer()) || is_depth_map(path) {
        return Ok(None);
    }
    let decoder = Some(open_decoder(path, file)?).filter(ImageFileDecoder::is_opaque_u8);
    decoder.map(ImageFileDecoder::load_u8_raster).transpose().map_err(|error| error.in_file(path))
}

/// Returns the oriented size, color mode and sample type of an image, or of a recording's first page, from its header.
pub(crate) fn probe(path: &Path) -> Result<Format> {
    let file = open_file(path)?;
    if gradient::has_signature(file.buffer()) {
        return gradient::probe(file.buffer()).map_err(|error| error.in_file(path));
    }
    Ok(open_decoder(path, file)?.format)
}

/// Is [`probe`] for the bytes of an image file.
pub(crate) fn probe_bytes(bytes: &[u8]) -> Result<Format> {
    Ok(open_memory_decoder(bytes)?.format)
}

/// Returns the EXIF orientation of a file that [`probe`] accepts. A gradient file, which no image decoder opens, gives
/// the identity.
pub(crate) fn read_exif_transform(path: &Path) -> ExifTransform {
    let decoder = open_file(path).and_then(|file| open_decoder(path, file));
    decoder.map(|decoder| decoder.orientation.into()).unwrap_or_default()
}

/// Opens a file and fills the buffer, so that the caller can inspect the signature.
fn open_file(path: &Path) -> Result<BufReader<InputFile>> {
    let fill_buffer = |mut file: BufReader<InputFile>| file.fill_buf().map(drop).map(|()| file);
    InputFile::open(path).map(BufReader::new).and_then(fill_buffer).map_err(|cause| Error::io(path, cause))
}

fn open_decoder(path: &Path, file: BufReader<InputFile>) -> Result<ImageFileDecoder<'static>> {
    ImageFileDecoder::open(Box::new(file)).map_err(|error| error.in_file(path))
}

fn open_memory_decoder(bytes: &[u8]) -> Result<ImageFileDecoder<'_>> {
    ImageFileDecoder::open(Box::new(Cursor::new(bytes)))
}
