//! The XML of "CVAT for images".

use roxmltree::Node;

use super::record::ImageRecord;
use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::formats::text::parse_finite_number;
use crate::formats::xml::{self, find_child, has_tag_name};

pub(super) fn matches_excerpt(excerpt: &str) -> bool {
    excerpt.to_ascii_lowercase().contains("<annotations")
}

pub(super) fn parse(text: &str) -> Result<Vec<ImageRecord>> {
    let document = xml::parse(text)?;
    let root = document.root_element();
    if find_child(root, "track").is_some() {
        return Err(Error::unsupported("the tracks of 'CVAT for video' are not read; export as 'CVAT for images'"));
    }
    Ok(root.children().filter(|&node| has_tag_name(node, "image")).map(parse_image).collect())
}

fn parse_image(image: Node) -> ImageRecord {
    let unit = BoxUnit::from_size(parse_attribute(image, "width"), parse_attribute(image, "height"));
    let mut record = ImageRecord::new(image.attribute("name").unwrap_or_default().trim(), unit);
    record.split = image.attribute("subset").and_then(Split::find_in_name);
    for (index, node) in image.children().filter(Node::is_element).enumerate() {
        let class = node.attribute("label").unwrap_or_default().trim();
        let object = match node.tag_name().name().to_ascii_lowercase().as_str() {
            "tag" if !class.is_empty() => {
                record.classes.push(class.into());
                continue;
            }
            "box" => parse_box(node, class),
            "polygon" => parse_polygon(node, class),
            _ => continue,
        };
        record.add_object(object, format_args!("shape {}", index + 1));
    }
    record
}

fn parse_box(node: Node, class: &str) -> Option<LabeledBox> {
    let [left, top, right, bottom] = ["xtl", "ytl", "xbr", "ybr"].map(|name| parse_attribute(node, name));
    let (left, top, width, height) = (left?, top?, right? - left?, bottom? - top?);
    let (center, degrees) = ([left + width / 2.0, top + height / 2.0], parse_attribute(node, "rotation"));
    Some(LabeledBox::from_rotated(class, [left, top, width, height], center, degrees.unwrap_or(0.0)))
}

fn parse_polygon(node: Node, class: &str) -> Option<LabeledBox> {
    let parse_point = |point: &str| {
        let (x, y) = point.split_once(',')?;
        Some([parse_finite_number(x)?, parse_finite_number(y)?])
    };
    let points = node.attribute("points")?.split(';').map(parse_point).collect::<Option<Vec<_>>>()?;
    Some(LabeledBox::from_points(class, &points))
}

fn parse_attribute(node: Node, name: &str) -> Option<f64> {
    parse_finite_number(node.attribute(name)?)
}
