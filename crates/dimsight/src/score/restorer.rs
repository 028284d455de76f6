//! Scores a restorer on clean images.

use serde::Serialize;

use super::image_quality::{psnr, ssim};
use crate::data::UnlabeledImages;
use crate::data::frame_storage::compute_content_hash;
use crate::data::identity::ImageIdentity;
use crate::degrade::Chain;
use crate::error::{Error, Result, SkippedFile};
use crate::frame::Frame;
use crate::gradient::Encoded;
use crate::model::Restorer;
use crate::progress::Listener;
use crate::random;
use crate::restore::{Tiling, decode};

#[derive(Clone, Debug, Serialize)]
pub struct RestorerEvaluation {
    pub results: Vec<RestorationResult>,
    /// The number of images that were not scored because the restorer was trained on them.
    #[serde(rename = "left_out")]
    pub excluded_count: usize,
    pub skipped: Vec<SkippedFile>,
}

/// The result under one degradation chain.
#[derive(Clone, Debug, Serialize)]
pub struct RestorationResult {
    pub degrade: Chain,
    pub count: usize,
    /// The mean of each metric over the images.
    #[serde(flatten)]
    pub mean: ImageQualityMetrics,
    /// The index and the metrics of each image.
    #[serde(skip)]
    pub per_image: Vec<(usize, ImageQualityMetrics)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ImageQualityMetrics {
    pub mse: f64,
    pub psnr: f64,
    pub ssim: f64,
    /// The PSNR without a restorer: of the degraded image, or of the interpolated block means.
    pub unrestored_psnr: Option<f64>,
    /// The size of the complete gradient file.
    pub bits_per_pixel: Option<f64>,
    /// The size of the gradient file without its header, band lengths and checksum.
    pub content_bits_per_pixel: Option<f64>,
}

/// One image at each stage of degradation and restoration.
pub(crate) struct RestorationSample {
    pub original: Frame,
    pub degraded: Frame,
    pub encoded: Option<Encoded>,
    pub restored: Frame,
}

impl RestorationSample {
    /// The seed is the image's hash, so every restorer gets the same degraded frame.
    pub fn new(restorer: &Restorer, frame: Frame, chain: &Chain) -> Result<Self> {
        let coding = restorer.description().coding;
        let mut rng = random::stream(compute_content_hash(&frame), &[random::hash_label("score")]);
        let original = if coding.is_some() { frame } else { restorer.convert_input(frame)? };
        let mut degraded = original.clone();
        chain.apply(&mut degraded, &mut rng);
        let encoded = coding.map(|coding| Encoded::new(&degraded, coding)).transpose()?;
        let restored = match &encoded {
            Some(encoded) => decode(encoded, Some(restorer), Tiling::Auto)?,
            None => restorer.restore(degraded.clone(), Tiling::Auto)?,
        };
        Ok(Self { original, degraded, encoded, restored })
    }

    fn compute_metrics(&self) -> ImageQualityMetrics {
        let Self { original, degraded, encoded, restored } = self;
        let unrestored = encoded.as_ref().map_or_else(|| Some(degraded.clone()), Encoded::interpolate_block_means);
        let byte_counts = encoded.clone().map(|encoded| (encoded.overhead_bytes(), encoded.into_bytes().len()));
        let to_bits_per_pixel = |byte_count: usize| 8.0 * byte_count as f64 / original.size.pixel_count() as f64;
        ImageQualityMetrics {
            mse: original.mean_squared_error(restored),
            psnr: psnr(original, restored),
            ssim: ssim(original, restored),
            unrestored_psnr: unrestored.map(|frame| psnr(original, &frame)),
            bits_per_pixel: byte_counts.map(|(_, total)| to_bits_per_pixel(total)),
            content_bits_per_pixel: byte_counts.map(|(overhead, total)| to_bits_per_pixel(total - overhead)),
        }
    }
}

impl RestorationResult {
    fn new(chain: &Chain, per_image: Vec<(usize, ImageQualityMetrics)>) -> Self {
        let compute_mean = |get_metric: fn(&ImageQualityMetrics) -> Option<f64>| {
            Some(
                per_image.iter().map(|(_, metrics)| get_metric(metrics)).sum::<Option<f64>>()? / per_image.len() as f64,
            )
        };
        let mean = ImageQualityMetrics {
            mse: compute_mean(|metrics| Some(metrics.mse)).unwrap_or_default(),
            psnr: compute_mean(|metrics| Some(metrics.psnr)).unwrap_or_default(),
            ssim: compute_mean(|metrics| Some(metrics.ssim)).unwrap_or_default(),
            unrestored_psnr: compute_mean(|metrics| metrics.unrestored_psnr),
            bits_per_pixel: compute_mean(|metrics| metrics.bits_per_pixel),
            content_bits_per_pixel: compute_mean(|metrics| metrics.content_bits_per_pixel),
        };
        Self { degrade: chain.clone(), count: per_image.len(), mean, per_image }
    }
}

/// Returns one result for each of `chains`, or if that is empty, for each chain that the restorer was trained under.
pub fn evaluate_restorer(
    restorer: &Restorer,
    images: &UnlabeledImages,
    chains: &[Chain],
    listener: &dyn Listener,
) -> Result<RestorerEvaluation> {
    let chains = if chains.is_empty() { &restorer.description().training.degrade } else { chains };
    let (training_hashes, mut identities) = (restorer.training_hashes(), Vec::new());
    let (mut scored, mut skipped) = (Vec::new(), Vec::new());
    for index in 0..images.len() {
        let score_frame = |frame: Frame| {
            let identity = ImageIdentity::from_image(images, index, &frame);
            let chains = if training_hashes.is_certain_match(&identity) { &[] } else { chains };
            let metrics = chains
                .iter()
                .map(|chain| Ok(RestorationSample::new(restorer, frame.clone(), chain)?.compute_metrics()));
            metrics.collect::<Result<Vec<_>>>().map(|metrics| (identity, metrics))
        };
        match images.load_frame(index).and_then(score_frame) {
            Ok((identity, metrics)) => {
                identities.push(identity);
                scored.push((index, metrics));
            }
            Err(error) => skipped.push(SkippedFile { file: images.name(index), reason: error.reason() }),
        }
        listener.report_count("scoring", index + 1, images.len())?;
    }
    let mut is_training_image = training_hashes.find_matches(&identities).into_iter();
    scored.retain(|_| is_training_image.next() == Some(false));
    let excluded_count = identities.len() - scored.len();
    if scored.is_empty() {
        return Err(Error::invalid_data(match skipped.first() {
            Some(first) => format!("none of {} images can be scored; {first}", images.len()),
            None => format!("the restorer trained on all {excluded_count} of these images; score it on others"),
        }));
    }
    let results = chains.iter().enumerate().map(|(chain_index, chain)| {
        RestorationResult::new(chain, scored.iter().map(|(index, metrics)| (*index, metrics[chain_index])).collect())
    });
    Ok(RestorerEvaluation { results: results.collect(), excluded_count, skipped })
}
