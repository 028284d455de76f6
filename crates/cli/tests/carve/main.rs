//! Tests of `dimsight carve` on rendered views of a known solid.

mod cameras;
mod inputs;
mod masks;
mod outputs;
mod shapes;
mod synthetic_scene;
