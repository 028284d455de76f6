//! Reading, degrading, encoding and decoding one image or array.

use std::path::PathBuf;

use dimsight::convert;
use dimsight::data::{Array, ArrayOptions};
use dimsight::degrade::Chain;
use dimsight::frame::{Frame, MIN_PARALLEL_VALUES};
use dimsight::gradient::Encoded;
use dimsight_cli::keywords::{Keywords, parse_keywords};
use dimsight_cli::options::{EncodeOptions, TilingOptions};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::call_context::CallContext;
use crate::conversion::{InputArray, InputImage, OutputArray, to_output_array, to_py_error};
use crate::model::Model;

#[derive(FromPyObject)]
pub enum FileInput {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[pyfunction]
pub fn read_image<'py>(file: FileInput, context: CallContext<'py>) -> PyResult<OutputArray<'py>> {
    let array = context.run_inline(|_| {
        let frame = match file {
            FileInput::Bytes(bytes) => Frame::decode(&bytes),
            FileInput::Path(path) => Frame::read(path),
        }?;
        Ok(Array::from_frame(&frame))
    })?;
    to_output_array(context.py(), array)
}

#[pyfunction]
pub fn check_chain(chain: &str) -> PyResult<()> {
    chain.parse::<Chain>().map(drop).map_err(to_py_error)
}

#[pyfunction]
pub fn degrade_array<'py>(
    array: InputArray,
    chain: &str,
    seed: u64,
    is_single_sample: bool,
    depth: bool,
    range: Option<[f32; 2]>,
    context: CallContext<'py>,
) -> PyResult<OutputArray<'py>> {
    // A small array is processed serially, so it needs no thread pool.
    let is_serial = array.0.shape().iter().product::<usize>() < MIN_PARALLEL_VALUES;
    let apply_chain = || array.0.degrade(&chain.parse()?, seed, ArrayOptions { is_single_sample, depth, range });
    let degraded = if is_serial {
        context.py().detach(apply_chain).map_err(to_py_error)?
    } else {
        context.run_inline(|_| apply_chain())?
    };
    to_output_array(context.py(), degraded)
}

#[pyclass(frozen, module = "dimsight._native")]
pub struct Encoding(convert::Encoding);

#[pymethods]
impl Encoding {
    #[new]
    fn new(keywords: Keywords) -> PyResult<Self> {
        parse_keywords(keywords).and_then(EncodeOptions::to_encoding).map(Self).map_err(to_py_error)
    }

    fn encode_image(&self, image: InputImage, context: CallContext) -> PyResult<Vec<u8>> {
        context.run_inline(|_| self.0.encode(&image.0))
    }
}

/// Returns the stored gradient levels if `levels` is true, and otherwise the restored image.
#[pyfunction]
pub fn decode_gradients<'py>(
    file: FileInput,
    restorer: Option<&Model>,
    levels: bool,
    keywords: Keywords,
    context: CallContext<'py>,
) -> PyResult<OutputArray<'py>> {
    let array = context.run(|_| {
        let encoded = match file {
            FileInput::Bytes(bytes) => Encoded::from_bytes(&bytes),
            FileInput::Path(path) => Encoded::read(&path),
        }?;
        if levels {
            return Ok(Array::from_frame(&encoded.to_level_frame()));
        }
        let restorer = restorer.map(Model::as_restorer).transpose()?;
        let tiling = parse_keywords::<TilingOptions>(keywords)?.to_tiling();
        Ok(Array::from_frame(&dimsight::restore::decode(&encoded, restorer, tiling)?))
    })?;
    to_output_array(context.py(), array)
}
