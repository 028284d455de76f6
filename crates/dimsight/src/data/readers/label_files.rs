//! Detection of label files in unsupported formats, so that directory names are never used instead of their labels.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;

use super::table_file::STRUCTURED_EXTENSIONS;
use super::voc_annotation::VocAnnotation;
use crate::data::paths::{get_folded_stem, get_stem};
use crate::data::split::split_words;
use crate::error::{Error, Result};
use crate::formats::text;
use crate::fs::input::InputFile;
use crate::image_io::find::has_extension;
use crate::text::{escape_name, fold_case};

/// The number of bytes examined at each end of a file. COCO lists images at one end and categories at the other.
const EXCERPT_BYTES: u64 = 256 << 10;
/// The maximum number of per-image files examined in each directory.
const MAX_SIDECARS_PER_DIRECTORY: usize = 16;
const TEXT_EXTENSIONS: [&str; 9] = ["json", "jsonl", "ndjson", "xml", "yaml", "yml", "txt", "csv", "tsv"];
const BINARY_EXTENSIONS: [&str; 5] = ["parquet", "xlsx", "xls", "ods", "mat"];
/// Words in the name of a file, a key or a column that holds labels.
const LABEL_WORDS: [&str; 17] = [
    "label",
    "labels",
    "imagelabels",
    "class",
    "classes",
    "category",
    "categories",
    "annotation",
    "annotations",
    "choice",
    "choices",
    "target",
    "truth",
    "groundtruth",
    "species",
    "breed",
    "diagnosis",
];
/// Word prefixes in the name of a file that a model wrote.
const OUTPUT_PREFIXES: [&str; 5] = ["pred", "result", "submission", "output", "report"];

pub(crate) struct LabelFileDetector<'a> {
    images: &'a [PathBuf],
    /// Built only if a file could hold labels.
    image_names: OnceLock<ImageNames>,
}

/// The case-folded names of the images.
struct ImageNames {
    file_names: HashSet<String>,
    stems: HashSet<String>,
}

impl<'a> LabelFileDetector<'a> {
    pub fn new(images: &'a [PathBuf]) -> Self {
        Self { images, image_names: OnceLock::new() }
    }

    /// Fails if any of `files` labels the images. The error names those files.
    pub fn check_files(&self, root: &Path, files: &[&PathBuf]) -> Result<()> {
        let is_text = |file: &&PathBuf| has_extension(file, &TEXT_EXTENSIONS);
        let (sidecars, shared): (Vec<&PathBuf>, Vec<_>) = files
            .iter()
            .partition(|file| is_text(file) && self.get_image_names().stems.contains(&get_folded_stem(file)));
        let mut label_files: Vec<_> = shared.par_iter().copied().filter(|file| self.is_label_file(file)).collect();
        if let Some(sidecar) = find_label_sidecar(&sidecars) {
            label_files.extend(shared.iter().find(|file| is_yolo_configuration(file)));
            label_files.push(sidecar);
        }
        if label_files.is_empty() {
            return Ok(());
        }
        let names: Vec<_> =
            label_files.iter().take(4).map(|file| escape_name(file.strip_prefix(root).unwrap_or(file))).collect();
        let message = format!(
            "has labels in a format that dimsight does not read ({}); convert them to a labels.csv with the columns \
             file,label, or move them out of this directory to use its subdirectories as classes",
            names.join(", ")
        );
        Err(Error::invalid_file(root, message))
    }

    /// Returns whether one file holds the labels of many images.
    pub fn is_label_file(&self, file: &Path) -> bool {
        if has_extension(file, &["labels"]) {
            return true;
        }
        if has_extension(file, &BINARY_EXTENSIONS) {
            return has_label_name(file);
        }
        if !has_extension(file, &TEXT_EXTENSIONS) || has_output_name(file) {
            return false;
        }
        let text = read_excerpt(file);
        // `dimsight predict` and `eval` write files with labels too.
        let is_output = ["\"probability\"", "\"skipped\""].iter().any(|key| text.contains(key));
        !is_output && (has_label_name(file) || has_label_field(file, &text)) && self.mentions_images(&text)
    }

    /// Returns whether a JSON Lines or Parquet file is a table about the images, such as Hugging Face's metadata.
    pub fn is_structured_table(&self, file: &Path) -> bool {
        has_extension(file, &STRUCTURED_EXTENSIONS)
            && !self.images.is_empty()
            && (get_folded_stem(file) == "metadata" || self.is_label_file(file))
    }

    /// Returns whether a table lists the images, or has a column of labels.
    pub fn is_related_table(&self, file: &Path) -> bool {
        let text = read_excerpt(file);
        self.is_structured_table(file)
            || has_label_name(file)
            || has_label_field(file, &text)
            || self.mentions_images(&text)
    }

    /// Returns whether a table lists the images with a column of labels.
    pub fn has_label_column(&self, file: &Path) -> bool {
        let text = read_excerpt(file);
        !has_output_name(file) && has_label_field(file, &text) && self.mentions_images(&text)
    }

    pub fn lists_images(&self, file: &Path) -> bool {
        self.mentions_images(&read_excerpt(file))
    }

    fn mentions_images(&self, text: &str) -> bool {
        let ImageNames { file_names, stems } = self.get_image_names();
        let text = fold_case(text);
        let cells = text.split(['"', '\'', ',', ';', '|', '\t', '\n', '\r', '/', '\\', '<', '>']).map(str::trim);
        // Label Studio puts a hash and a hyphen before the name. Text lists put a space and the label after it.
        let names =
            cells.flat_map(|cell| [Some(cell), cell.split_once('-').map(|parts| parts.1), cell.split(' ').next()]);
        // A short stem is easily confused with a class index or another number.
        let is_image = |name: &&str| file_names.contains(*name) || (name.len() > 4 && stems.contains(*name));
        names.flatten().filter(is_image).collect::<HashSet<_>>().len() >= file_names.len().clamp(1, 2)
    }

    fn get_image_names(&self) -> &ImageNames {
        self.image_names.get_or_init(|| ImageNames {
            file_names: self
                .images
                .iter()
                .filter_map(|image| Some(fold_case(&escape_name(image.file_name()?))))
                .collect(),
            // A list of classes must not seem to name apple/apple.png.
            stems: self
                .images
                .iter()
                .filter(|image| image.file_stem() != image.parent().and_then(Path::file_name))
                .map(|image| get_folded_stem(image))
                .collect(),
        })
    }
}

/// Fails if the supposed classes are the images and the masks of a segmentation dataset.
pub(crate) fn check_not_segmentation(root: &Path, classes: &BTreeSet<String>) -> Result<()> {
    let find_class = |names: &[&str]| classes.iter().find(|class| names.contains(&class.to_lowercase().as_str()));
    match find_class(&["images", "imgs"]).zip(find_class(&["masks", "labels", "annotations", "ground_truth"])) {
        Some((images, masks)) => {
            let message = format!("{masks} holds per-pixel labels for {images}, which are not read; add a labels.csv");
            Err(Error::invalid_file(root, message))
        }
        None => Ok(()),
    }
}

pub(crate) fn has_label_word(text: &str) -> bool {
    split_words(text).iter().any(|word| LABEL_WORDS.contains(&word.as_str()))
}

pub(crate) fn has_label_name(file: &Path) -> bool {
    has_label_word(&get_stem(file))
}

pub(crate) fn has_output_name(file: &Path) -> bool {
    let words = split_words(&get_stem(file));
    words.iter().any(|word| OUTPUT_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// Looks at keys and headers only, since a caption or a path may hold any word.
fn has_label_field(file: &Path, text: &str) -> bool {
    if has_extension(file, &["json", "jsonl", "ndjson"]) {
        let parts: Vec<_> = text.split('"').collect();
        let keys: HashSet<_> =
            parts.windows(2).filter(|pair| pair[1].trim_start().starts_with(':')).map(|pair| pair[0]).collect();
        keys.into_iter().any(|key| !key.contains('.') && has_label_word(key))
    } else if has_extension(file, &["xml"]) {
        ["<annotation", " label=", "<label"].iter().any(|markup| text.contains(markup))
    } else {
        // Title rows may precede the header.
        let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).take(4);
        lines
            .flat_map(|line| line.split([',', ';', '\t', '|']))
            .any(|cell| !cell.contains(['.', '/']) && has_label_word(cell))
    }
}

/// Finds a file that is named after an image and holds its labels, as YOLO, LabelMe and LabelImg write.
fn find_label_sidecar<'a>(sidecars: &[&'a PathBuf]) -> Option<&'a PathBuf> {
    let mut directories = BTreeMap::<_, Vec<_>>::new();
    for &file in sidecars {
        directories.entry((file.parent(), file.extension())).or_default().push(file);
    }
    directories.into_values().find_map(|files| {
        let mut sample = files.iter().copied().step_by(files.len().div_ceil(MAX_SIDECARS_PER_DIRECTORY));
        let mut directory_class = None;
        sample.find(|file| {
            let text = read_excerpt(file);
            if has_extension(file, &["xml"]) {
                // PASCAL VOC boxes can be read, so they count only if they contradict the directory.
                let class = VocAnnotation::parse(&text)
                    .ok()
                    .flatten()
                    .and_then(|(parsed, _)| parsed.annotation.objects.into_iter().next());
                class.is_some_and(|object| {
                    *directory_class.get_or_insert(fold_case(&object.class)) != fold_case(&object.class)
                })
            } else if has_extension(file, &["txt"]) {
                is_yolo_annotation(&text)
            } else {
                has_label_field(file, &text)
            }
        })
    })
}

/// Tests for a class index followed by at least four coordinates from 0 to 1.
pub(super) fn is_yolo_annotation(text: &str) -> bool {
    let fields: Vec<_> = text::split_lines(text).next().unwrap_or_default().split_whitespace().collect();
    let is_coordinate = |field: &&str| text::parse_number(field).is_some_and(|value| (0.0..=1.0).contains(&value));
    fields.len() >= 5
        && text::parse_number(fields[0]).is_some_and(|index| index.fract() == 0.0)
        && fields[1..5].iter().all(is_coordinate)
}

pub(super) fn is_yolo_configuration(file: &Path) -> bool {
    has_extension(file, &["yaml", "yml"])
        && text::split_lines(&read_excerpt(file))
            .any(|line| line.split(':').next().is_some_and(|key| key.trim_matches([' ', '"', '\'']) == "names"))
}

/// Returns both ends of a file as text, with malformed bytes replaced. An unreadable file gives an empty string.
pub(super) fn read_excerpt(path: &Path) -> String {
    let read_ends = || -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (InputFile::open(path)?, Vec::new());
        file.by_ref().take(EXCERPT_BYTES).read_to_end(&mut bytes)?;
        file.seek(SeekFrom::Start(file.get_length()?.saturating_sub(EXCERPT_BYTES).max(EXCERPT_BYTES)))?;
        file.take(EXCERPT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    text::decode_lossy(&read_ends().unwrap_or_default())
}
