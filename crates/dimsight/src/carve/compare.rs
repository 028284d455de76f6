//! Comparison of the hulls that result from each encoding of the photos.

use serde::Serialize;

use super::carving::{Carving, Settings, round_trip_photos};
use super::mask_source::MaskSource;
use super::preview::{PreviewRenderer, render_caption, stack_vertically};
use super::scene::Scene;
use super::view_loader::{GradientDecoder, read_views};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::gradient::{Coding, Encoded, Quantizer};
use crate::progress::Listener;

#[derive(Clone, Debug, Serialize)]
pub struct ComparisonCase {
    pub name: String,
    #[serde(rename = "cells")]
    pub voxel_count: usize,
    pub volume: f64,
    /// Intersection over union with the first case.
    pub iou: f64,
}

pub struct Comparison {
    /// The first case, carved from the given masks or, if the scene has none, from the original photos.
    pub reference: Carving,
    pub cases: Vec<ComparisonCase>,
    /// One row of four viewpoints for each case.
    pub preview: Frame,
}

impl Comparison {
    /// The quantized cases use the quantizer of `settings.gradient`, or else three levels. The one with anchors uses
    /// `settings.restorer`. All cases use the first case's bounds.
    pub fn new(scene: &Scene, settings: &Settings, listener: &dyn Listener) -> Result<Self> {
        let reference = Carving::new(scene, &Settings { gradient: None, ..*settings }, listener)?;
        // The margin lets another hull's excess volume lower its IoU.
        let hull_bounds = reference.voxels.bounds();
        let settings =
            Settings { bounds: settings.bounds.or(Some(hull_bounds.expand(0.1 * hull_bounds.size()))), ..*settings };
        let reference = reference.recarve(settings.bounds.unwrap_or(hull_bounds));
        let decode = |encoded: &Encoded| settings.decode(encoded);
        let decode_block_means = |encoded: &Encoded| {
            encoded.interpolate_block_means().ok_or_else(|| Error::invalid_data("the encoded image has no anchors"))
        };
        let views = read_views(scene, settings.masks, false, &decode, &mut Vec::new(), listener)?;
        if let Some(view) = views.iter().find(|view| view.photo.is_none()) {
            return Err(scene
                .create_view_error(&view.file, "this view has no photo to compare with; add it or remove the view"));
        }
        let quantizer =
            settings.gradient.map(|coding| coding.quantizer).filter(|&quantizer| quantizer != Quantizer::Full);
        let quantizer = quantizer.unwrap_or(Quantizer::THREE);
        let levels = if matches!(quantizer, Quantizer::Five(_)) { "five-level" } else { "three-level" };
        let decode_without_anchors = |encoded: &Encoded| Settings { restorer: None, ..settings }.decode(encoded);
        let variants: [(String, Option<Coding>, GradientDecoder); 5] = [
            ("original photos".into(), None, &decode),
            (
                "full-precision gradients".into(),
                Some(Coding { quantizer: Quantizer::Full, anchors: false }),
                &decode_without_anchors,
            ),
            (format!("{levels} gradients"), Some(Coding { quantizer, anchors: true }), &decode),
            (
                format!("{levels} gradients, no anchors"),
                Some(Coding { quantizer, anchors: false }),
                &decode_without_anchors,
            ),
            ("anchors alone".into(), Some(Coding { quantizer, anchors: true }), &decode_block_means),
        ];
        let renderer = PreviewRenderer::new(reference.mesh(), &reference.views);
        let (mut cases, mut rows) = (Vec::new(), Vec::new());
        let mut record_case = |name: String, carving: Option<&Carving>| {
            let compute_metrics = |carving: &Carving| {
                (carving.summary.voxel_count, carving.summary.volume, carving.voxels.compute_iou(&reference.voxels))
            };
            let (voxel_count, volume, iou) = carving.map(compute_metrics).unwrap_or_default();
            let row = renderer.render_row(carving.map_or(&Default::default(), Carving::mesh), true);
            rows.extend([render_caption(&format!("{name}: IoU {iou:.3}"), row.size.width), row]);
            cases.push(ComparisonCase { name, voxel_count, volume, iou });
        };
        let has_masks = reference.summary.masks == MaskSource::Given;
        record_case(if has_masks { "true silhouettes" } else { &variants[0].0 }.into(), Some(&reference));
        for (name, coding, decode) in variants.into_iter().skip(usize::from(!has_masks)) {
            let mut views = views.clone();
            coding.map_or(Ok(()), |coding| round_trip_photos(&mut views, coding, decode, listener))?;
            let carving = match Carving::from_views(scene, views, MaskSource::Estimate, false, &settings, listener) {
                Ok(carving) => Some(carving),
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                // Every other error means that the hull is empty, which is recorded as an IoU of 0.
                Err(_) => None,
            };
            record_case(name, carving.as_ref());
        }
        Ok(Self { preview: stack_vertically(&rows).to_frame(), reference, cases })
    }
}
