//! Camera file parsers. Each takes bytes, and returns error messages to which the caller adds the path.

mod colmap;
mod entry;
mod matlab;
mod matrices;
mod middlebury;
mod nerf;
#[cfg(test)]
mod tests;
mod text;

pub(super) use entry::{CameraEntry, ImageUnits};
use entry::{MAX_VIEWS, ParseResult};

/// The cameras of a scene, in file order.
#[derive(Clone, Debug)]
pub struct Cameras(pub(super) Vec<CameraEntry>);

impl Cameras {
    /// Parses text that contains one or more 3×4 matrices.
    pub fn from_matrices(bytes: &[u8]) -> Result<Self, String> {
        Self::from_entries(matrices::parse(bytes)?)
    }

    /// Parses a MATLAB file of 3×4 matrices: stacked, in cells, in a struct's field or as variables.
    pub fn from_matlab(bytes: &[u8]) -> Result<Self, String> {
        Self::from_entries(matlab::parse(bytes)?)
    }

    /// Parses a Middlebury `_par.txt`.
    pub fn from_middlebury(bytes: &[u8]) -> Result<Self, String> {
        Self::from_entries(middlebury::parse(bytes)?)
    }

    /// Parses COLMAP's `cameras.txt` and `images.txt`. An error message starts with the invalid file's name.
    pub fn from_colmap_text(cameras: &[u8], images: &[u8]) -> Result<Self, String> {
        Self::from_entries(colmap::parse_text(cameras, images)?)
    }

    /// Parses COLMAP's `cameras.bin` and `images.bin`. An error message starts with the invalid file's name.
    pub fn from_colmap_binary(cameras: &[u8], images: &[u8]) -> Result<Self, String> {
        Self::from_entries(colmap::parse_binary(cameras, images)?)
    }

    /// Parses a NeRF `transforms.json`.
    pub fn from_nerf(bytes: &[u8]) -> Result<Self, String> {
        Self::from_entries(nerf::parse(bytes)?)
    }

    /// Creates cameras from row-major 3×4 matrices.
    pub fn from_numbers(matrices: &[[f64; 12]]) -> Result<Self, String> {
        let create_entry = |(index, rows): (usize, &[f64; 12])| {
            CameraEntry::from_rows(None, rows).map_err(|message| format!("camera {index}: {message}"))
        };
        Self::from_entries(matrices.iter().enumerate().map(create_entry).collect::<ParseResult<_>>()?)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn from_entries(entries: Vec<CameraEntry>) -> ParseResult<Self> {
        match entries.len() {
            0 => Err("contains no cameras; export them again".into()),
            1..=MAX_VIEWS => Ok(Self(entries)),
            count => Err(format!("contains {count} cameras, but the limit is {MAX_VIEWS}; remove some views")),
        }
    }
}
