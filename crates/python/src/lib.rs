//! The private extension module `dimsight._native`. The public API is the Python code in `python/dimsight`.

mod call_context;
mod carving;
mod conversion;
mod images;
mod model;
mod study;
mod thread_pool;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use dimsight_cli::keywords::{self, Keywords};
    use pyo3::prelude::*;
    use serde_json::Value;

    use crate::call_context::CallContext;
    #[pymodule_export]
    use crate::carving::Carving;
    use crate::conversion::{InputArray, to_py_error};
    #[pymodule_export]
    use crate::images::{Encoding, check_chain, decode_gradients, degrade_array, read_image};
    #[pymodule_export]
    use crate::model::{EvalResult, Model};
    #[pymodule_export]
    use crate::study::{Study, execute_remote_run};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line in `arguments`, and returns whether it succeeded.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> bool {
        py.detach(|| dimsight_cli::main(arguments)) == ExitCode::SUCCESS
    }

    /// Returns the command's results as a JSON array.
    #[pyfunction]
    fn run_command(name: &str, paths: Vec<OsString>, keywords: Keywords, context: CallContext) -> PyResult<String> {
        context.run(|listener| Ok(Value::Array(keywords::run_command(name, paths, keywords, listener)?).to_string()))
    }

    /// Returns the class name that the library derives from each label.
    #[pyfunction]
    fn to_class_names(labels: InputArray) -> PyResult<Vec<String>> {
        labels.0.to_label_names().map_err(to_py_error)
    }
}
