//! The parser of one PASCAL VOC annotation file.

use roxmltree::Node;

use super::boxes::{Annotation, BoxUnit, LabeledBox};
use crate::error::Result;
use crate::formats::text::parse_finite_number;
use crate::formats::xml::{self, find_child, get_child_text, has_tag_name};

pub(crate) struct VocAnnotation {
    /// The image's name, as the annotation declares it.
    pub image_name: Option<String>,
    pub annotation: Annotation,
}

impl VocAnnotation {
    /// Also returns a message for each invalid object. Returns `None` for XML that is not an annotation.
    pub fn parse(text: &str) -> Result<Option<(Self, Vec<String>)>> {
        let document = xml::parse(text)?;
        let root = document.root_element();
        if !has_tag_name(root, "annotation") {
            return Ok(None);
        }
        let parse_dimension = |name| parse_child_number(find_child(root, "size")?, name);
        let unit = BoxUnit::from_size(parse_dimension("width"), parse_dimension("height"));
        let (mut objects, mut messages) = (Vec::new(), Vec::new());
        for (index, node) in root.children().filter(|&node| has_tag_name(node, "object")).enumerate() {
            match parse_object(node) {
                Ok(object) => objects.push(object),
                Err(tag) => messages.push(format!("object {} has no readable {tag}; correct it", index + 1)),
            }
        }
        let (image_name, annotation) = (get_child_text(root, "filename"), Annotation { unit, objects });
        Ok(Some((Self { image_name, annotation }, messages)))
    }
}

/// The error is the name of the missing tag. The names and boxes of nested `part` elements are ignored.
fn parse_object(node: Node) -> std::result::Result<LabeledBox, &'static str> {
    let (class, bounding_box) =
        (get_child_text(node, "name").ok_or("name")?, find_child(node, "bndbox").ok_or("bndbox")?);
    let parse_edges = |names: [&'static str; 2]| {
        let [first, last] = names.map(|name| parse_child_number(bounding_box, name).ok_or(name));
        // Pixels are counted from 1. A box that was dragged up or to the left has its ends swapped.
        Ok::<_, &str>([first?.min(last?) - 1.0, first?.max(last?)])
    };
    Ok(LabeledBox { class, edges: [parse_edges(["xmin", "xmax"])?, parse_edges(["ymin", "ymax"])?] })
}

fn parse_child_number(node: Node, name: &str) -> Option<f64> {
    parse_finite_number(&get_child_text(node, name)?)
}
