use dimsight::carve::{Hints, MaskSource, Settings};
use dimsight::error::Result;
use dimsight::gradient::Coding;
use dimsight::model::Restorer;

use super::shared::GradientOptions;
use crate::help::{create_anchors_parser, create_enum_parser, create_switch_parser};

#[derive(clap::Args)]
pub struct CarveOptions {
    /// Number of voxels along each axis of the bounding box
    #[arg(long, value_name = "N", default_value_t = Settings::default().grid)]
    grid: usize,
    /// The bounding box, as its minimum and maximum corners [default: estimated from the views]
    #[arg(long, value_name = "X0,Y0,Z0,X1,Y1,Z1", allow_hyphen_values = true)]
    bounds: Option<String>,
    /// The source of silhouettes [default: given, if the scene has silhouette masks or transparency and there is no
    /// --gradient]
    #[arg(long, value_name = "SOURCE", value_parser = create_enum_parser(describe_mask_source))]
    masks: Option<MaskSource>,
    /// Whether to repair masks from the other views
    #[arg(long = "mend", value_name = "on|off", default_value = "on", action = clap::ArgAction::Set)]
    #[arg(value_parser = create_switch_parser(
        "Fill a region that one mask lacks, and reject silhouettes that still contradict each other",
        "Use the masks unchanged, even if they contradict each other",
    ))]
    repair_masks: bool,
    #[command(flatten)]
    gradient: GradientOptions,
    /// Whether to encode anchors, the means of 5x5 blocks, with the gradients [default: on]
    #[arg(long, value_name = "on|off", value_parser = create_anchors_parser(), requires = "GradientOptions")]
    anchors: Option<bool>,
    /// The photo resolution at calibration, for cameras that do not specify it
    #[arg(long, value_name = "WxH")]
    calibrated_size: Option<String>,
}

fn describe_mask_source(source: MaskSource) -> &'static str {
    match source {
        MaskSource::Given => "The mask files, or the photos' transparency",
        MaskSource::Estimate => "Estimated from the photos",
        MaskSource::Ignore => "Transparency or estimation; mask files only exclude their black pixels from carving",
    }
}

impl CarveOptions {
    pub fn to_settings<'a>(&self, restorer: Option<&'a Restorer>) -> Result<Settings<'a>> {
        let anchors = self.anchors.unwrap_or(true);
        Ok(Settings {
            restorer,
            grid: self.grid,
            bounds: self.bounds.as_deref().map(str::parse).transpose()?,
            masks: self.masks,
            repair_masks: self.repair_masks,
            gradient: self.gradient.to_quantizer()?.map(|quantizer| Coding { quantizer, anchors }),
        })
    }

    pub fn to_hints(&self) -> Result<Hints> {
        Ok(Hints { photos: None, calibrated_size: self.calibrated_size.as_deref().map(str::parse).transpose()? })
    }
}
