//! Training runs on subsets of the embedded sample.

use super::net::FULL_WIDTH_MIN_IMAGES;
use super::plan::{NetworkPlan, TrainingPlan};
use super::{CheckpointFile, Settings, train};
use crate::backend::select_backend;
use crate::data::{Dataset, DatasetSplits, load_sample_dataset};
use crate::model::Model;
use crate::predictor::Predictor;
use crate::progress::SILENT;
use crate::score::{ClassificationMetrics, evaluate};

/// Keeps the first `count` images of each `(label, count)`.
fn select_images(dataset: &Dataset, counts: &[(usize, usize)]) -> Dataset {
    let find_indices = |&(label, count): &(usize, usize)| {
        (0..dataset.len()).filter(move |&index| dataset.label(index) == label).take(count)
    };
    dataset.subset(&counts.iter().flat_map(find_indices).collect::<Vec<_>>())
}

fn load_subset(train_counts: &[(usize, usize)], validation_counts: &[(usize, usize)]) -> DatasetSplits {
    let splits = load_sample_dataset().unwrap();
    let test_counts: Vec<_> = train_counts.iter().map(|&(label, _)| (label, usize::MAX)).collect();
    DatasetSplits {
        train: select_images(&splits.train, train_counts),
        validation: select_images(&splits.validation, validation_counts),
        test: splits.test.as_ref().map(|test| select_images(test, &test_counts)),
        ..splits
    }
}

fn train_with_settings(splits: &DatasetSplits, settings: &Settings) -> Model {
    train(splits, settings, &*select_backend().unwrap(), &CheckpointFile::default(), SILENT).unwrap().model
}

fn train_model(splits: &DatasetSplits, chain: &str) -> Model {
    train_with_settings(
        splits,
        &Settings { degrade: vec![chain.parse().unwrap()], epochs: Some(12), ..Settings::default() },
    )
}

fn score_model(model: &Model, dataset: &Dataset, chain: &str) -> ClassificationMetrics {
    let predictor = Predictor::for_one_job(model).unwrap();
    evaluate(&predictor, dataset, None, &[chain.parse().unwrap()], SILENT).unwrap().results.remove(0)
}

#[test]
fn progressive_resizing_applies_only_to_large_datasets() {
    let small = load_sample_dataset().unwrap();
    let repeated_indices: Vec<_> = (0..small.train.len()).cycle().take(FULL_WIDTH_MIN_IMAGES).collect();
    let large = DatasetSplits { train: small.train.subset(&repeated_indices), ..small.clone() };
    let settings = Settings { epochs: Some(1), ..Settings::default() };
    let find_initial_width = |splits| {
        let plan = TrainingPlan::new(splits, &settings, &*select_backend().unwrap(), SILENT).unwrap();
        let NetworkPlan::Scratch(plan) = plan.network else { panic!("tiny frames get no backbone") };
        plan.low_resolution_preprocessor.map(|preprocessor| preprocessor.output_shape().width)
    };
    assert_eq!([find_initial_width(&small), find_initial_width(&large)], [None, Some(21)]);

    let model = train_with_settings(&large, &settings);
    assert_eq!(model.graph().input_shape().width, 28);
    assert!(model.description.training.history.last().unwrap().validation_top1.unwrap() > 70.0);
}

#[test]
fn blur_model_tolerates_noise_unless_the_chain_excludes_it() {
    let splits = load_subset(&[(0, 100), (2, 100), (4, 100), (6, 100)], &[]);
    let measure_top1_loss = |chain: &str| {
        let (model, test) = (train_model(&splits, chain), splits.test.as_ref().unwrap());
        score_model(&model, test, "blur:2").top1 - score_model(&model, test, "blur:2,noise:2").top1
    };
    assert!(measure_top1_loss("blur:2") < 5.0);
    assert!(measure_top1_loss("blur:2,noise:0") > 15.0);
}

#[test]
fn rare_class_is_recalled_without_validation_images_of_it() {
    for validation_counts in [&[(0, 50)][..], &[]] {
        let splits = load_subset(&[(0, 440), (6, 22)], validation_counts);
        let metrics = score_model(&train_model(&splits, "none"), splits.test.as_ref().unwrap(), "none");
        let recalls = [0, 6].map(|label| metrics.classes[label].recall.unwrap());
        assert!(recalls.iter().all(|&recall| recall >= 55.0), "{recalls:?}");
    }
}

#[test]
fn validation_metrics_describe_the_corrected_model() {
    let splits = load_subset(&[(2, 200), (4, 10)], &[(2, 50), (4, 20)]);
    let model = train_model(&splits, "none");
    let (metadata, expected) = (&model.description.training, score_model(&model, &splits.validation, "none"));
    assert!(metadata.logit_offsets.as_ref().unwrap()[4] > 0.0);
    assert_eq!(metadata.validation_top1(), Some(expected.top1 as f32));
    let validation = metadata.validation.as_ref().unwrap();
    assert_eq!((validation.count, validation.interval), (expected.count, Some(expected.top1_interval)));
    assert_eq!(validation.balanced_accuracy, Some(expected.balanced_accuracy));
    assert!(metadata.describe_validation().unwrap().ends_with("over 2 of 10 classes"));
}
