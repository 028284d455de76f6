//! The rule of `--head auto`.

use super::frame_statistics::{correlate_contrast_with_counts, measure_frames};
use super::head_layers::parse_counts;
use super::net::Net;
use super::sensor_net::{MAX_SENSOR_PIXELS, is_small_sensor};
use super::settings::Settings;
use super::trial::TrialRunner;
use crate::data::Dataset;
use crate::error::Result;
use crate::frame::{Format, SampleType};
use crate::model::{BackboneChoice, Head, Recipe};

/// Below this correlation of contrast with the label, integer labels are names, such as digits, and not counts.
const MIN_COUNT_CORRELATION: f64 = 0.3;
/// In frames with at most this many pixels, an object's position is much of what can be seen of it.
const MAX_FLATTEN_PIXELS: usize = 64;

/// Returns the head for labels that are not counts, unless a trial finds a better one.
pub(super) fn select_default_head(format: &Format) -> Head {
    if is_small_sensor(format) && format.size.pixel_count() <= MAX_FLATTEN_PIXELS { Head::Flatten } else { Head::Auto }
}

/// Returns the head with its reason, or `None` to keep that of `settings` or of the network.
pub(super) fn select_head(
    dataset: &Dataset,
    settings: &Settings,
    trials: Option<&TrialRunner>,
) -> Result<Option<(Head, String)>> {
    let is_open = settings.head == Head::Auto
        && matches!(settings.net, Net::Default | Net::Micro)
        && settings.resolve_recipe() == Recipe::Modern
        && !matches!(settings.backbone, BackboneChoice::Source(_))
        && settings.input_size.is_none();
    let candidates = if is_open { list_candidates(dataset) } else { Vec::new() };
    let Some((&first, others)) = candidates.split_first() else { return Ok(None) };
    let (mut best_head, mut evidence) = (first, Vec::new());
    if first == Head::Count {
        evidence.push("contrast grows with the integer labels".into());
    }
    if let Some(trials) = trials {
        let mut best_accuracy = trials.measure_accuracy(first, settings.levels)?;
        let mut results = vec![format!("{best_accuracy:.0}% with {first}")];
        for &head in others {
            if !trials.is_clearly_better(100.0, best_accuracy) {
                break;
            }
            let accuracy = trials.measure_accuracy(head, settings.levels)?;
            results.push(format!("{accuracy:.0}% with {head}"));
            if trials.is_clearly_better(accuracy, best_accuracy) {
                (best_head, best_accuracy) = (head, accuracy);
            }
        }
        evidence.push(format!("short runs validate at {}", results.join(", ")));
    } else if first != Head::Count {
        evidence.push(format!("the frames are {}", dataset.format().size));
    }
    // Larger frames may yet get a backbone, which has its own default head.
    Ok((is_small_sensor(dataset.format()) || best_head == Head::Count)
        .then(|| (best_head, format!("{best_head}, since {}; --head overrides that", evidence.join(", and ")))))
}

/// Returns the heads that may suit `dataset`, in order of preference.
fn list_candidates(dataset: &Dataset) -> Vec<Head> {
    let format = dataset.format();
    match (is_small_sensor(format), has_count_labels(dataset), select_default_head(format)) {
        (true, true, Head::Flatten) => vec![Head::Count, Head::Flatten, Head::Max],
        (true, true, _) => vec![Head::Count, Head::Max, Head::Flatten],
        (true, false, Head::Flatten) => vec![Head::Flatten, Head::Max],
        (true, false, _) => vec![Head::Max, Head::Flatten],
        (false, true, _) => vec![Head::Max, Head::Count],
        (false, false, _) => Vec::new(),
    }
}

/// Returns whether the frames may be measurements, with labels that are consecutive integers and behave like counts.
fn has_count_labels(dataset: &Dataset) -> bool {
    let format = dataset.format();
    let is_photo = format.levels.sample == SampleType::U8 && format.size.pixel_count() > MAX_SENSOR_PIXELS;
    let Ok(counts) = parse_counts(dataset.classes()) else { return false };
    let mut sorted = counts.clone();
    sorted.sort_unstable();
    let are_consecutive = sorted.len() >= 3 && sorted.windows(2).all(|pair| pair[1] == pair[0] + 1);
    are_consecutive
        && format.channel_count() == 1
        && !is_photo
        && correlate_contrast_with_counts(&measure_frames(dataset, 0), &counts) >= MIN_COUNT_CORRELATION
}
