//! An inference session on the CPU, which chooses between the batched and the single-image executor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use dimsight_kernels::SimdLevel;

use super::batch_executor::BatchExecutor;
use super::channels_last::run_per_sample;
use super::plan::ExecutionPlan;
use super::single_image::SingleImageExecutor;
use crate::backend::{InferenceSession, SessionLifetime};
use crate::error::Result;
use crate::graph::Graph;
use crate::loss::TensorWriter;
use crate::params::Params;
use crate::passes::{FusedGraph, fuse_for_inference};

/// Feature maps of about this total size stay in the last-level cache.
const TARGET_BATCH_BYTES: usize = 32 << 20;
const MAX_BATCH_SIZE: usize = 256;

/// Each executor is prepared when it is first needed.
pub(super) struct CpuInferenceSession {
    simd: SimdLevel,
    fused: FusedGraph,
    params: Arc<Params>,
    lifetime: SessionLifetime,
    bytes_per_sample: usize,
    /// A call removes the executor while it runs, so that concurrent calls never wait for each other.
    idle_batch_executor: Mutex<Option<BatchExecutor>>,
    has_run_batched: AtomicBool,
    single_image_executor: OnceLock<SingleImageExecutor>,
}

impl CpuInferenceSession {
    pub fn new(simd: SimdLevel, graph: &Graph, params: Arc<Params>, lifetime: SessionLifetime) -> Self {
        Self {
            simd,
            fused: fuse_for_inference(graph),
            params,
            lifetime,
            bytes_per_sample: graph.estimate_activation_bytes(),
            idle_batch_executor: Mutex::default(),
            has_run_batched: AtomicBool::new(false),
            single_image_executor: OnceLock::new(),
        }
    }

    fn run_batched(&self, sample_count: usize, write_input: TensorWriter) -> Vec<f32> {
        self.has_run_batched.store(true, Ordering::Relaxed);
        let lock_idle = || self.idle_batch_executor.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = lock_idle().take();
        let mut executor = idle.unwrap_or_else(|| {
            BatchExecutor::new(self.simd, ExecutionPlan::for_inference(self.simd, &self.fused, &self.params))
        });
        let (mut outputs, max_batch_size) = (Vec::new(), self.preferred_batch_size());
        for start in (0..sample_count).step_by(max_batch_size) {
            let batch_size = max_batch_size.min(sample_count - start);
            for output in
                executor.forward(&self.params, batch_size, &|index, input| write_input(start + index, input), 0)
            {
                outputs.extend(output.to_nchw());
                executor.pool.recycle(output);
            }
        }
        *lock_idle() = Some(executor);
        outputs
    }

    fn run_per_image(&self, sample_count: usize, write_input: TensorWriter) -> Vec<f32> {
        let executor = self.single_image_executor.get().unwrap_or_else(|| {
            // Preparation runs on the thread pool, which may meanwhile start another call. It must not hold the lock.
            let expected_count = (self.lifetime == SessionLifetime::Transient).then_some(sample_count);
            let executor = SingleImageExecutor::new(self.simd, &self.fused, &self.params, expected_count);
            self.single_image_executor.get_or_init(|| executor)
        });
        run_per_sample(self.fused.input_shape, sample_count, write_input, |input| executor.compute_output(&input))
    }
}

impl InferenceSession for CpuInferenceSession {
    fn preferred_batch_size(&self) -> usize {
        let cached_count = (TARGET_BATCH_BYTES / self.bytes_per_sample).clamp(1, MAX_BATCH_SIZE);
        cached_count.next_multiple_of(self.simd.lanes() * rayon::current_num_threads())
    }

    fn run(&self, sample_count: usize, write_input: TensorWriter) -> Result<Vec<f32>> {
        let leaves_lanes_empty = (1..=self.simd.lanes() / 2).contains(&sample_count);
        // The last chunk of a large job does not repay the preparation of a second executor.
        let is_last_chunk = self.lifetime == SessionLifetime::Transient && self.has_run_batched.load(Ordering::Relaxed);
        Ok(if leaves_lanes_empty && !is_last_chunk {
            self.run_per_image(sample_count, write_input)
        } else {
            self.run_batched(sample_count, write_input)
        })
    }
}
