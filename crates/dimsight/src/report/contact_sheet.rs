//! Contact sheets of the frames that a model would get: by class, or beside the frames of a real sensor.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::images::to_display_image;
use super::sampling::subsample;
use crate::data::Dataset;
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::{Color, Frame, Size};
use crate::fs::AtomicFile;
use crate::gradient::Quantizer;
use crate::image_io::write::IMAGE_FILE;
use crate::score::degrade_sample;

/// Further classes are omitted.
pub const MAX_ROWS: usize = 100;
const COLUMN_COUNT: usize = 12;
/// Smaller frames are upscaled by an integer factor, and larger ones are downscaled.
const TILE_SIZE: usize = 96;
const GAP: usize = 4;
/// An 8×8 glyph is drawn at twice its size.
const GLYPH_SIZE: usize = 16;
/// Longer class names are truncated.
const MAX_LABEL_LENGTH: usize = 24;
/// Each half of a sensor sheet has at most this many rows and columns.
const SENSOR_GRID_SIZE: usize = 6;

/// Checks that a contact sheet can be written to `path`, which must be none of `input_paths`.
pub fn create_output(path: &Path, input_paths: Vec<PathBuf>, force: bool) -> Result<AtomicFile> {
    AtomicFile::new(path, IMAGE_FILE, force, input_paths)
}

/// Each class shows images from the first of `datasets` that has any. All must have the same class list.
pub fn render_contact_sheet(datasets: &[&Dataset], chain: &Chain, quantizer: Option<Quantizer>) -> Result<Frame> {
    let first = datasets.first().filter(|dataset| !dataset.is_empty());
    let first = first.ok_or_else(|| Error::invalid_data("there are no images to show"))?;
    let has_levels = first.format().quantized.is_some();
    if has_levels && !chain.is_none() {
        return Err(Error::invalid_argument("gradient levels cannot be degraded; drop --degrade, or name the images"));
    }
    let quantizer = quantizer.filter(|_| !has_levels);
    let render_tile = |dataset: &Dataset, index| render_frame(degrade_sample(dataset, index, chain), quantizer);
    let render_row = |class| {
        let mut subsets = datasets.iter().map(|dataset| dataset.filter(|index| dataset.label(index) == class));
        let examples = subsets.find(|subset| !subset.is_empty()).map(|subset| subsample(&subset, COLUMN_COUNT));
        examples.iter().flat_map(|examples| (0..examples.len()).map(|index| render_tile(examples, index))).collect()
    };
    let rows: Vec<Vec<Frame>> = (0..first.classes().len().min(MAX_ROWS)).map(render_row).collect();
    let Size { width, height } = render_tile(first, 0).size;
    let (column_width, row_height) = (width + GAP, height.max(GLYPH_SIZE) + GAP);
    let column_count = rows.iter().map(Vec::len).fold(1, usize::max);
    let labels: Vec<_> =
        first.classes().iter().zip(1..=rows.len()).map(|(name, number)| format_label(number, name)).collect();
    let margin = 2 * GAP + GLYPH_SIZE * labels.iter().map(String::len).fold(0, usize::max);
    let size = Size::new(margin + column_width * column_count, GAP + row_height * rows.len());
    let mut sheet = create_blank_sheet(size);
    for (class, tiles) in rows.iter().enumerate() {
        let top = GAP + class * row_height;
        draw_text(&mut sheet, &labels[class], GAP, top);
        tiles
            .iter()
            .enumerate()
            .for_each(|(column, tile)| paste_tile(&mut sheet, tile, margin + column * column_width, top));
    }
    Ok(sheet)
}

/// The font has only ASCII, so accents are removed. The number identifies a class whose name has other characters.
fn format_label(number: usize, class_name: &str) -> String {
    let characters = class_name.nfkd().filter(|&character| !is_combining_mark(character)).take(MAX_LABEL_LENGTH);
    let name: String =
        characters.map(|character| if matches!(character, ' '..='~') { character } else { '?' }).collect();
    format!("{number}. {name}")
}

/// Shows `photos` under `chain` on the left, and the sensor's `frames` on the right. Both must have the same size.
pub fn render_sensor_sheet(photos: &Dataset, frames: &Dataset, chain: &Chain, quantizer: Option<Quantizer>) -> Frame {
    const TITLES: [&str; 2] = ["simulated", "real"];
    let tile_count = frames.len().min(SENSOR_GRID_SIZE.pow(2));
    let halves = [(photos, chain), (frames, &Chain::default())].map(|(dataset, chain)| {
        let examples = subsample(dataset, tile_count);
        let render_example = |index| {
            let mut frame = degrade_sample(&examples, index, chain);
            frame.split_off_depth();
            render_frame(frame, quantizer)
        };
        // In order of brightness, tiles at the same position are comparable.
        let mut tiles: Vec<Frame> = (0..examples.len()).map(render_example).collect();
        tiles.sort_by_cached_key(|tile| tile.values.iter().sum::<f32>() as u64);
        tiles
    });
    let Size { width, height } = halves[1].first().map(|tile| tile.size).unwrap_or_default();
    let half_width = (SENSOR_GRID_SIZE * (width + GAP)).max(TITLES[0].len() * GLYPH_SIZE + GAP);
    let (top, row_count) = (GLYPH_SIZE + 2 * GAP, tile_count.div_ceil(SENSOR_GRID_SIZE));
    let mut sheet = create_blank_sheet(Size::new(GAP + 2 * half_width + GLYPH_SIZE, top + row_count * (height + GAP)));
    for ((tiles, title), left) in halves.iter().zip(TITLES).zip([GAP, GAP + half_width + GLYPH_SIZE]) {
        draw_text(&mut sheet, title, left, GAP);
        for (index, tile) in tiles.iter().enumerate() {
            let (row, column) = (index / SENSOR_GRID_SIZE, index % SENSOR_GRID_SIZE);
            paste_tile(&mut sheet, tile, left + column * (width + GAP), top + row * (height + GAP));
        }
    }
    sheet
}

fn create_blank_sheet(size: Size) -> Frame {
    Frame { size, channels: 3, values: vec![255.0; 3 * size.pixel_count()], ..Frame::default() }
}

fn render_frame(frame: Frame, quantizer: Option<Quantizer>) -> Frame {
    let frame = quantizer.map(|quantizer| quantizer.apply(&frame)).unwrap_or(frame);
    upscale_nearest(&to_display_image(&frame, TILE_SIZE), (TILE_SIZE / frame.size.width.max(frame.size.height)).max(1))
}

/// Does not interpolate, which would hide the low resolution of the frames.
fn upscale_nearest(frame: &Frame, factor: usize) -> Frame {
    let repeat_pixels =
        |row: &[f32]| row.iter().flat_map(|&value| std::iter::repeat_n(value, factor)).collect::<Vec<_>>();
    let values = frame.values.chunks(frame.size.width).flat_map(|row| repeat_pixels(row).repeat(factor)).collect();
    Frame { size: Size::new(frame.size.width * factor, frame.size.height * factor), values, ..*frame }
}

/// `text` must be ASCII.
fn draw_text(sheet: &mut Frame, text: &str, left: usize, top: usize) {
    for (index, character) in text.bytes().enumerate() {
        paste_tile(sheet, &render_glyph(character), left + index * GLYPH_SIZE, top);
    }
}

fn render_glyph(character: u8) -> Frame {
    let rows = font8x8::legacy::BASIC_LEGACY[usize::from(character)];
    let values = (0..64).map(|index| if rows[index / 8] >> (index % 8) & 1 == 1 { 0.0 } else { 255.0 }).collect();
    upscale_nearest(&Frame { size: Size::new(8, 8), channels: 1, values, ..Frame::default() }, GLYPH_SIZE / 8)
}

fn paste_tile(sheet: &mut Frame, tile: &Frame, left: usize, top: usize) {
    let width = sheet.size.width;
    for (plane, tile_plane) in sheet.planes_mut().zip(tile.to_color(Color::Rgb).planes()) {
        for (row, tile_row) in plane[top * width..].chunks_mut(width).zip(tile_plane.chunks(tile.size.width)) {
            row[left..][..tile_row.len()].copy_from_slice(tile_row);
        }
    }
}
