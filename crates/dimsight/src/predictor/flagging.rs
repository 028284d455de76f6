//! Runs a float network together with its out-of-distribution detector.

use std::sync::atomic::{AtomicBool, Ordering};

use dimsight_nn::{Backend, InferenceSession, ParamKind, SessionLifetime};

use super::classifier::FrameLoader;
use crate::detector::{Prototypes, find_feature_node};
use crate::error::Result;
use crate::model::Model;

/// A session has one output. If the detector needs the features, the session therefore ends there, and the last linear
/// layer is applied here.
pub(super) fn create_session(
    model: &Model,
    backend: &dyn Backend,
    lifetime: SessionLifetime,
) -> Result<Box<dyn InferenceSession>> {
    let graph = match get_prototypes(model).and(find_feature_node(model.graph())) {
        Some(node) => &model.graph().with_outputs(&[&node.name])?,
        None => model.graph(),
    };
    Ok(backend.create_inference_session(graph, model.params().clone(), lifetime)?)
}

fn get_prototypes(model: &Model) -> Option<&Prototypes> {
    model.description.detector.as_ref()?.prototypes.as_ref()
}

/// Returns the concatenated logits and the flag of each frame. `session` must come from [`create_session`].
pub(super) fn compute_logits_and_flags(
    model: &Model,
    session: &dyn InferenceSession,
    frame_count: usize,
    load_frame: FrameLoader,
) -> Result<(Vec<f32>, Vec<bool>)> {
    let (detector, width) = (model.description.detector.as_ref(), model.graph().input_shape().width);
    let flags: Vec<_> = (0..frame_count).map(|_| AtomicBool::new(false)).collect();
    let outputs = session.run(frame_count, &|index, input| {
        model.description.preprocessor.write_input(load_frame(index), input);
        flags[index].store(detector.is_some_and(|detector| detector.rejects_input(input, width)), Ordering::Relaxed);
    })?;
    let mut flags: Vec<_> = flags.into_iter().map(AtomicBool::into_inner).collect();
    let Some(prototypes) = get_prototypes(model) else { return Ok((outputs, flags)) };
    let head = model.graph().output_node();
    let [weights, biases] =
        [ParamKind::Weight, ParamKind::Bias].map(|kind| model.params().node_param(&head.name, kind));
    let mut logits = biases.repeat(frame_count);
    let rows = logits.chunks_mut(biases.len()).zip(&mut flags);
    for (features, (row, is_flagged)) in outputs.chunks(head.input_shape.channels).zip(rows) {
        *is_flagged |= prototypes.are_far_from(features);
        for (feature, feature_weights) in features.iter().zip(weights.chunks(biases.len())) {
            row.iter_mut().zip(feature_weights).for_each(|(logit, weight)| *logit += feature * weight);
        }
    }
    Ok((logits, flags))
}
