//! Convolution of one image, vectorized over channels. Feature maps are in row, column, channel order.

mod depthwise;
mod direct;
mod epilogue;
mod float;
mod integer;
mod packed_weights;
mod panel;
#[cfg(test)]
mod tests;
mod transform;
mod winograd;

pub use float::SingleImageConv;
pub use integer::IntegerConv;
