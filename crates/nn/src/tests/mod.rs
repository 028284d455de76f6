//! Tests of the public interface, and of the CPU back end.

mod cpu;
mod graph;
