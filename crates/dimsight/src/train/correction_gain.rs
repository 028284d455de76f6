//! Selects the scale of a restorer's residual, so that it never lowers the PSNR of the validation patches.

use rayon::prelude::*;

use crate::data::Dataset;
use crate::degrade::Chain;
use crate::preprocess::Preprocessor;
use crate::random;
use crate::score::psnr;

/// The candidate factors on the network's output, which overshoots after a short run. A gain of 0 leaves the initial
/// estimate unchanged.
pub(super) const CORRECTION_GAINS: [f32; 8] = [0.0, 0.03125, 0.0625, 0.125, 0.25, 0.5, 0.75, 1.0];

pub(super) struct PatchPsnr {
    /// The PSNR of the restored patch for each gain.
    pub restored: Vec<f64>,
    /// Whether the degradation left the patch unchanged. No restorer matches its infinite PSNR, so it is not counted.
    pub is_intact: bool,
}

/// Returns whether `preprocessor` raises or keeps the mean PSNR of the patches of `dataset` that `chain` changes.
pub(super) fn preserves_psnr(preprocessor: &Preprocessor, dataset: &Dataset, chain: &Chain) -> bool {
    let measure_improvement = |index| {
        let clean = dataset.load_frame(index).without_outliers();
        let mut input = clean.clone();
        chain.apply(&mut input, &mut random::stream(index as u64, &[random::hash_label("validate")]));
        if clean.values == input.values {
            0.0
        } else {
            -psnr(&clean, &input) + psnr(&clean, &preprocessor.apply(input))
        }
    };
    (0..dataset.len()).into_par_iter().map(measure_improvement).collect::<Vec<_>>().iter().sum::<f64>() >= 0.0
}

/// `psnrs` has a row for each chain.
pub(super) fn compute_mean_psnr(psnrs: &[Vec<PatchPsnr>], gain_index: usize) -> f64 {
    let patches = psnrs.iter().flatten();
    patches.clone().map(|patch| patch.restored[gain_index]).sum::<f64>() / patches.count() as f64
}

/// Returns the index of the best of [`CORRECTION_GAINS`] among those that no chain scores below a gain of 0.
pub(super) fn select_gain_index(psnrs: &[Vec<PatchPsnr>]) -> usize {
    let compute_improvements = |gain_index: usize| {
        psnrs.iter().map(move |row| {
            let degraded_patches = row.iter().filter(|patch| !patch.is_intact);
            degraded_patches.map(|patch| patch.restored[gain_index] - patch.restored[0]).sum::<f64>()
        })
    };
    let compute_total = |gain_index: &usize| compute_improvements(*gain_index).sum::<f64>();
    (0..CORRECTION_GAINS.len())
        .filter(|&gain_index| compute_improvements(gain_index).all(|improvement| improvement >= 0.0))
        .max_by(|a, b| compute_total(a).total_cmp(&compute_total(b)))
        .unwrap_or(0)
}
