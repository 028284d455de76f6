//! COCO's JSON, and its variant for camera traps, which labels complete images.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::record::ImageRecord;
use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::readers::grouping::is_group_column;
use crate::error::{Error, Result};
use crate::formats::json::{self, format_scalar, get_items, get_number};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    images: Vec<Value>,
    annotations: Vec<CocoAnnotation>,
    categories: Vec<Value>,
}

/// Other fields are skipped without being stored, since segmentations are most of a file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CocoAnnotation {
    image_id: Value,
    category_id: Value,
    bbox: Value,
    iscrowd: Value,
}

pub(super) fn matches_excerpt(excerpt: &str) -> bool {
    excerpt.trim_start().starts_with('{')
        && ["\"images\"", "\"file_name\""].iter().all(|key| excerpt.contains(key))
        && ["\"categories\"", "\"category_id\""].iter().any(|key| excerpt.contains(key))
}

pub(super) fn parse(text: &str) -> Result<Vec<ImageRecord>> {
    let Document { images, annotations, categories } = json::parse(text)?;
    let parse_category = |category: &Value| format_scalar(&category["id"]).zip(format_scalar(&category["name"]));
    let class_names: HashMap<_, _> = categories.iter().filter_map(parse_category).collect();
    let (mut records, mut indices) = (Vec::new(), HashMap::new());
    for image in &images {
        let Some((id, file)) = format_scalar(&image["id"]).zip(format_scalar(&image["file_name"])) else {
            let message = format!("image {} has no id or no file_name; correct it", records.len() + 1);
            return Err(Error::invalid_data(message));
        };
        if indices.insert(id.clone(), records.len()).is_some() {
            return Err(Error::invalid_data(format!("two images have the id {id}; give each a distinct one")));
        }
        let group_fields = image.as_object().into_iter().flatten().filter(|(name, _)| is_group_column(name));
        let groups = group_fields.filter_map(|(name, value)| Some((name.clone(), format_scalar(value)?))).collect();
        let unit = BoxUnit::from_size(get_number(&image["width"]), get_number(&image["height"]));
        records.push(ImageRecord { groups, ..ImageRecord::new(file, unit) });
    }
    for (index, CocoAnnotation { image_id, category_id, bbox, iscrowd }) in annotations.iter().enumerate() {
        // A subset often keeps the annotations of the images that it dropped.
        let Some(&record_index) = format_scalar(image_id).and_then(|id| indices.get(&id)) else { continue };
        let (record, class) =
            (&mut records[record_index], format_scalar(category_id).and_then(|id| class_names.get(&id)));
        let rectangle = get_items(bbox).iter().map(get_number).collect::<Option<Vec<_>>>();
        match (class, rectangle) {
            // A crowd's box surrounds many objects.
            _ if get_number(iscrowd) == Some(1.0) || *iscrowd == true => {}
            (Some(class), Some(rectangle)) if rectangle.is_empty() => record.classes.push(class.clone()),
            (class, rectangle) => {
                let object = class.zip(rectangle.and_then(|rectangle| rectangle.try_into().ok()));
                let object = object.map(|(class, rectangle)| LabeledBox::from_rectangle(class, rectangle));
                record.add_object(object, format_args!("annotation {}", index + 1));
            }
        }
    }
    Ok(records)
}
