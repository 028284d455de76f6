//! Conversions between Python and Rust values. `_inputs.py` normalizes user input to the types that are read here.

use std::io;
use std::path::PathBuf;

use dimsight::data::{Array, Arrays, Data, Image, Images, Labelled};
use dimsight::error::Error;
use numpy::ndarray::ArrayD;
use numpy::prelude::*;
use numpy::{PyArray, PyArray1, PyArrayDyn, PyUntypedArray};
use pyo3::exceptions::{PyFloatingPointError, PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

/// The NumPy type string of `uint8`, which is converted without calling Python methods.
const U8_DTYPE: &str = "<u1";

pub fn to_py_error(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        // PyO3 selects the subclass of `OSError` from the error kind.
        Error::Io { source, .. } => io::Error::new(source.kind(), message).into(),
        Error::Diverged(_) => PyFloatingPointError::new_err(message),
        Error::Cancelled => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

pub type OutputArray<'py> = Bound<'py, PyAny>;

pub fn to_output_array(py: Python<'_>, array: Array) -> PyResult<OutputArray<'_>> {
    let (dtype, shape, bytes) = array.into_numpy();
    if dtype == U8_DTYPE {
        let array = ArrayD::from_shape_vec(shape, bytes).expect("the shape matches the element count");
        return Ok(PyArray::from_owned_array(py, array).into_any());
    }
    PyArray1::from_vec(py, bytes).call_method1("view", (dtype,))?.call_method1("reshape", (shape,))
}

/// Defines a newtype that implements `FromPyObject` by evaluating `$body`.
macro_rules! define_extractor {
    ($name:ident($inner:ty), $value:ident => $body:expr) => {
        pub struct $name(pub $inner);

        impl<'py> FromPyObject<'_, 'py> for $name {
            type Error = PyErr;

            fn extract($value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                Ok(Self($body))
            }
        }
    };
}

// The bytes are copied, since other Python threads may modify the array while the job runs.
define_extractor!(InputArray(Array), value => {
    let shape = value.cast::<PyUntypedArray>()?.shape().to_vec();
    let (dtype, bytes) = match value.cast::<PyArrayDyn<u8>>() {
        Ok(array) if array.is_c_contiguous() => (U8_DTYPE.into(), array.to_vec()?),
        _ => {
            let dtype: String = value.getattr("dtype")?.getattr("str")?.extract()?;
            (dtype, value.call_method0("tobytes")?.extract::<&[u8]>()?.to_vec())
        }
    };
    Array::from_numpy(&dtype, shape, bytes).map_err(to_py_error)?
});

define_extractor!(InputImage(Image), value => match value.is_instance_of::<PyUntypedArray>() {
    true => Image::Pixels(value.extract::<InputArray>()?.0),
    false => Image::File(value.extract()?),
});

define_extractor!(InputImages(Images), value => match value.is_instance_of::<PyList>() {
    true => Images::List(to_image_list(value.extract()?)),
    false => Images::Batch(value.extract::<InputArray>()?.0),
});

define_extractor!(InputData(Data), value => {
    if value.is_instance_of::<PyString>() {
        Data::Path(value.extract::<PathBuf>()?)
    } else if value.is_instance_of::<PyDict>() {
        let InputSplits { train, validation, test } = value.extract()?;
        let (validation, test) = (validation.map(to_labeled), test.map(to_labeled));
        Data::Labelled(Arrays { train: to_labeled(train), validation, test, classes: None }.into())
    } else {
        Data::Unlabelled(value.extract::<InputImages>()?.0)
    }
});

/// The images, labels and groups of one split.
type InputSplit = (InputImages, InputArray, Option<InputArray>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct InputSplits {
    train: InputSplit,
    validation: Option<InputSplit>,
    test: Option<InputSplit>,
}

fn to_labeled((images, labels, groups): InputSplit) -> Labelled<Images> {
    Labelled { images: images.0, labels: labels.0, groups: groups.map(|groups| groups.0) }
}

pub fn to_image_list(images: Vec<InputImage>) -> Vec<Image> {
    images.into_iter().map(|image| image.0).collect()
}
