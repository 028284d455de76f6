//! Edge Impulse's `info.labels`, and its older `bounding_boxes.labels`.

use serde_json::Value;

use super::record::ImageRecord;
use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::split::Split;
use crate::error::Result;
use crate::formats::json::{self, format_scalar, get_items, get_rectangle};

pub(super) fn matches_excerpt(excerpt: &str) -> bool {
    ["\"files\"", "\"boundingBoxes\""].iter().any(|key| excerpt.contains(key))
}

pub(super) fn parse(text: &str) -> Result<Vec<ImageRecord>> {
    let document: Value = json::parse(text)?;
    let parse_file = |file: &Value| {
        let mut record = parse_boxes(file["path"].as_str().unwrap_or_default(), &file["boundingBoxes"]);
        // The category `split` leaves the choice to the reader.
        record.split = file["category"].as_str().and_then(Split::from_name);
        record.classes.extend(format_scalar(&file["label"]["label"]).filter(|_| file["label"]["type"] != "unlabeled"));
        record
    };
    let boxes_by_file = document["boundingBoxes"].as_object().into_iter().flatten();
    let files = get_items(&document["files"]).iter().map(parse_file);
    Ok(files.chain(boxes_by_file.map(|(file, boxes)| parse_boxes(file, boxes))).collect())
}

fn parse_boxes(file: &str, boxes: &Value) -> ImageRecord {
    let mut record = ImageRecord::new(file, BoxUnit::Pixels(None));
    for (index, object) in get_items(boxes).iter().enumerate() {
        let fields = format_scalar(&object["label"]).zip(get_rectangle(object));
        let object = fields.map(|(class, rectangle)| LabeledBox::from_rectangle(&class, rectangle));
        record.add_object(object, format_args!("box {}", index + 1));
    }
    record
}
