//! SVHN's cropped digits: a MATLAB file with images in `X` and labels in `y`.

use std::io::BufReader;
use std::path::Path;

use super::raw_images::{RawImages, check_label};
use crate::error::{Error, Result};
use crate::formats::matlab::read_arrays;
use crate::frame::{Color, Size};
use crate::fs::input::InputFile;

const CLASS_COUNT: usize = 10;

pub(crate) fn read(path: &Path) -> Result<RawImages> {
    let arrays = InputFile::open(path).map(BufReader::new).and_then(read_arrays);
    let mut arrays = arrays.map_err(|cause| Error::io(path, cause))?;
    let create_layout_error = || {
        let expected = "X, of height x width x 3 x N bytes, and y, of N digits";
        Error::invalid_file(path, format!("not in the format of SVHN's cropped digits; expected {expected}"))
    };
    let mut take_array = |name: &str| {
        let array = arrays.swap_remove(arrays.iter().position(|array| array.name == name)?);
        Some((array.shape.clone(), array.into_bytes()?))
    };
    let ((shape, mut pixels), (_, digits)) = take_array("X").zip(take_array("y")).ok_or_else(create_layout_error)?;
    let size = match shape[..] {
        [height, width, 3, count] if count == digits.len() => Size::new(width, height),
        // MATLAB omits a trailing dimension of 1.
        [height, width, 3] if digits.len() == 1 => Size::new(width, height),
        _ => return Err(create_layout_error()),
    };
    transpose_planes(&mut pixels, size.validate().map_err(|error| error.in_file(path))?);
    // SVHN stores the digit 0 as 10.
    let convert_label = |(row, &digit)| check_label(path, row, if digit == 10 { 0 } else { digit }, CLASS_COUNT);
    let labels = digits.iter().enumerate().map(convert_label).collect::<Result<_>>()?;
    let classes = (0..CLASS_COUNT).map(|digit| digit.to_string()).collect();
    Ok(RawImages { size, color: Color::Rgb, classes, pixels, labels, files: vec![(path.into(), 0)] })
}

/// MATLAB stores each plane column by column.
fn transpose_planes(pixels: &mut [u8], size: Size) {
    let mut columns = Vec::new();
    for plane in pixels.chunks_exact_mut(size.pixel_count()) {
        plane.clone_into(&mut columns);
        for (y, row) in plane.chunks_exact_mut(size.width).enumerate() {
            row.iter_mut().zip(columns.chunks_exact(size.height)).for_each(|(pixel, column)| *pixel = column[y]);
        }
    }
}
