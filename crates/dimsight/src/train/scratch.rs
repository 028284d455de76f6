//! The sequence of phases for a network without a backbone.

use dimsight_nn::Graph;
use rayon::prelude::*;

use super::checkpoint::Checkpointer;
use super::classifier_trainer::{ClassifierTrainer, FitResult};
use super::head_layers::{initialize_count_head, parse_counts};
use super::param_groups::{NodeRoles, initialize_params};
use super::plan::ScratchPlan;
use super::whiten::init_whitening_layer;
use crate::error::Result;
use crate::model::{Head, Method, Recipe};

impl ClassifierTrainer<'_> {
    /// Initializes the classifier `graph`, pre-trains it if `plan` says so, and trains it.
    pub fn train_from_scratch(
        &self,
        graph: &Graph,
        plan: &ScratchPlan,
        checkpointer: &mut Checkpointer,
    ) -> Result<FitResult> {
        let Self { settings, preprocessor, .. } = *self;
        let training_graph = plan.surrogate_head.as_ref().map_or(graph, |head| &head.graph);
        let (mut params, mut roles) = (initialize_params(training_graph, settings.seed), NodeRoles::default());
        if settings.resolve_recipe() == Recipe::Modern {
            let inputs: Vec<_> = plan.sample_frames.par_iter().map(|frame| preprocessor.apply(frame.clone())).collect();
            roles.frozen.extend(init_whitening_layer(
                training_graph,
                &mut params,
                &inputs,
                preprocessor.has_deblur_filter(),
            ));
        }
        if settings.head == Head::Count {
            initialize_count_head(graph, &mut params, &parse_counts(self.splits.train.classes())?);
            roles.frozen.insert(&graph.output_node().name);
        }
        if let Some(reconstruction_graph) = &plan.reconstruction_graph {
            if checkpointer.history.pretraining.is_none() {
                let metadata = self.pretrain(reconstruction_graph, &mut params, &roles, checkpointer)?;
                self.rescale_features(reconstruction_graph, &mut params, &plan.sample_frames)?;
                checkpointer.history.pretraining = Some(metadata);
            }
            if settings.resolve_method() == Method::Frozen {
                roles.frozen.extend(Self::iter_shared_nodes(reconstruction_graph).map(|node| node.name.as_str()));
            }
        }
        let mut result = self.fit(training_graph, plan, params, &roles, checkpointer)?;
        if let Some(head) = &plan.surrogate_head {
            result.params = self.fit_head(&head.backbone, graph, &result.params)?;
            (result.validation_logits, _) = self.validate(&*self.create_session(graph, result.params.clone())?)?;
        }
        Ok(result)
    }
}
