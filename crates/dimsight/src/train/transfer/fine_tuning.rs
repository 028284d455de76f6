//! The fine-tuning phase.

use dimsight_nn::{Graph, GraphBuilder, Op, Params};
use nalgebra::DMatrix;

use super::flip_symmetry::select_flipped_classes;
use super::network::TransferPlan;
use super::recipe;
use super::ridge::fit_linear_layer;
use super::teacher::{FeatureExtractor, FeatureLoss, FeatureTargets, Teacher};
use crate::error::Result;
use crate::model::{Flip, Method};
use crate::train::augment::{Augmentation, flip_horizontal};
use crate::train::checkpoint::Checkpointer;
use crate::train::classifier_trainer::{ClassifierTrainer, FitResult};
use crate::train::loader::{DataLoader, SampleId};
use crate::train::training_loop::{InputStage, Objective, StopCondition, TrainingLoop};

/// The maximum number of images to which the new layers are fitted, and whose teacher features are cached.
const MAX_PROBE_IMAGES: usize = 1500;
/// The regression target for the logit of an image's own class.
const TARGET_LOGIT: f32 = 6.0;
const PROJECTION_NAME: &str = "feature_projection";

/// What the pretrained network gives for a sample of the training images.
struct Probe<'a> {
    /// The classifier, with the feature loss's output.
    graph: Graph,
    params: Params,
    feature_loss: Option<FeatureLoss<'a>>,
    flipped_classes: Vec<bool>,
}

impl ClassifierTrainer<'_> {
    /// Fits a new head to the backbone of `plan`, and then trains both.
    pub(in crate::train) fn fine_tune(
        &self,
        plan: &TransferPlan,
        checkpointer: &mut Checkpointer,
    ) -> Result<FitResult> {
        let Self { settings, preprocessor, batch_size, listener, .. } = *self;
        let (chains, (train, real)) = (settings.training_chains(), self.build_training_datasets());
        let create_loader = |purpose: &str| {
            DataLoader::new(&train, &chains, Augmentation::default(), settings.seed, purpose).with_real(real.as_ref())
        };
        let Probe { graph, params, feature_loss, flipped_classes } =
            self.probe_backbone(plan, create_loader("probe"))?;
        let mut loader = create_loader("tune")
            .with_camera_variation(self.camera_variation)
            .with_resized_crops(recipe::MIN_CROP_SCALE)
            .with_flipped_classes(flipped_classes);
        checkpointer.history.uses_horizontal_flip = loader.augmentation.alternate_flip;
        let sample_budget = recipe::compute_sample_budget(plan, loader.epoch_len());
        let first_chains = settings.pretrain_degrade.as_ref().map_or(&chains[..], std::slice::from_ref);
        let initial_preprocessor = recipe::select_initial_preprocessor(plan);
        let training_loop = TrainingLoop {
            name: "training",
            stages: &[
                InputStage {
                    end_progress: recipe::HARSH_DEGRADATION_FRACTION,
                    input_shape: initial_preprocessor.output_shape(),
                    write_input: &|loader, sample, input| {
                        initial_preprocessor.write_input(loader.load_degraded_by(sample, first_chains), input)
                    },
                },
                InputStage {
                    end_progress: recipe::LOW_RESOLUTION_FRACTION,
                    input_shape: initial_preprocessor.output_shape(),
                    write_input: &|loader, sample, input| {
                        initial_preprocessor.write_input(loader.load_degraded(sample), input)
                    },
                },
                InputStage {
                    end_progress: 1.0,
                    input_shape: graph.input_shape(),
                    write_input: &|loader, sample, input| preprocessor.write_input(loader.load_degraded(sample), input),
                },
            ],
            objective: Objective::Classification {
                label_smoothing: recipe::LABEL_SMOOTHING,
                feature_loss: feature_loss.as_ref(),
            },
            stop_condition: StopCondition::new(
                settings.epochs,
                self.compute_deadline(1.0),
                sample_budget,
                &loader,
                batch_size,
            ),
            batch_size,
            schedule: &|point| recipe::compute_learning_rate(point.progress, batch_size, settings.learning_rate),
            seed: settings.seed,
            listener,
        };
        let mut session = self.backend.create_training_session(&graph, &params, &recipe::build_config(plan, &graph))?;
        let select_classifier_params = |trained: Params| {
            let mut params = Params::default();
            params.copy_nodes(&trained, plan.graph.nodes());
            params
        };
        let mut validation_logits = Vec::new();
        let step_count =
            training_loop.run(&mut *session, &mut loader, checkpointer, |session, loader, history, loss| {
                let inference =
                    self.create_session(&plan.graph, select_classifier_params(session.download_params()?))?;
                self.record_validation(&*inference, loader, loss, history, &mut validation_logits)
            })?;
        Ok(FitResult { params: select_classifier_params(session.download_params()?), step_count, validation_logits })
    }

    fn probe_backbone<'a>(&self, plan: &'a TransferPlan, mut loader: DataLoader) -> Result<Probe<'a>> {
        let TransferPlan { preprocessor, graph, teacher: Teacher { graph: teacher_graph, .. }, .. } = plan;
        let samples = loader.next_batch(loader.epoch_len().min(MAX_PROBE_IMAGES));
        let labels: Vec<_> = samples.iter().map(|&sample| loader.label(sample)).collect();
        let extract_columns =
            |extractor: &FeatureExtractor, load_frame: &(dyn Fn(SampleId) -> _ + Sync)| -> Result<_> {
                self.listener.report_count("preparing", 0, 1)?;
                let features = extractor.extract(&samples, load_frame)?;
                Ok(DMatrix::from_vec(features.len() / samples.len(), samples.len(), features))
            };
        let teacher = FeatureExtractor::new(
            &plan.teacher.preprocessor,
            teacher_graph,
            plan.teacher.params.clone(),
            self.backend,
        )?;
        let clean_features = extract_columns(&teacher, &|sample| loader.load_clean(sample))?;
        let class_count = graph.output_shape().channels;
        let flipped_classes = match self.settings.flip {
            Flip::Auto => {
                let flipped = extract_columns(&teacher, &|sample| flip_horizontal(loader.load_clean(sample)))?;
                select_flipped_classes(&clean_features, &flipped, &labels, class_count)
            }
            flip => vec![flip == Flip::On; class_count],
        };

        let (feature_value, mut params) = (graph.output_node().inputs[0], plan.params.clone());
        let feature_name = graph.value_name(feature_value);
        let features = if plan.method == Method::Joint && plan.has_teacher_features {
            // These are the features that the network will learn to give.
            clean_features.clone()
        } else {
            let body = graph.with_outputs(&[feature_name])?;
            let student = FeatureExtractor::new(preprocessor, &body, params.clone().into(), self.backend)?;
            extract_columns(&student, &|sample| loader.load_degraded(sample))?
        };
        let target_logits = DMatrix::from_fn(class_count, labels.len(), |class, index| {
            TARGET_LOGIT * f32::from(class == labels[index])
        });
        fit_linear_layer(&features, &target_logits, &graph.output_node().name, &mut params)?;
        if plan.method != Method::Joint {
            return Ok(Probe { graph: graph.clone(), params, feature_loss: None, flipped_classes });
        }

        let mut builder = GraphBuilder::from_graph(graph);
        let (output, output_value) = if plan.has_teacher_features {
            (feature_name, feature_value)
        } else {
            fit_linear_layer(&features, &clean_features, PROJECTION_NAME, &mut params)?;
            let projection = Op::Linear { out_features: clean_features.nrows() };
            (PROJECTION_NAME, builder.add_node(PROJECTION_NAME, projection, &[feature_value])?)
        };
        let targets = if samples.len() == loader.epoch_len() {
            let pairs = samples.iter().zip(clean_features.as_slice().chunks(clean_features.nrows()));
            FeatureTargets::Cached(pairs.map(|(sample, features)| (sample.dataset_index(), features.into())).collect())
        } else {
            FeatureTargets::Computed(teacher)
        };
        let (center, weight) =
            (clean_features.column_mean().as_slice().into(), recipe::compute_feature_loss_weight(&clean_features));
        let weight = weight * if plan.is_truncated { recipe::TRUNCATED_FEATURE_LOSS_MULTIPLIER } else { 1.0 };
        let feature_loss = Some(FeatureLoss { targets, output: output.into(), center, weight });
        Ok(Probe { graph: builder.finish(&[graph.outputs()[0], output_value])?, params, feature_loss, flipped_classes })
    }
}
