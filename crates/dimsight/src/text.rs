//! Escaping, normalization and ordering of file and class names.

use std::ffi::OsStr;

use unicode_normalization::UnicodeNormalization;

/// Converts a file name or path to text. Each byte that is not UTF-8 becomes `\xNN`, so that distinct names stay distinct.
pub(crate) fn escape_name(name: impl AsRef<OsStr>) -> String {
    let chunks = name.as_ref().as_encoded_bytes().utf8_chunks();
    chunks.fold(String::new(), |mut text, chunk| {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
        text
    })
}

/// Returns the composed form. macOS stores file names decomposed, and both forms look the same.
pub(crate) fn normalize_nfc(name: &str) -> String {
    if name.is_ascii() { name.into() } else { name.nfc().collect() }
}

/// Returns a key that is equal for names that differ only in letter case or Unicode normalization form.
pub(crate) fn fold_case(name: &str) -> String {
    normalize_nfc(name).to_lowercase()
}

/// Returns a key that sorts 2 before 10.
pub(crate) fn natural_sort_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let compute_part_key = |part: &[u8]| match part[0].is_ascii_digit() {
        true => {
            let digits = &part[part.iter().take_while(|&&digit| digit == b'0').count()..];
            (digits.len(), digits.to_vec())
        }
        false => (usize::MAX, part.to_vec()),
    };
    name.as_bytes()
        .chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit())
        .map(compute_part_key)
        .collect()
}
