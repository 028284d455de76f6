//! A text file of frames: one in each row, or one in each block of rows.

use std::path::Path;

use rayon::prelude::*;

use super::frames::{FrameSink, ShapeHint};
use super::log_columns::LogColumns;
use super::log_line::{SAMPLE_LINE_COUNT, build_frame, infer_sample_type};
use crate::error::{Error, Result};
use crate::formats::text;
use crate::frame::{Color, Format, Frame, Levels, Size};

/// The maximum number of leading columns that are timestamps or counters.
const MAX_COUNTER_COLUMNS: usize = 3;

pub(crate) struct LogTable {
    /// The names of the columns that are not pixels. They are empty without a header.
    pub field_names: Vec<String>,
    pub rows: Vec<LogRow>,
    /// The number of values in each valid row.
    pub value_count: usize,
    /// Whether a frame cannot be a block of rows, as in a table with a label in each row.
    pub has_one_frame_per_row: bool,
}

pub(crate) struct LogRow {
    pub line_number: usize,
    /// One for each of [`LogTable::field_names`].
    pub fields: Vec<String>,
    /// The error continues a sentence that starts with the line number.
    pub values: std::result::Result<Vec<f32>, String>,
}

/// The arrangement of the values in frames.
#[derive(Clone, Copy)]
pub(crate) struct FrameShape {
    size: Size,
    color: Color,
    /// The number of leading values in each row that are not pixels.
    counter_count: usize,
    /// This is 1, or the frame's height.
    rows_per_frame: usize,
}

impl LogTable {
    /// Malformed bytes, which a serial port gives when it is opened, affect only their line.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::decode_lossy(&text::read_bytes(path)?).replace("\r\n", "\n");
        let mut lines: Vec<_> =
            (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()).collect();
        // `numpy.savetxt` writes its header as a comment.
        lines.iter_mut().for_each(|(_, line)| *line = line.trim_start_matches('#'));
        let sample: Vec<_> = lines.iter().take(SAMPLE_LINE_COUNT).map(|&(_, line)| line).collect();
        let columns = LogColumns::detect(&sample)
            .ok_or_else(|| Error::invalid_file(path, "its first lines have no row of pixel values; check the file"))?;
        let parse_row = |&(line_number, line): &(usize, &str)| {
            columns.parse_row(line).map(|(values, fields)| LogRow { line_number, fields, values })
        };
        let rows = lines.par_iter().filter_map(parse_row).collect();
        Ok(Self {
            field_names: columns.list_field_names(),
            rows,
            value_count: columns.value_count,
            has_one_frame_per_row: false,
        })
    }

    /// Yields the value at `index` in each valid row.
    pub fn iter_column(&self, index: usize) -> impl Iterator<Item = f32> + Clone {
        self.rows.iter().filter_map(move |row| row.values.as_ref().ok()?.get(index).copied())
    }

    /// Moves the value at `index` of each row to a new field called `name`.
    pub fn extract_field(&mut self, index: usize, name: &str) {
        for LogRow { fields, values, .. } in &mut self.rows {
            fields.push(values.as_mut().map(|values| values.remove(index).to_string()).unwrap_or_default());
        }
        self.field_names.push(name.into());
        self.value_count -= 1;
    }

    pub fn probe(&self, hint: ShapeHint) -> Result<Format> {
        let FrameShape { size, color, counter_count, .. } = self.infer_shape(hint)?;
        let values = self.rows.iter().flat_map(|row| &row.values).flat_map(|values| &values[counter_count..]);
        Ok(Format::new(size, color, Levels::from_values(infer_sample_type(values), [])))
    }

    pub(super) fn read_frames(&self, hint: ShapeHint, format: &Format, sink: FrameSink) -> Result<()> {
        let shape = self.infer_shape(hint)?;
        self.rows.chunks(shape.rows_per_frame).try_for_each(|rows| sink(shape.build_frame(rows, format)))
    }

    /// Tries the hinted size, then a square. Leading counters are dropped only if the row fits no shape with them.
    pub fn infer_shape(&self, hint: ShapeHint) -> Result<FrameShape> {
        let counter_counts = 0..=(0..MAX_COUNTER_COLUMNS).take_while(|&index| self.is_counter(index)).count();
        let row_count = self.rows.len();
        let create_shape = |size: Size, color, counter_count, rows_per_frame| {
            size.validate().map(|size| FrameShape { size, color, counter_count, rows_per_frame })
        };
        for (counter_count, size) in counter_counts.clone().filter_map(|count| Some((count, hint.size?))) {
            let length = self.value_count - counter_count;
            // Rows of 64 values with --size 64x64 are 8x8 frames to enlarge, unless they are exactly one frame.
            let is_matrix = row_count == size.height || (!is_square(length) && row_count.is_multiple_of(size.height));
            if length == size.pixel_count() {
                return create_shape(size, Color::Gray, counter_count, 1);
            } else if length == 3 * size.pixel_count() && hint.is_rgb {
                return create_shape(size, Color::Rgb, counter_count, 1);
            } else if length == size.width && is_matrix && !self.has_one_frame_per_row {
                return create_shape(size, Color::Gray, counter_count, size.height);
            }
        }
        for counter_count in counter_counts {
            let length = self.value_count - counter_count;
            let (square, matrix) = (Size::new(length.isqrt(), length.isqrt()), Size::new(length, row_count));
            let is_matrix = !self.has_one_frame_per_row && (row_count == length || 4 * row_count == 3 * length);
            match (is_square(length), is_matrix) {
                (true, false) => return create_shape(square, Color::Gray, counter_count, 1),
                // A longer row is more likely a complete frame than a line of one.
                (false, true) if length <= 640 => return create_shape(matrix, Color::Gray, counter_count, row_count),
                (true, true) => {
                    return Err(Error::invalid_data(format!(
                        "it may be one frame of {matrix}, or {row_count} of {square}; pass one of these as --size"
                    )));
                }
                _ => {}
            }
        }
        let expected = hint.size.map_or("a square".into(), |size| format!("{size} or a square"));
        Err(Error::invalid_data(format!(
            "its {row_count} rows have {} values each, which do not form {expected}; give the frames' shape as --size \
             WxH, or add a header that numbers the pixel columns",
            self.value_count
        )))
    }

    /// Returns whether a column never decreases, and either increases or is too large for a pixel.
    fn is_counter(&self, index: usize) -> bool {
        let column = self.iter_column(index);
        let (first, last) = (column.clone().next(), column.clone().last());
        column.clone().is_sorted() && (first < last || first > Some(65_535.0) || column.count() == 1)
    }
}

impl FrameShape {
    pub fn build_frame(self, rows: &[LogRow], format: &Format) -> Result<Frame> {
        let mut values = Vec::with_capacity(self.size.pixel_count());
        for LogRow { line_number, values: row_values, .. } in rows {
            let row_values =
                row_values.as_ref().map_err(|reason| Error::invalid_data(format!("line {line_number} {reason}")))?;
            values.extend_from_slice(&row_values[self.counter_count..]);
        }
        build_frame(&values, self.size, self.color, format)
            .map_err(|error| error.with_context(format_args!("line {}", rows[0].line_number)))
    }
}

fn is_square(length: usize) -> bool {
    length > 1 && length.isqrt().pow(2) == length
}
