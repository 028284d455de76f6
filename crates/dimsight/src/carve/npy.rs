//! Voxels as NPY files, and recognition of those files for the overwrite check.

use std::path::Path;

use super::voxels::Voxels;
use crate::formats::npy::encode_bool_array;
use crate::fs::read_prefix;

/// The magic string and version 1.0, which precede the header's 16-bit length.
const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const DICTIONARY_OFFSET: usize = MAGIC.len() + 2;
const MAX_HEADER_LENGTH: usize = 256;
/// The end of the header's dictionary in the current version and in 0.3.0. NumPy writes `), }`, so its files do not
/// match.
const DICTIONARY_SUFFIXES: [&str; 2] = [", ), }", ")}"];

impl Voxels {
    /// Returns an NPY file of booleans, indexed by x, y and z.
    pub fn to_npy(&self) -> Vec<u8> {
        let resolution = self.resolution();
        let rows = self.occupancy_words.chunks_exact(self.grid.words_per_row());
        let values = rows.flat_map(|row| (0..resolution).map(move |z| row[z / 64] >> (z % 64) & 1 == 1));
        encode_bool_array(&[resolution; 3], values)
    }
}

/// Returns whether `Voxels::to_npy` produced the file at `path`, in this version or in 0.3.0.
pub(super) fn is_generated_npy(path: &Path) -> bool {
    let prefix = read_prefix(path, MAX_HEADER_LENGTH);
    let Some(&[low, high, ..]) = prefix.strip_prefix(MAGIC) else { return false };
    let data_offset = DICTIONARY_OFFSET + usize::from(u16::from_le_bytes([low, high]));
    let Some(dictionary) = prefix.get(DICTIONARY_OFFSET..data_offset) else { return false };
    let cell_count = path.metadata().map_or(0, |metadata| metadata.len()).saturating_sub(data_offset as u64);
    let resolution = (cell_count as f64).cbrt().round() as u64;
    let expected_start =
        format!("{{'descr': '|b1', 'fortran_order': False, 'shape': ({resolution}, {resolution}, {resolution}");
    let suffix = dictionary.trim_ascii_end().strip_prefix(expected_start.as_bytes());
    DICTIONARY_SUFFIXES.iter().any(|expected| suffix == Some(expected.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::carve::voxels::{Bounds, VoxelGrid};

    fn create_voxels(resolution: usize) -> Voxels {
        let grid = VoxelGrid { bounds: Bounds::new([0.0, 0.0, 0.0, 1.0, 1.0, 1.0]).unwrap(), resolution };
        Voxels { grid, occupancy_words: vec![0; resolution.pow(2) * grid.words_per_row()] }
    }

    /// Returns a file of 8×8×8 cells with the 128-byte header of version 0.3.0 and NumPy.
    fn create_file(dictionary_suffix: &str) -> Vec<u8> {
        let dictionary = format!("{{'descr': '|b1', 'fortran_order': False, 'shape': (8, 8, 8{dictionary_suffix}");
        [b"\x93NUMPY\x01\x00\x76\x00", format!("{dictionary:117}\n").as_bytes(), &[0; 512]].concat()
    }

    fn is_replaceable(bytes: &[u8]) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        is_generated_npy(file.path())
    }

    #[test]
    fn to_npy_writes_cells_in_xyz_order() {
        let mut voxels = create_voxels(70);
        voxels.occupancy_words[(70 + 2) * 2 + 1] = 1 << 3;
        let bytes = voxels.to_npy();
        let cells = &bytes[bytes.len() - 70usize.pow(3)..];
        let occupied: Vec<usize> = (0..cells.len()).filter(|&index| cells[index] != 0).collect();
        assert_eq!(occupied, [(70 + 2) * 70 + 67]);
    }

    #[test]
    fn current_files_are_replaceable() {
        for resolution in [2, 10, 100] {
            assert!(is_replaceable(&create_voxels(resolution).to_npy()), "resolution {resolution}");
        }
    }

    #[test]
    fn files_of_version_0_3_0_are_replaceable() {
        assert!(is_replaceable(&create_file(")}")));
    }

    #[test]
    fn numpy_and_truncated_files_are_not_replaceable() {
        assert!(!is_replaceable(&create_file("), }")));
        for length in [9, 64, 200] {
            assert!(!is_replaceable(&create_file(")}")[..length]), "length {length}");
        }
    }
}
