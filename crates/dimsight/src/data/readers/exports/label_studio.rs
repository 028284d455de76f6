//! Label Studio's JSON and JSON-MIN exports. Its CSV export is a labels table.

use std::path::Path;

use serde_json::Value;

use super::record::ImageRecord;
use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::readers::csv_columns::LABEL_STUDIO_COLUMNS;
use crate::error::Result;
use crate::formats::json::{self, format_scalar, get_items, get_number, get_rectangle};
use crate::image_io::find::is_image_path;

const REGION_LABEL_KEYS: [&str; 3] = ["rectanglelabels", "polygonlabels", "labels"];

pub(super) fn matches_excerpt(excerpt: &str) -> bool {
    excerpt.trim_start().starts_with('[')
        && ["\"from_name\"", "\"annotation_id\"", "\"was_cancelled\""].iter().any(|key| excerpt.contains(key))
}

pub(super) fn parse(text: &str) -> Result<Vec<ImageRecord>> {
    let parse_task = |task: &Value| if task["data"].is_object() { parse_full_task(task) } else { parse_min_task(task) };
    Ok(json::parse::<Vec<Value>>(text)?.iter().map(parse_task).collect())
}

/// Uses the annotations that are marked as ground truth, if there are any. Of several, the last gives the boxes.
fn parse_full_task(task: &Value) -> ImageRecord {
    let mut record = create_record(&task["data"]);
    let mut annotations = Vec::from_iter(get_items(&task["annotations"]).iter().chain(get_items(&task["completions"])));
    annotations.retain(|annotation| annotation["was_cancelled"] != true);
    if annotations.iter().any(|annotation| annotation["ground_truth"] == true) {
        annotations.retain(|annotation| annotation["ground_truth"] == true);
    }
    for annotation in annotations {
        record.objects.clear();
        for result in get_items(&annotation["result"]) {
            let value = &result["value"];
            match value.get("x").or(value.get("points")) {
                Some(_) => add_region(&mut record, value, result),
                None => record.classes.extend(get_items(&value["choices"]).iter().filter_map(format_scalar)),
            }
        }
    }
    record
}

/// A task has one field for each control, among the imported fields. Its name is `choice` in the templates.
fn parse_min_task(task: &Value) -> ImageRecord {
    let mut record = create_record(task);
    let fields = task.as_object().into_iter().flatten();
    let controls =
        fields.filter(|(name, value)| !LABEL_STUDIO_COLUMNS.contains(&name.as_str()) && **value != record.file);
    let controls: Vec<_> = controls.map(|(_, value)| value).collect();
    for region in controls.iter().flat_map(|value| get_items(value)).filter(|region| region.is_object()) {
        add_region(&mut record, region, region);
    }
    let only_control = controls.first().copied().filter(|_| controls.len() == 1);
    if let Some(choice) = ["choice", "label", "class"].iter().find_map(|name| task.get(name)).or(only_control) {
        record.classes.extend(get_items(&choice["choices"]).iter().chain([choice]).filter_map(format_scalar));
    }
    record
}

fn create_record(data: &Value) -> ImageRecord {
    let mut texts = data.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
    let file = data["image"].as_str().or_else(|| texts.find(|text| is_image_path(Path::new(text))));
    ImageRecord::new(file.unwrap_or_default(), BoxUnit::Fractions)
}

/// `region` has coordinates in percent, and `result` has the image's size. A region without labels is omitted, since
/// the labels of a `Rectangle` control are in a second result with the same coordinates.
fn add_region(record: &mut ImageRecord, region: &Value, result: &Value) {
    let Some(labels) = REGION_LABEL_KEYS.iter().find_map(|key| region.get(key)) else { return };
    let parse_box = || {
        let class = format_scalar(labels)?;
        if let Some(points) = region["points"].as_array() {
            let parse_point = |point: &Value| Some([get_number(&point[0])? / 100.0, get_number(&point[1])? / 100.0]);
            return Some(LabeledBox::from_points(&class, &points.iter().map(parse_point).collect::<Option<Vec<_>>>()?));
        }
        // The rotation is around the top left corner, and in pixels.
        let lengths = ["original_width", "original_height"].map(|key| get_number(&result[key]).unwrap_or(1.0));
        let percentages = get_rectangle(region)?;
        let rectangle @ [left, top, ..] = [0, 1, 2, 3].map(|index| percentages[index] / 100.0 * lengths[index % 2]);
        let degrees = get_number(&region["rotation"]).unwrap_or(0.0);
        let LabeledBox { class, edges } = LabeledBox::from_rotated(&class, rectangle, [left, top], degrees);
        Some(LabeledBox { class, edges: [0, 1].map(|axis| edges[axis].map(|edge| edge / lengths[axis])) })
    };
    record.add_object(parse_box(), "a region");
}
