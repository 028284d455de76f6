//! The result of parsing a labeling tool's export, in the same form for every tool.

use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::split::Split;

/// The labels of one image.
pub(super) struct ImageRecord {
    /// The image's path or URL, as the export gives it.
    pub file: String,
    pub split: Option<Split>,
    /// The labels of the complete image. It is usable if they agree.
    pub classes: Vec<String>,
    pub unit: BoxUnit,
    pub objects: Vec<LabeledBox>,
    /// The name and value of each field such as `location`.
    pub groups: Vec<(String, String)>,
    /// A description of each annotation that is omitted.
    pub problems: Vec<String>,
}

impl ImageRecord {
    pub fn new(file: impl Into<String>, unit: BoxUnit) -> Self {
        let (classes, objects, groups, problems) = Default::default();
        Self { file: file.into(), split: None, classes, unit, objects, groups, problems }
    }

    /// Adds `object`, or reports that the annotation called `name` could not be parsed.
    pub fn add_object(&mut self, object: Option<LabeledBox>, name: impl std::fmt::Display) {
        match object.filter(|object| !object.class.is_empty()) {
            Some(object) => self.objects.push(object),
            None => self.problems.push(format!("{name} has no readable class or coordinates; correct it")),
        }
    }
}
