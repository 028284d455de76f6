//! Selects an instruction set, and creates sessions that use it.

use std::sync::Arc;

use dimsight_kernels::SimdLevel;

use super::inference::CpuInferenceSession;
use super::quantized::CpuQuantizedSession;
use super::single_image::SingleImageExecutor;
use super::training::CpuTrainingSession;
use crate::backend::{Backend, InferenceSession, SessionLifetime, TrainingConfig, TrainingSession};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::params::Params;
use crate::passes::fuse_for_inference;
use crate::quantization::QuantizedGraph;

/// Runs networks with SIMD kernels on the current rayon thread pool.
#[derive(Clone, Copy, Debug)]
pub struct CpuBackend {
    simd: SimdLevel,
    allows_bf16: bool,
}

impl Default for CpuBackend {
    /// Uses the fastest instruction set of this CPU.
    fn default() -> Self {
        Self { simd: SimdLevel::detect_fastest(), allows_bf16: true }
    }
}

impl CpuBackend {
    /// Returns a back end for each instruction set of this CPU, fastest first. All their arithmetic is `f32`.
    pub fn list_available() -> Vec<Self> {
        SimdLevel::detect_available().into_iter().map(|simd| Self { simd, allows_bf16: false }).collect()
    }

    /// Returns the entry of [`Self::list_available`] that has this name.
    pub fn with_instruction_set(name: &str) -> Result<Self> {
        let available = Self::list_available();
        available.iter().copied().find(|backend| backend.instruction_set() == name).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|backend| backend.instruction_set()).collect();
            Error::new(ErrorKind::Unsupported, format!("this CPU has {}, but not {name:?}", names.join(", ")))
        })
    }

    pub fn instruction_set(&self) -> &'static str {
        self.simd.name()
    }
}

impl Backend for CpuBackend {
    fn batch_alignment(&self) -> usize {
        self.simd.lanes()
    }

    fn create_inference_session(
        &self,
        graph: &Graph,
        params: Arc<Params>,
        lifetime: SessionLifetime,
    ) -> Result<Box<dyn InferenceSession>> {
        params.validate(graph)?;
        let graph = graph.with_outputs(&[&graph.output_node().name])?;
        Ok(Box::new(CpuInferenceSession::new(self.simd, &graph, params, lifetime)))
    }

    fn create_quantized_session(&self, graph: Arc<QuantizedGraph>) -> Result<Box<dyn InferenceSession<u8, i32>>> {
        Ok(Box::new(CpuQuantizedSession::new(self.simd, graph)))
    }

    fn create_tracing_session(
        &self,
        graph: &Graph,
        params: &Params,
    ) -> Result<Box<dyn InferenceSession<f32, Vec<f32>>>> {
        params.validate(graph)?;
        Ok(Box::new(SingleImageExecutor::new(self.simd, &fuse_for_inference(graph), params, None)))
    }

    fn create_training_session(
        &self,
        graph: &Graph,
        params: &Params,
        config: &TrainingConfig,
    ) -> Result<Box<dyn TrainingSession>> {
        let simd = if self.allows_bf16 && config.allows_reduced_precision { self.simd.with_bf16() } else { self.simd };
        Ok(Box::new(CpuTrainingSession::new(simd, graph, params, config)?))
    }
}
