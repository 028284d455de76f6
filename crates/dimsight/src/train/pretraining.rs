//! Degradation-robust pre-training, which is the first phase of Algorithm 1 in Cheng et al.

use dimsight_nn::{Activation, Graph, Node, Op, Optimizer, ParamKind, Params};

use super::checkpoint::Checkpointer;
use super::classifier_trainer::ClassifierTrainer;
use super::loader::DataLoader;
use super::param_groups::{NodeRoles, build_training_config, initialize_params};
use super::recipe;
use super::training_loop::{InputStage, Objective, StopCondition, TrainingLoop};
use crate::error::Result;
use crate::frame::Frame;
use crate::model::PretrainingMetadata;

/// The root mean square of each pre-trained feature after rescaling, which is close to that of an untrained layer.
const FEATURE_RMS: f32 = 0.3;
/// A nearly dead feature is amplified only as much as one at this fraction of the mean is.
const MIN_RELATIVE_RMS: f32 = 0.1;
/// The scale of the features is estimated from about this many of their values.
const RMS_SAMPLE_VALUES: usize = 1 << 24;

impl ClassifierTrainer<'_> {
    /// Returns the nodes that a reconstruction graph has in common with its classifier: all but its output node.
    pub fn iter_shared_nodes(reconstruction_graph: &Graph) -> impl Iterator<Item = &Node> {
        reconstruction_graph.nodes().iter().filter(|node| node.name != reconstruction_graph.output_node().name)
    }

    /// Trains the reconstruction `graph` to map images degraded at β to clean ones, and updates the shared nodes in
    /// the classifier's `params`.
    pub fn pretrain(
        &self,
        graph: &Graph,
        params: &mut Params,
        roles: &NodeRoles,
        checkpointer: &mut Checkpointer,
    ) -> Result<PretrainingMetadata> {
        let Self { splits, settings, preprocessor, batch_size, listener, .. } = *self;
        let degrade = settings.pretrain_degrade.clone().map_or_else(|| settings.training_chains(), |chain| vec![chain]);
        let augmentation = settings.resolve_recipe().select_augmentation(graph.input_shape());
        let mut loader = DataLoader::new(&splits.train, &degrade, augmentation, settings.seed, "pretrain");
        let sample_budget = (recipe::PRETRAIN_EPOCHS * loader.epoch_len()).max(recipe::MIN_PRETRAIN_STEPS * batch_size);
        let deadline = self.compute_deadline(recipe::PRETRAIN_TIME_FRACTION);
        let training_loop = TrainingLoop {
            name: "pre-training",
            stages: &[InputStage {
                end_progress: 1.0,
                input_shape: graph.input_shape(),
                write_input: &|loader, sample, input| preprocessor.write_input(loader.load_degraded(sample), input),
            }],
            objective: Objective::Reconstruction(&|loader, sample, target| {
                preprocessor.write_input(loader.load_clean(sample), target)
            }),
            stop_condition: StopCondition::new(settings.pretrain_epochs, deadline, sample_budget, &loader, batch_size),
            batch_size,
            schedule: &|_| recipe::ADAM_LEARNING_RATE,
            seed: settings.seed,
            listener,
        };
        let mut initial_params = initialize_params(graph, settings.seed);
        initial_params.copy_nodes(params, Self::iter_shared_nodes(graph));
        let config = build_training_config(graph, Optimizer::Adam, roles);
        let mut session = self.backend.create_training_session(graph, &initial_params, &config)?;
        drop(initial_params);
        let mut mean_squared_error = 0.0;
        let step_count = training_loop.run(&mut *session, &mut loader, checkpointer, |_, _, _, mean_loss| {
            mean_squared_error = mean_loss;
            Ok(String::new())
        })?;
        params.copy_nodes(&session.download_params()?, Self::iter_shared_nodes(graph));
        Ok(PretrainingMetadata {
            degrade,
            layer_count: settings.resolve_pretrain_layers(),
            step_count,
            mean_squared_error,
        })
    }

    /// Gives each channel of the last shared convolution the same scale on `frames`, unless a batch norm does that.
    ///
    /// Reconstruction leaves those scales arbitrary. Large ones make SGD's steps in the next layer so large that most
    /// of its units die.
    pub fn rescale_features(&self, graph: &Graph, params: &mut Params, frames: &[Frame]) -> Result<()> {
        let is_effective = |node: &&Node| node.op != Op::Identity;
        let nodes: Vec<_> = Self::iter_shared_nodes(graph).filter(is_effective).collect();
        let [.., conv @ Node { op: Op::Conv(_), .. }, relu] = nodes[..] else { return Ok(()) };
        if !matches!(relu.op, Op::Activation { function: Activation::Relu }) {
            return Ok(());
        }
        let shape = relu.output_shape;
        let frame_count = frames.len().min(RMS_SAMPLE_VALUES.div_ceil(shape.element_count()));
        let features = self
            .create_session(&graph.with_outputs(&[&relu.name])?, params.clone())?
            .run(frame_count, &|index, input| self.preprocessor.write_input(frames[index].clone(), input))?;
        let compute_rms = |channel: usize| {
            let planes = features.chunks(shape.pixel_count()).skip(channel).step_by(shape.channels);
            let square_sum: f64 = planes.flatten().map(|&value| f64::from(value).powi(2)).sum();
            (square_sum / (frame_count * shape.pixel_count()) as f64).sqrt() as f32
        };
        let channel_rms: Vec<_> = (0..shape.channels).map(compute_rms).collect();
        let min_rms = MIN_RELATIVE_RMS * channel_rms.iter().sum::<f32>() / shape.channels as f32;
        for kind in [ParamKind::Weight, ParamKind::Bias].into_iter().filter(|_| min_rms > 0.0) {
            let values = params.node_param_mut(&conv.name, kind).iter_mut();
            values.zip(channel_rms.iter().cycle()).for_each(|(value, rms)| *value *= FEATURE_RMS / rms.max(min_rms));
        }
        Ok(())
    }
}
