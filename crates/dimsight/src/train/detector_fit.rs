//! Fits the out-of-distribution detector of a trained classifier.

use dimsight_nn::{Graph, Params};
use rayon::prelude::*;

use super::camera::CameraVariation;
use super::classifier_trainer::ClassifierTrainer;
use super::net::Net;
use super::sampling::{sample_each_class, sample_evenly};
use super::settings::Settings;
use crate::data::{Dataset, DatasetSplits};
use crate::degrade::Chain;
use crate::detector::{Detector, DifferenceSums, InputLimits, PrototypeLayout, Prototypes, find_feature_node};
use crate::error::Result;
use crate::frame::Frame;
use crate::preprocess::Preprocessor;
use crate::random;

const MAX_IMAGES: usize = 1000;
/// With many classes, each prototype still averages this many images.
const MIN_IMAGES_PER_PROTOTYPE: usize = 10;
const MAX_PROTOTYPES_PER_CLASS: usize = 4;
/// The features of a complete backbone also describe backgrounds and poses, which a few prototypes cannot cover but a
/// subspace can. The fewer features of other networks have too little room outside of one.
const MIN_FEATURES_PER_DIMENSION: usize = 8;
const MIN_SUBSPACE_FEATURES: usize = 512;
/// A much larger subspace also contains plain textures.
const MIN_SUBSPACE_RANK: usize = 24;
/// With fewer held-out images, no threshold on the features is reliable.
const MIN_HELD_OUT_IMAGES: usize = 10;

impl ClassifierTrainer<'_> {
    pub fn fit_detector(&self, graph: &Graph, params: &Params) -> Result<Option<Detector>> {
        if !Detector::is_fitted_for(graph) {
            return Ok(None);
        }
        let Self { splits: DatasetSplits { train, validation, real, .. }, settings, preprocessor, .. } = *self;
        let (chains, identity) = (settings.resolve_chains(), [Chain::default()]);
        let max_class_size = (MAX_IMAGES / train.classes().len()).max(MIN_IMAGES_PER_PROTOTYPE);
        let simulate = |dataset| DegradedSample { dataset, variation: self.camera_variation, chains: &chains };
        let keep_clean = |dataset| DegradedSample { dataset, variation: None, chains: &identity };
        let mut training = vec![simulate(sample_each_class(train, max_class_size))];
        training.extend(real.iter().map(|real| keep_clean(sample_each_class(real, max_class_size))));
        let held_out = sample_evenly(validation, MAX_IMAGES);
        let held_out = if real.is_some() { keep_clean(held_out) } else { simulate(held_out) };
        // A sensor that is better than the simulated one must stay within the limits too.
        let clean = keep_clean(sample_evenly(train, MAX_IMAGES / 4));
        let input_limits = fit_input_limits(training.iter().chain([&held_out, &clean]), preprocessor);
        let Some(node) = find_feature_node(graph).filter(|_| validation.len() >= MIN_HELD_OUT_IMAGES) else {
            return Ok(Some(Detector { input_limits, prototypes: None }));
        };
        let session = self.create_session(&graph.with_outputs(&[&node.name])?, params.clone())?;
        let compute_features = |sample: &DegradedSample| {
            Ok(session
                .run(sample.dataset.len(), &|index, input| preprocessor.write_input(sample.load_frame(index), input))?)
        };
        let features = training.iter().map(compute_features).collect::<Result<Vec<_>>>()?.concat();
        let (labels, feature_count) =
            (training.iter().flat_map(|sample| sample.dataset.labels()), node.output_shape.channels);
        let prototypes = Prototypes::fit(
            &labels.zip(features.chunks(feature_count)).collect::<Vec<_>>(),
            &compute_features(&held_out)?.chunks(feature_count).collect::<Vec<_>>(),
            select_layout(settings, train.classes().len(), feature_count),
        );
        Ok(Some(Detector { input_limits, prototypes: Some(prototypes) }))
    }
}

fn select_layout(settings: &Settings, class_count: usize, feature_count: usize) -> PrototypeLayout {
    let max_rank = MIN_SUBSPACE_RANK.max(class_count);
    if settings.budget.is_set() || settings.net == Net::Micro {
        PrototypeLayout::select_compact(class_count, feature_count)
    } else if feature_count >= MIN_SUBSPACE_FEATURES.max(MIN_FEATURES_PER_DIMENSION * max_rank) {
        PrototypeLayout::Subspace { max_rank }
    } else {
        PrototypeLayout::Clusters { max_per_class: MAX_PROTOTYPES_PER_CLASS }
    }
}

/// Images with the color responses and degradations of training, so that the detector accepts such cameras.
struct DegradedSample<'a> {
    dataset: Dataset,
    variation: Option<&'a CameraVariation>,
    chains: &'a [Chain],
}

impl DegradedSample<'_> {
    fn load_frame(&self, index: usize) -> Frame {
        let mut frame = self.dataset.load_frame(index).without_outliers();
        let mut rng = random::stream(self.dataset.content_hash(index), &[random::hash_label("detector")]);
        CameraVariation::degrade(self.variation, &mut frame, &self.chains[index % self.chains.len()], &mut rng);
        frame
    }
}

fn fit_input_limits<'a>(
    samples: impl Iterator<Item = &'a DegradedSample<'a>>,
    preprocessor: &Preprocessor,
) -> Vec<InputLimits> {
    let mut sums_by_frame: Vec<Vec<_>> = Vec::new();
    for sample in samples {
        sums_by_frame.par_extend((0..sample.dataset.len()).into_par_iter().map(|index| {
            let input = preprocessor.apply(sample.load_frame(index));
            input.planes().map(|plane| DifferenceSums::from_plane(plane, input.size.width)).collect()
        }));
    }
    let fit_channel = |channel| InputLimits::fit(&sums_by_frame.iter().map(|sums| sums[channel]).collect::<Vec<_>>());
    (0..preprocessor.output_shape().channels).map(fit_channel).collect()
}
