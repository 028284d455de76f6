//! The input and result types of the decoders of all image formats.

use std::io::{BufRead, Seek};

/// The error is the decoding library's, or a description of the defect. `ImageFileDecoder` converts it to an `Error`.
pub(super) type DecodeResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
pub(super) type DecoderInput<'a> = Box<dyn SeekableRead + 'a>;

pub(super) trait SeekableRead: BufRead + Seek {}
impl<T: BufRead + Seek> SeekableRead for T {}
