//! The second part of the `demo` job: a few hundred photos, and a camera that is known only from unlabeled frames.

use crate::backend::select_backend;
use crate::data::{Dataset, DatasetSplits, load_sample_dataset};
use crate::degrade::Chain;
use crate::error::Result;
use crate::predictor::Predictor;
use crate::progress::Listener;
use crate::score::{degrade_sample, evaluate};
use crate::sensor::fit_chain;
use crate::train::{CheckpointFile, Settings, train};

/// A dim, hazy and defocused camera. Training sees only its frames.
const CAMERA_CHAIN: &str = "blur:1,vignette:0.4,gamma:1.3,gain:0.6,offset:25,fixed-pattern:3,sensor-noise:3:9";
const PHOTO_COUNT: usize = 500;
const FRAME_COUNT: usize = 36;
const EPOCH_COUNT: usize = 20;

pub struct CameraDemoResult {
    pub photo_count: usize,
    pub frame_count: usize,
    pub fitted_chain: Chain,
    /// The top-1 on the test images through the camera, after training on the photos as they are.
    pub unfitted_top1: f64,
    /// The same after training under `fitted_chain`.
    pub fitted_top1: f64,
}

pub fn run_camera_demo(listener: &dyn Listener) -> Result<CameraDemoResult> {
    let (sample, camera_chain, backend) = (load_sample_dataset()?, CAMERA_CHAIN.parse()?, select_backend()?);
    let test_split = sample.test.as_ref().expect("the sample has a test split");
    let indices: Vec<_> = (0..PHOTO_COUNT + FRAME_COUNT).collect();
    let (photos, scenes) = (sample.train.subset(&indices[..PHOTO_COUNT]), &indices[PHOTO_COUNT..]);
    let pixels =
        scenes.iter().flat_map(|&index| degrade_sample(&sample.train, index, &camera_chain).to_interleaved_bytes());
    let frames = Dataset::from_unlabeled(*photos.format(), pixels.collect());
    let fitted_chain = fit_chain(&frames, &photos)?;
    let splits = DatasetSplits { train: photos, ..sample.clone() };
    let train_and_score = |task: &str, chain: &Chain| -> Result<f64> {
        let settings = Settings { degrade: vec![chain.clone()], epochs: Some(EPOCH_COUNT), ..Settings::default() };
        let model = train(&splits, &settings, &*backend, &CheckpointFile::default(), &listener.with_task(task))?.model;
        let chains = std::slice::from_ref(&camera_chain);
        Ok(evaluate(&Predictor::for_one_job(&model)?, test_split, None, chains, listener)?.results[0].top1)
    };
    Ok(CameraDemoResult {
        photo_count: splits.train.len(),
        frame_count: frames.len(),
        unfitted_top1: train_and_score("training on a few photos", &Chain::default())?,
        fitted_top1: train_and_score("training for the fitted camera", &fitted_chain)?,
        fitted_chain,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::progress::SILENT;

    #[test]
    fn fitted_chain_improves_accuracy_on_the_camera() {
        let CameraDemoResult { unfitted_top1, fitted_top1, .. } = run_camera_demo(SILENT).unwrap();
        assert!(fitted_top1 > 65.0 && fitted_top1 > unfitted_top1 + 15.0, "{fitted_top1} against {unfitted_top1}");
    }
}
