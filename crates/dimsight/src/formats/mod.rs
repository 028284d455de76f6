//! N-dimensional arrays, and the parsers of NPY, MAT, JSON, XML and text files.

pub(crate) mod array;
pub(crate) mod bytes;
pub(crate) mod json;
pub(crate) mod matlab;
pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod text;
pub(crate) mod xml;
