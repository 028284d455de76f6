//! The single-threaded matrix routines that convolutions and linear layers are built on.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod dispatch;
mod f32;
mod layout;
mod packed;
mod sparse;
mod view;

pub(crate) use self::f32::Gemm;
pub(crate) use layout::{add_row_vectors, copy_vectors, transpose};
pub(crate) use packed::PackedMatrix;
pub(crate) use sparse::SparseMatrix;
pub(crate) use view::{MatrixView, StridedMatrixView};
