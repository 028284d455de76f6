//! The rule of `--backbone auto`.

use std::path::Path;

use crate::data::Dataset;
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::{Color, SampleType};
use crate::model::{Backbone, BackboneChoice, Head, LevelMode, Method, Recipe};
use crate::progress::Listener;
use crate::train::device_budget::DeviceBudget;
use crate::train::net::Net;
use crate::train::settings::Settings;

const DEFAULT_NAME: &str = "mobilenetv3_large_100.ra_in1k";
const DEVICE_NAME: &str = "mobilenetv3_small_100.lamb_in1k";
/// The smallest side of a photo. Smaller gray frames mostly come from thermal arrays and the like.
const MIN_RGB_SIDE: usize = 32;
const MIN_GRAY_SIDE: usize = 48;
/// With less resolution after `downsample`, too little of what a backbone detects remains.
const MIN_DOWNSAMPLED_SIDE: usize = 16;
/// From this many images under [`MIN_GRAY_SIDE`], training from scratch wins at equal time.
const MAX_TINY_IMAGE_COUNT: usize = 5000;

pub(in crate::train) struct BackboneSelection {
    pub backbone: Option<Backbone>,
    /// The reason for what `auto` selected, unless the options left no choice.
    pub reason: Option<String>,
}

/// Loads the backbone that `settings` name, or that suits `dataset`. Only a named one must be available.
pub(in crate::train) fn select_backbone(
    dataset: &Dataset,
    settings: &Settings,
    listener: &dyn Listener,
) -> Result<BackboneSelection> {
    let (backbone, reason) = match (&settings.backbone, find_scratch_option(dataset, settings)) {
        (BackboneChoice::None, _) => (None, None),
        (BackboneChoice::Auto, Some(_)) if settings.input_size.is_none() => (None, None),
        (_, Some(option)) => {
            let message = format!("a backbone cannot be combined with {option}; remove --backbone and --input-size");
            return Err(Error::invalid_argument(message));
        }
        (BackboneChoice::Source(source), None) => (Some(Backbone::load(source, listener)?), None),
        (BackboneChoice::Auto, None) => match find_unsuitable_data(dataset, settings) {
            Some(reason) if settings.input_size.is_none() => (None, Some(reason)),
            _ => match Backbone::load(Path::new(select_default_name(settings)), listener) {
                Ok(backbone) => (Some(backbone), Some(format!("the data is {} photos", dataset.len()))),
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(error) => (None, Some(format!("the pretrained weights are not available: {error}"))),
            },
        },
    };
    Ok(BackboneSelection { backbone, reason })
}

fn select_default_name(settings: &Settings) -> &'static str {
    if DeviceBudget::new(settings).is_set() { DEVICE_NAME } else { DEFAULT_NAME }
}

/// Returns the option, if any, that has a meaning only for a network that is trained from scratch.
fn find_scratch_option(dataset: &Dataset, settings: &Settings) -> Option<&'static str> {
    let is_auto = settings.backbone == BackboneChoice::Auto && settings.input_size.is_none();
    let options = [
        ("--net", settings.net != Net::Default),
        ("--recipe paper", settings.resolve_recipe() == Recipe::Paper),
        ("gradients", settings.gradient.or(dataset.format().quantized).is_some()),
        ("--pretrain-layers", settings.pretrain_layers.is_some()),
        ("--pretrain-epochs", settings.pretrain_epochs.is_some()),
        ("--head count", settings.head == Head::Count),
        // Without a named backbone, this remains the paper's method of that name.
        ("--method frozen", is_auto && settings.method == Method::Frozen),
    ];
    options.into_iter().find_map(|(option, is_set)| is_set.then_some(option))
}

/// Returns the reason, if any, why a network that was pretrained on photos is unlikely to win on `dataset`.
fn find_unsuitable_data(dataset: &Dataset, settings: &Settings) -> Option<String> {
    let format = dataset.format();
    let side = format.size.width.min(format.size.height);
    let factor = settings.resolve_chains().iter().map(Chain::min_downsampling_factor).fold(f64::INFINITY, f64::min);
    let (downsampled_side, is_rgb) = ((side as f64 / factor) as usize, format.color == Color::Rgb);
    let is_measurement = format.depth.is_some() || settings.levels == LevelMode::Relative;
    if is_measurement || !(is_rgb || format.levels.sample == SampleType::U8) {
        Some("the frames are depth maps or measurements, not photos".into())
    } else if side < if is_rgb { MIN_RGB_SIDE } else { MIN_GRAY_SIDE } || downsampled_side < MIN_DOWNSAMPLED_SIDE {
        Some("the frames have too few pixels for a backbone".into())
    } else if downsampled_side < MIN_GRAY_SIDE && dataset.len() >= MAX_TINY_IMAGE_COUNT {
        Some(format!("{} tiny images are enough to train from scratch", dataset.len()))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::frame_storage::compute_frame_bytes;
    use crate::frame::{Format, Size};

    #[test]
    fn backbone_suits_photos_but_not_tiny_frames_or_many_tiny_images() {
        let sample_format = *crate::data::load_sample_dataset().unwrap().train.format();
        for (color, side, count, chain, expected) in [
            (Color::Rgb, 96, 300, "blur:1", true),
            (Color::Gray, 48, 6000, "none", true),
            (Color::Rgb, 32, 300, "downsample:2", true),
            (Color::Rgb, 32, 300, "downsample:4", false),
            (Color::Rgb, 32, 6000, "none", false),
            (Color::Gray, 32, 300, "none", false),
        ] {
            let format = Format { color, size: Size::new(side, side), ..sample_format };
            let dataset = Dataset::from_unlabeled(format, vec![0; count * compute_frame_bytes(&format)]);
            let settings = Settings { degrade: vec![chain.parse().unwrap()], ..Settings::default() };
            assert_eq!(find_unsuitable_data(&dataset, &settings).is_none(), expected, "{count} of {format}, {chain}");
        }
    }
}
