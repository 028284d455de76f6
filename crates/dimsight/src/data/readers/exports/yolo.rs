//! The YOLO layout of Ultralytics and Darknet: a text file of boxes for each image, and a list of class names.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::record::ImageRecord;
use crate::data::paths::{get_folded_stem, get_stem};
use crate::data::readers::boxes::{BoxUnit, LabeledBox};
use crate::data::readers::label_files::{is_yolo_annotation, is_yolo_configuration};
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::formats::json::format_scalar;
use crate::formats::text::{self, parse_finite_number};
use crate::image_io::find::has_extension;
use crate::text::{escape_name, fold_case};

/// The number of label files that are examined to detect the layout.
const SAMPLE_COUNT: usize = 256;

#[derive(Default)]
pub(super) struct YoloExport<'a> {
    /// Each label file, its image and its content.
    pub records: Vec<(&'a Path, &'a Path, ImageRecord)>,
    /// The files of class names and of splits.
    pub list_files: Vec<&'a Path>,
}

#[derive(Deserialize)]
struct Configuration {
    names: Value,
    kpt_shape: Option<IgnoredAny>,
}

#[derive(Default)]
struct ClassNames {
    /// Is empty if there is no list, and each class is then named by its index.
    by_index: BTreeMap<u32, String>,
    /// Whether the numbers after the first four are keypoints, and not more corners of a polygon.
    has_keypoints: bool,
}

/// Returns `None` unless some image has a label file with boxes.
pub(super) fn open<'a>(images: &'a [PathBuf], other_files: &'a [PathBuf]) -> Result<Option<YoloExport<'a>>> {
    let text_files = || other_files.iter().map(PathBuf::as_path).filter(|file| has_extension(file, &["txt"]));
    let files_by_key: HashMap<_, _> = text_files().map(|file| (compute_pairing_key(file), file)).collect();
    if files_by_key.is_empty() {
        return Ok(None);
    }
    let find_pair = |image: &'a PathBuf| Some((*files_by_key.get(&compute_pairing_key(image))?, image.as_path()));
    let pairs: Vec<_> = images.par_iter().filter_map(find_pair).collect();
    let mut sample = pairs.iter().step_by(pairs.len().div_ceil(SAMPLE_COUNT).max(1));
    if !sample.any(|(file, _)| text::read(file).is_ok_and(|text| is_yolo_annotation(&text))) {
        return Ok(None);
    }
    let mut export = YoloExport::default();
    let class_names = read_class_names(other_files, &mut export.list_files)?;
    let mut splits = HashMap::new();
    for (list, split) in text_files().filter_map(|file| Some((file, Split::from_name(&get_stem(file))?))) {
        let parse_stem = |line: &str| get_folded_stem(Path::new(&line.replace('\\', "/")));
        splits.extend(text::split_lines(&text::read(list)?).map(|line| (parse_stem(line), split)));
        export.list_files.push(list);
    }
    let read_pair = |&(file, image): &(&'a Path, &'a Path)| {
        let mut record = ImageRecord::new(escape_name(image), BoxUnit::Fractions);
        // Split directories take precedence, since each may number its images from 0.
        let is_in_split = image.iter().rev().skip(1).take(2).any(|name| Split::from_name(&escape_name(name)).is_some());
        record.split = splits.get(&get_folded_stem(image)).copied().filter(|_| !is_in_split);
        match text::read(file) {
            Ok(text) => text::split_lines(&text).enumerate().for_each(|(index, line)| {
                record.add_object(parse_box(line, &class_names), format_args!("box {}", index + 1));
            }),
            Err(error) => record.problems.push(error.reason()),
        }
        (file, image, record)
    };
    export.records = pairs.par_iter().map(read_pair).collect();
    Ok(Some(export))
}

/// Returns a key that is equal for `images/train/0.jpg` and `labels/train/0.txt`.
fn compute_pairing_key(path: &Path) -> Vec<String> {
    let parts = path.with_extension("").iter().map(|part| fold_case(&escape_name(part))).collect::<Vec<_>>();
    parts.into_iter().filter(|part| !matches!(part.as_str(), "images" | "labels" | "jpegimages")).collect()
}

fn read_class_names<'a>(files: &'a [PathBuf], list_files: &mut Vec<&'a Path>) -> Result<ClassNames> {
    let is_list = |file: &&PathBuf| {
        has_extension(file, &["names"])
            || (has_extension(file, &["txt", "labels"])
                && ["classes", "_classes", "_darknet", "labels"].contains(&get_folded_stem(file).as_str()))
    };
    let mut candidates: Vec<_> = files.iter().filter(|file| is_yolo_configuration(file)).collect();
    if candidates.is_empty() {
        candidates.extend(files.iter().filter(is_list));
    }
    let mut class_names = ClassNames::default();
    for file in candidates {
        let current = parse_class_names(&text::read(file)?, file).map_err(|error| error.in_file(file))?;
        if let Some(first) = list_files.first().filter(|_| current.by_index != class_names.by_index) {
            let message = format!("its class names differ from those in {}; remove one", first.display());
            return Err(Error::invalid_file(file, message));
        }
        list_files.push(file);
        class_names = current;
    }
    Ok(class_names)
}

fn parse_class_names(text: &str, file: &Path) -> Result<ClassNames> {
    if !has_extension(file, &["yaml", "yml"]) {
        let by_index = (0..).zip(text::split_lines(text).map(String::from)).collect();
        return Ok(ClassNames { by_index, has_keypoints: false });
    }
    // Classes may be called `yes` and `no`, or `y` and `n`.
    let options = serde_saphyr::options! { strict_booleans: true };
    let Configuration { names, kpt_shape } = serde_saphyr::from_str_with_options(text, options).map_err(|cause| {
        let cause = cause.to_string();
        Error::invalid_data(format!("not valid YAML ({}); correct it", cause.lines().next().unwrap_or_default()))
    })?;
    let by_index = match &names {
        Value::Array(names) => (0..).zip(names).map(|(index, name)| Some((index, format_scalar(name)?))).collect(),
        Value::Object(names) => names.iter().map(|(index, name)| index.parse().ok().zip(format_scalar(name))).collect(),
        _ => None,
    };
    let message = "`names` is not a list of class names, or a map from their indices; correct it";
    Ok(ClassNames { by_index: by_index.ok_or(Error::invalid_data(message))?, has_keypoints: kpt_shape.is_some() })
}

/// A line has a class index, then a center and a size, or the corners of a polygon.
fn parse_box(line: &str, class_names: &ClassNames) -> Option<LabeledBox> {
    // Coordinates in pixels would otherwise be clamped to a wrong box.
    const MAX_COORDINATE: f64 = 1.5;
    let numbers = line.split_whitespace().map(parse_finite_number).collect::<Option<Vec<_>>>()?;
    let (&index, coordinates) = numbers.split_first().filter(|&(&index, _)| f64::from(index as u32) == index)?;
    let class = match &class_names.by_index {
        names if names.is_empty() => index.to_string(),
        names => names.get(&(index as u32))?.clone(),
    };
    let is_polygon = coordinates.len() >= 6 && !class_names.has_keypoints;
    let object = match *coordinates {
        _ if is_polygon => LabeledBox::from_points(&class, coordinates.as_chunks().0),
        [x, y, width, height, ..] => {
            LabeledBox::from_rectangle(&class, [x - width / 2.0, y - height / 2.0, width, height])
        }
        _ => return None,
    };
    object.edges.as_flattened().iter().all(|&edge| edge <= MAX_COORDINATE).then_some(object)
}
