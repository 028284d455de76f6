//! The reader for Parquet files of Hugging Face's `datasets`, which have an encoded image and a label in each row.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parquet::basic::{Repetition, Type as Physical};
use parquet::file::reader::FileReader;
use parquet::record::Field;
use parquet::schema::types::{Type, TypePtr};
use rayon::prelude::*;
use serde_json::Value;

use super::grouping::{GroupColumn, Grouping, is_group_column};
use super::parquet_validation::{catch_reader_panic, create_corruption_error, open_file};
use super::reader::{DatasetReader, TargetFormat, describe_counts};
use crate::data::builder::{DatasetBuilder, fill_slots};
use crate::data::class_names::{assign_class_indices, check_distinct};
use crate::data::dataset::SourceFile;
use crate::data::format_inference::infer_common_format;
use crate::data::frame_storage::{allocate_frames, compute_frame_bytes};
use crate::data::recording::ShapeHint;
use crate::data::split::Split;
use crate::data::{Dataset, SkippedFile};
use crate::error::{Error, Result};
use crate::frame::{Format, Size};
use crate::fs::input::LocalFile;
use crate::image_io::read;
use crate::progress::Listener;

/// Column names in order of preference.
const IMAGE_COLUMNS: [&str; 2] = ["image", "img"];
const LABEL_COLUMNS: [&str; 5] = ["label", "labels", "fine_label", "class", "category"];
/// The number of encoded rows that are in memory at once.
const BATCH_SIZE: usize = 64;

pub(crate) struct ParquetReader {
    root: PathBuf,
    splits: BTreeMap<Split, Vec<Shard>>,
    skipped_files: Vec<SkippedFile>,
    /// The groups of the rows of the first split.
    grouping: Grouping,
}

struct Shard {
    path: PathBuf,
    local_file: LocalFile,
    image_column: TypePtr,
    classes: Vec<String>,
    labels: Vec<Option<String>>,
    group_columns: Vec<TypePtr>,
}

impl ParquetReader {
    pub fn open(root: &Path, files: &[PathBuf]) -> Result<Self> {
        let (mut splits, mut skipped_files) = (BTreeMap::<_, Vec<Shard>>::new(), Vec::new());
        for (file, split) in files.iter().zip(Split::from_paths(root, files)) {
            let Some(split) = split else {
                skipped_files.push(SkippedFile::new(
                    file,
                    "the file name contains no split keyword (train, validation or test)",
                ));
                continue;
            };
            let shard = Shard::open(file)?;
            if shard.labels.iter().all(Option::is_none) {
                skipped_files.push(SkippedFile::new(file, "none of its rows has a label"));
            } else if splits.get(&split).is_some_and(|shards| shards[0].path.parent() != file.parent()) {
                return Err(Error::invalid_file(root, "contains more than one dataset; pass the directory of one"));
            } else {
                splits.entry(split).or_default().push(shard);
            }
        }
        let grouping = match splits.values().next() {
            None => return Err(Error::invalid_file(root, "no row has a label; use a split that has labels")),
            Some(_) if splits.contains_key(&Split::Validation) => Grouping::default(),
            Some(shards) => read_grouping(shards)?,
        };
        Ok(Self { root: root.into(), splits, skipped_files, grouping })
    }

    fn probe_formats(&self, split: Split) -> Result<Vec<Format>> {
        let mut formats = Vec::new();
        for shard in &self.splits[&split] {
            shard.for_each_batch(&shard.image_column, &mut |rows| {
                formats
                    .par_extend(rows.par_iter().filter_map(|row| read::probe_bytes(get_image_bytes(row).ok()?).ok()));
                Ok(())
            })?;
        }
        Ok(formats)
    }
}

fn read_grouping(shards: &[Shard]) -> Result<Grouping> {
    let labels: Vec<_> = shards.iter().flat_map(|shard| &shard.labels).collect();
    let (mut columns, mut first_row) = (BTreeMap::new(), 0);
    for shard in shards {
        for column in &shard.group_columns {
            let values = columns.entry(column.name()).or_insert_with(|| vec![String::new(); labels.len()]);
            let mut slots = values[first_row..][..shard.labels.len()].iter_mut();
            shard.for_each_batch(column, &mut |rows| {
                rows.iter().zip(&mut slots).for_each(|(row, slot)| *slot = format_field(row).unwrap_or_default());
                Ok(())
            })?;
        }
        first_row += shard.labels.len();
    }
    let columns: Vec<_> = columns.into_iter().map(|(name, values)| GroupColumn { name: name.into(), values }).collect();
    Ok(Grouping::select(&columns, &labels))
}

/// Returns the names of the scalar columns, followed by each row's values in them.
pub(super) fn read_table(path: &Path) -> Result<Vec<Vec<String>>> {
    let local_file = LocalFile::new(path).map_err(|cause| Error::io(path, cause))?;
    let file = open_file(path, &local_file)?;
    catch_reader_panic(path, || {
        let schema = file.metadata().file_metadata().schema();
        let columns: Vec<_> = schema.get_fields().iter().filter(|column| is_scalar_column(column)).cloned().collect();
        let mut records = vec![Vec::from_iter(columns.iter().map(|column| column.name().to_string()))];
        for row in file.get_row_iter(Some(Type::group_type_builder(schema.name()).with_fields(columns).build()?))? {
            records.push(row?.get_column_iter().map(|(_, field)| format_field(field).unwrap_or_default()).collect());
        }
        Ok(records)
    })
}

/// Returns `None` for a missing value. pandas stores integers as floats once one is missing, so 1.0 becomes `1`.
fn format_field(field: &Field) -> Option<String> {
    let format_float = |value: f64| (!value.is_nan()).then(|| value.to_string());
    match field {
        Field::Null => None,
        Field::Str(text) => Some(text.trim().to_string()).filter(|text| !text.is_empty()),
        &Field::Float(value) => format_float(value.into()),
        &Field::Double(value) => format_float(value),
        _ => Some(field.to_string()),
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let local_file = LocalFile::new(path).map_err(|cause| Error::io(path, cause))?;
        let file = open_file(path, &local_file)?;
        let metadata = file.metadata().file_metadata();
        let features_metadata =
            metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == "huggingface");
        let features_metadata: Value = features_metadata
            .and_then(|features_metadata| serde_json::from_str(features_metadata.value.as_ref()?).ok())
            .unwrap_or_default();
        let get_class_names = |column: &TypePtr| {
            serde_json::from_value(features_metadata["info"]["features"][column.name()]["names"].clone()).ok()
        };
        let columns = if metadata.schema().is_group() { metadata.schema().get_fields() } else { &[] };
        let select_column = |preferred: &[&str],
                             has_valid_type: fn(&Type) -> bool,
                             is_marked: &dyn Fn(&TypePtr) -> bool,
                             role| {
            let iter_candidates = || columns.iter().filter(|column| has_valid_type(column));
            let by_name = preferred
                .iter()
                .find_map(|name| iter_candidates().find(|column| column.name().eq_ignore_ascii_case(name)));
            let marked: Vec<_> = iter_candidates().filter(|column| is_marked(column)).collect();
            by_name.or(marked.first().copied().filter(|_| marked.len() == 1)).cloned().ok_or_else(|| {
                let column_list = columns.iter().map(|column| column.name()).collect::<Vec<_>>().join(", ");
                Error::invalid_file(
                    path,
                    format!("cannot identify the {role} among [{column_list}]; name their column '{}'", preferred[0]),
                )
            })
        };
        let image_column =
            select_column(&IMAGE_COLUMNS, is_image_column, &|column| column.is_group(), "encoded images")?;
        let label_column =
            select_column(&LABEL_COLUMNS, is_scalar_column, &|column| get_class_names(column).is_some(), "labels")?;
        let classes: Vec<String> = get_class_names(&label_column).unwrap_or_default();
        check_distinct(&classes).map_err(|error| error.in_file(path))?;
        let is_grouping = |column: &&TypePtr| {
            is_scalar_column(column)
                && is_group_column(column.name())
                && ![&image_column, &label_column].contains(column)
        };
        let group_columns = columns.iter().filter(is_grouping).cloned().collect();
        let (mut shard, mut row_labels) = (
            Self { path: path.into(), local_file, image_column, classes, labels: Vec::new(), group_columns },
            Vec::new(),
        );
        shard.for_each_batch(&label_column, &mut |rows| {
            rows.iter().try_for_each(|row| shard.parse_label(row).map(|label| row_labels.push(label)))
        })?;
        shard.labels = row_labels;
        Ok(shard)
    }

    fn parse_label(&self, field: &Field) -> Result<Option<String>> {
        let Some(text) = format_field(field) else { return Ok(None) };
        if matches!(field, Field::Str(_) | Field::Bool(_)) {
            return Ok(Some(text));
        }
        match text.trim_end_matches(".0").parse::<i64>() {
            Ok(number) if self.classes.is_empty() => Ok(Some(number.to_string())),
            // This is how `datasets` marks a row whose label is withheld.
            Ok(-1) => Ok(None),
            Ok(number) if (0..self.classes.len() as i64).contains(&number) => {
                Ok(Some(self.classes[number as usize].clone()))
            }
            _ => Err(Error::invalid_file(
                &self.path,
                format!("the label {text:.40} is not a valid class; use class indices or names"),
            )),
        }
    }

    fn for_each_batch(&self, column: &TypePtr, process_batch: &mut dyn FnMut(&[Field]) -> Result<()>) -> Result<()> {
        let file = open_file(&self.path, &self.local_file)?;
        let projection = Type::group_type_builder(file.metadata().file_metadata().schema().name());
        let rows = catch_reader_panic(&self.path, || {
            file.get_row_iter(Some(projection.with_fields(vec![column.clone()]).build()?))
        })?;
        let rows = rows.with_batch_size(BATCH_SIZE);
        let mut fields = rows.map(|row| Ok(row?.into_columns().pop().map_or(Field::Null, |(_, field)| field)));
        loop {
            match catch_reader_panic(&self.path, || {
                fields.by_ref().take(BATCH_SIZE).collect::<parquet::errors::Result<Vec<_>>>()
            })? {
                batch if batch.is_empty() => return Ok(()),
                batch => process_batch(&batch)?,
            }
        }
    }
}

impl DatasetReader for ParquetReader {
    fn describe(&self) -> String {
        let classes: BTreeSet<_> =
            self.splits.values().flatten().flat_map(|shard| shard.labels.iter().flatten()).collect();
        let counts =
            self.splits.iter().map(|(&split, shards)| (split, shards.iter().map(|shard| shard.labels.len()).sum()));
        format!(
            "Parquet with {} classes: {}{}",
            classes.len(),
            describe_counts(counts, "images"),
            self.grouping.describe()
        )
    }

    fn splits(&self) -> Vec<Split> {
        self.splits.keys().copied().collect()
    }

    fn skipped_files(&self) -> &[SkippedFile] {
        &self.skipped_files
    }

    fn files(&self) -> Vec<&Path> {
        self.splits.values().flatten().map(|shard| shard.path.as_path()).collect()
    }

    fn read_image_sizes(&self, split: Split, _: ShapeHint) -> Result<Vec<Size>> {
        Ok(self.probe_formats(split)?.iter().map(|format| format.size).collect())
    }

    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let shards = &self.splits[&split];
        let create_no_images_error = || {
            Error::invalid_file(&shards[0].path, "no row contains a readable image; embed the image bytes in the file")
        };
        let format =
            target.resolve(|| infer_common_format(&self.probe_formats(split)?).ok_or_else(create_no_images_error))?;
        let names: Vec<_> = shards.iter().flat_map(|shard| &shard.labels).collect();
        let (mut pixels, frame_bytes) = (allocate_frames(names.len(), &format)?, compute_frame_bytes(&format));
        let (mut source_files, mut failures, mut completed_count) = (Vec::new(), Vec::new(), 0);
        for shard in shards {
            source_files.push(SourceFile {
                path: shard.path.clone(),
                first_frame_index: completed_count,
                is_container: true,
            });
            let (end, create_length_error) = (completed_count + shard.labels.len(), || {
                create_corruption_error(&shard.path, "its columns differ in length")
            });
            shard.for_each_batch(&shard.image_column, &mut |rows| {
                let slots = pixels[..end * frame_bytes]
                    .get_mut(completed_count * frame_bytes..(completed_count + rows.len()) * frame_bytes);
                let batch_failures = fill_slots(slots.ok_or_else(create_length_error)?, &format, |row| {
                    match names[completed_count + row] {
                        Some(_) => format.decode_frame(get_image_bytes(&rows[row])?),
                        None => Err(Error::invalid_data("the row has no label")),
                    }
                })?;
                failures.extend(batch_failures.into_iter().map(|(row, reason)| (completed_count + row, reason)));
                completed_count += rows.len();
                listener.report_count("reading", completed_count, names.len())
            })?;
            if completed_count != end {
                return Err(create_length_error());
            }
        }
        let missing_label = String::new();
        let (classes, labels) =
            assign_class_indices(names.iter().map(|name| name.as_ref().unwrap_or(&missing_label)), &shards[0].classes);
        let groups = if self.splits.keys().next() == Some(&split) { self.grouping.groups.clone() } else { Vec::new() };
        DatasetBuilder { format, pixels, classes: &classes, labels, groups, source_files, failures }
            .build(&self.root, skipped)
    }
}

fn is_scalar_column(column: &Type) -> bool {
    column.is_primitive() && is_non_repeated(column)
}

fn is_non_repeated(column: &Type) -> bool {
    column.get_basic_info().has_repetition() && column.get_basic_info().repetition() != Repetition::REPEATED
}

/// Bytes, or a struct with a field called `bytes`.
fn is_image_column(column: &Type) -> bool {
    let is_binary = |column: &Type| is_scalar_column(column) && column.get_physical_type() == Physical::BYTE_ARRAY;
    let fields = if column.is_group() && is_non_repeated(column) { column.get_fields() } else { &[] };
    is_binary(column)
        || (fields.iter().all(|field| is_binary(field)) && fields.iter().any(|field| field.name() == "bytes"))
}

fn get_image_bytes(field: &Field) -> Result<&[u8]> {
    let inner = match field {
        Field::Group(row) => row.get_column_iter().find(|(name, _)| *name == "bytes").map(|(_, field)| field),
        field => Some(field),
    };
    match inner {
        Some(Field::Bytes(bytes)) => Ok(bytes.data()),
        _ => Err(Error::invalid_data("the row contains no image; embed the image bytes in the file")),
    }
}
