//! Selects the back end that trains and runs networks.

use dimsight_nn::Backend;
use dimsight_nn::cpu::CpuBackend;

use crate::error::{Error, Result};

/// Returns the CPU back end with the fastest instruction set, or with the one that `DIMSIGHT_SIMD` names.
pub fn select_backend() -> Result<Box<dyn Backend>> {
    let name = std::env::var("DIMSIGHT_SIMD").unwrap_or_default();
    let backend = if name.is_empty() { Ok(CpuBackend::default()) } else { CpuBackend::with_instruction_set(&name) };
    Ok(Box::new(backend.map_err(|cause| {
        Error::invalid_argument(format!("DIMSIGHT_SIMD is invalid: {cause}; unset it, or use one of those"))
            .with_source(cause)
    })?))
}
