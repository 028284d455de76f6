//! The carving pipeline, from a scene to its visual hull.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rayon::prelude::*;
use serde::Serialize;

use super::bitmap::{Mask, Photo};
use super::camera::Point;
use super::diagnostics::{check_consistency, check_constrained, diagnose_empty_hull};
use super::locate::Silhouettes;
use super::mask_source::MaskSource;
use super::mesh::Mesh;
use super::preview::{PreviewRenderer, stack_vertically};
use super::scene::Scene;
use super::silhouette_pyramid::SilhouettePyramid;
use super::up_axis::infer_up_axis;
use super::view::View;
use super::view_loader::{GradientDecoder, read_views};
use super::voxels::{Bounds, VoxelGrid, Voxels, format_significant};
use super::{estimate, hull, mask_repair};
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{Color, Frame};
use crate::gradient::{Coding, Encoded};
use crate::model::Restorer;
use crate::progress::Listener;
use crate::restore::{self, Tiling};

const GRID_RESOLUTION_RANGE: std::ops::RangeInclusive<usize> = 2..=1024;
/// A note is issued if the other views exclude more than this fraction of a silhouette.
const SUSPECT_UNSUPPORTED_FRACTION: f64 = 0.25;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// The number of cells along each axis.
    pub grid: usize,
    /// By default, the bounds are fitted to the hull.
    pub bounds: Option<Bounds>,
    /// The default is `Given` if a majority of the views have a mask and `gradient` is not set.
    pub masks: Option<MaskSource>,
    /// Whether to repair mask defects from the other views, and to reject silhouettes that still contradict each other.
    pub repair_masks: bool,
    /// If set, the photos first pass through the gradient codec and the restorer.
    pub gradient: Option<Coding>,
    /// The restorer for `gradient` and for views in gradient files. The default is a built-in one.
    pub restorer: Option<&'a Restorer>,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self { grid: 256, bounds: None, masks: None, repair_masks: true, gradient: None, restorer: None }
    }
}

impl Settings<'_> {
    pub(super) fn validate(&self) -> Result<()> {
        if GRID_RESOLUTION_RANGE.contains(&self.grid) {
            return Ok(());
        }
        Err(Error::limit_exceeded(format!(
            "the grid resolution {} is out of range; use {} to {}",
            self.grid,
            GRID_RESOLUTION_RANGE.start(),
            GRID_RESOLUTION_RANGE.end()
        )))
    }

    pub(super) fn decode(&self, encoded: &Encoded) -> Result<Frame> {
        restore::decode(encoded, self.restorer, Tiling::Auto)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CarvingSummary {
    /// The number of occupied cells.
    #[serde(rename = "cells")]
    pub voxel_count: usize,
    pub volume: f64,
    /// The duration of carving, from silhouettes in memory to cells.
    pub seconds: f64,
    pub grid: usize,
    pub bounds: [f64; 6],
    #[serde(rename = "views")]
    pub view_count: usize,
    /// The format of the camera files.
    #[serde(rename = "cameras")]
    pub camera_format: &'static str,
    pub masks: MaskSource,
    pub notes: Vec<String>,
    /// The views that were excluded because they lack a mask or a photo, in addition to `Scene::skipped`.
    #[serde(skip)]
    pub skipped: Vec<SkippedFile>,
}

impl fmt::Display for CarvingSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { voxel_count, grid, view_count, camera_format, .. } = self;
        let masks = if self.masks == MaskSource::Given { "given" } else { "estimated" };
        writeln!(f, "Views:  {view_count} ({camera_format}), with {masks} silhouettes")?;
        writeln!(f, "Bounds: {}", self.bounds.map(format_significant).join(","))?;
        write!(f, "Volume: {}, in {voxel_count} cells of {grid}x{grid}x{grid}", format_significant(self.volume))
    }
}

/// A scene's visual hull.
pub struct Carving {
    pub summary: CarvingSummary,
    pub voxels: Voxels,
    pub(super) views: Vec<View>,
    pub(super) masks: Vec<Mask>,
    pyramids: Vec<SilhouettePyramid>,
    up: Option<Point>,
    mesh: OnceLock<Mesh>,
}

impl Carving {
    pub fn new(scene: &Scene, settings: &Settings, listener: &dyn Listener) -> Result<Self> {
        settings.validate()?;
        let (mut notes, decode) = (Vec::new(), |encoded: &Encoded| settings.decode(encoded));
        let requested_source = settings
            .masks
            .filter(|&mask_source| mask_source != MaskSource::Ignore)
            .or(settings.gradient.map(|_| MaskSource::Estimate));
        let mut views = read_views(
            scene,
            settings.masks,
            requested_source != Some(MaskSource::Estimate),
            &decode,
            &mut notes,
            listener,
        )?;
        let is_majority_masked = 2 * views.iter().filter(|view| view.mask.is_some()).count() > views.len();
        let mask_source =
            requested_source.unwrap_or(if is_majority_masked { MaskSource::Given } else { MaskSource::Estimate });
        if let Some(coding) = settings.gradient {
            round_trip_photos(&mut views, coding, &decode, listener)?;
        }
        let mut carving = Self::from_views(scene, views, mask_source, settings.repair_masks, settings, listener)?;
        carving.summary.notes.splice(..0, notes);
        Ok(carving)
    }

    /// With `require_consistency`, silhouettes that contradict each other are an error.
    pub(super) fn from_views(
        scene: &Scene,
        mut views: Vec<View>,
        source: MaskSource,
        require_consistency: bool,
        settings: &Settings,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let (missing_kind, hint) = match source {
            MaskSource::Given => ("mask", "put them in masks/, or use --masks estimate"),
            MaskSource::Estimate | MaskSource::Ignore => ("photo", "put them in images/, or use --masks given"),
        };
        let is_incomplete =
            |view: &mut View| if source == MaskSource::Given { view.mask.is_none() } else { view.photo.is_none() };
        let skipped = views
            .extract_if(.., is_incomplete)
            .map(|view| SkippedFile::new(&view.file, format!("this view has no {missing_kind}")));
        let skipped = skipped.collect();
        if views.len() < 2 {
            return Err(scene.create_error(format!("fewer than two views have a {missing_kind}; {hint}")));
        }
        let mut masks = match source {
            MaskSource::Given => views.iter_mut().filter_map(|view| view.mask.take()).collect(),
            MaskSource::Estimate | MaskSource::Ignore => {
                estimate::estimate_silhouettes(&views, listener)?.ok_or_else(|| {
                    scene.create_error(
                        "no foreground object was found in the photos; check the cameras, or supply masks",
                    )
                })?
            }
        };
        let mut notes = if settings.repair_masks { repair_and_report(&views, &mut masks, source) } else { Vec::new() };
        let start = Instant::now();
        let silhouettes = Silhouettes::new(&views, &masks);
        let preparation_time = start.elapsed();
        let create_empty_hull_error = || diagnose_empty_hull(scene, &views, &silhouettes, settings.bounds);
        let (bounds, is_unbounded) = settings
            .bounds
            .map(|bounds| (bounds, false))
            .or_else(|| silhouettes.find_tight_bounds())
            .ok_or_else(create_empty_hull_error)?;
        if is_unbounded {
            notes.push("the hull is unbounded in some direction; add views, or set --bounds".into());
        }
        let grid = VoxelGrid { bounds, resolution: settings.grid };
        let start = Instant::now();
        let voxels = Some(hull::carve_hull(&silhouettes.pyramids, grid, 0))
            .filter(|voxels| voxels.count() > 0)
            .ok_or_else(create_empty_hull_error)?;
        let seconds = (preparation_time + start.elapsed()).as_secs_f64();
        if require_consistency {
            check_consistency(scene, &voxels, &views, &masks, &silhouettes, source)?;
            if settings.bounds.is_none() {
                check_constrained(scene, &voxels, &silhouettes, source, is_unbounded)?;
            }
        }
        let summary = CarvingSummary {
            seconds,
            voxel_count: voxels.count(),
            volume: voxels.volume(),
            grid: grid.resolution,
            bounds: grid.bounds.to_array(),
            view_count: views.len(),
            camera_format: scene.format,
            masks: source,
            notes,
            skipped,
        };
        let up = infer_up_axis(&views, scene.is_z_up());
        Ok(Self { summary, voxels, views, masks, pyramids: silhouettes.pyramids, up, mesh: OnceLock::new() })
    }

    /// Carves the same silhouettes within `bounds`.
    pub(super) fn recarve(self, bounds: Bounds) -> Self {
        let voxels = hull::carve_hull(&self.pyramids, VoxelGrid { bounds, ..self.voxels.grid }, 0);
        let summary = CarvingSummary {
            voxel_count: voxels.count(),
            volume: voxels.volume(),
            bounds: bounds.to_array(),
            ..self.summary
        };
        Self { summary, voxels, mesh: OnceLock::new(), ..self }
    }

    /// Returns the summary that `carve --json` prints.
    pub fn to_json(&self, scene: &Scene) -> serde_json::Value {
        let mut json = serde_json::json!(self.summary);
        json["skipped"] = serde_json::json!([scene.skipped(), &self.summary.skipped].concat());
        json
    }

    /// Returns the hull's surface, which is computed on first use.
    pub fn mesh(&self) -> &Mesh {
        self.mesh.get_or_init(|| Mesh::new(&self.voxels, &self.pyramids, &self.views, self.up))
    }

    /// Renders the mesh from four viewpoints, with and without vertex colors.
    pub fn render_preview(&self) -> Frame {
        let renderer = PreviewRenderer::new(self.mesh(), &self.views);
        stack_vertically(&[true, false].map(|is_colored| renderer.render_row(self.mesh(), is_colored))).to_frame()
    }

    /// Returns each view's path and the silhouette that was carved from, white on black.
    pub fn silhouettes(&self) -> impl Iterator<Item = (&Path, Frame)> {
        self.views
            .iter()
            .zip(&self.masks)
            .map(|(view, mask)| (view.file.as_path(), mask.resize_nearest(view.size).to_frame()))
    }
}

/// Replaces each photo with the result of encoding and decoding it.
pub(super) fn round_trip_photos(
    views: &mut [View],
    coding: Coding,
    decode: GradientDecoder,
    listener: &dyn Listener,
) -> Result<()> {
    let (started_count, view_count) = (AtomicUsize::new(0), views.len());
    views.par_iter_mut().filter_map(|view| view.photo.as_mut()).try_for_each(|photo| {
        listener.report_count("restoring", started_count.fetch_add(1, Ordering::Relaxed), view_count)?;
        let frame = photo.to_frame();
        let frame = if frame.is_gray() { frame.to_color(Color::Gray) } else { frame };
        *photo = Photo::from_frame(&decode(&Encoded::new(&frame, coding)?)?);
        Ok(())
    })
}

/// Repairs `masks`, and returns notes about the changed and the suspect ones.
fn repair_and_report(views: &[View], masks: &mut [Mask], source: MaskSource) -> Vec<String> {
    let results = mask_repair::repair_masks(views, masks);
    let mut notes = Vec::new();
    for (file, result) in views.iter().map(|view| view.file.display()).zip(results) {
        if result.added_fraction > 0.0 && source == MaskSource::Given {
            let percent = 100.0 * result.added_fraction;
            notes.push(format!(
                "{file}: its mask omitted part of the object and was enlarged by {percent:.1}%; --mend off keeps it"
            ));
        }
        if result.unsupported_fraction > SUSPECT_UNSUPPORTED_FRACTION {
            let percent = 100.0 * result.unsupported_fraction;
            notes.push(format!(
                "{file}: other views exclude {percent:.0}% of its silhouette; check the masks and cameras"
            ));
        }
    }
    notes
}
