//! The subset of Fashion-MNIST that is embedded in the binary. Its credit and license are in `assets/fashion-mnist/`.

use std::path::Path;

use super::readers::idx;
use super::validation_split::split_validation;
use super::{Dataset, DatasetSplits};
use crate::error::Result;

macro_rules! include_asset {
    ($name:literal) => {
        (
            Path::new(concat!("fashion-mnist/", $name)),
            &include_bytes!(concat!("../../assets/fashion-mnist/", $name))[..],
        )
    };
}

/// Loads gray 28×28 images of ten kinds of clothing: 4,500 for training, 500 for validation and 1,000 for testing.
pub fn load_sample_dataset() -> Result<DatasetSplits> {
    let all = decode_asset(include_asset!("train-images-idx3-ubyte.gz"), include_asset!("train-labels-idx1-ubyte.gz"))?;
    let test = decode_asset(include_asset!("t10k-images-idx3-ubyte.gz"), include_asset!("t10k-labels-idx1-ubyte.gz"))?;
    let (train, validation) = split_validation(&all, 0);
    Ok(DatasetSplits { train, validation, test: Some(test), real: None, sensor: None, skipped: Vec::new() })
}

fn decode_asset(images: (&Path, &[u8]), labels: (&Path, &[u8])) -> Result<Dataset> {
    let classes = include_str!("../../assets/fashion-mnist/classes.txt").lines().map(String::from).collect();
    Ok(idx::decode(images, labels, Some(classes))?.into_dataset())
}
