//! The reader for tables with a label and a frame's pixel values in each row, such as MNIST's CSV and FER2013.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::csv_columns::{LABEL_HEADERS, MISSING_VALUE_MARKERS, SPLIT_HEADERS, create_line_error, find_column};
use super::grouping::{Grouping, is_group_column};
use super::reader::{DatasetReader, TargetFormat, describe_counts};
use crate::data::builder::{DatasetBuilder, fill_slots};
use crate::data::class_names::{assign_class_indices, normalize_spellings};
use crate::data::dataset::{Group, SourceFile};
use crate::data::format_inference::infer_recording_format;
use crate::data::frame_storage::allocate_frames;
use crate::data::recording::ShapeHint;
use crate::data::recording::log_table::LogTable;
use crate::data::split::{Split, split_words};
use crate::data::{Dataset, SkippedFile};
use crate::error::Result;
use crate::formats::text::parse_finite_number;
use crate::frame::Size;
use crate::progress::Listener;
use crate::text::escape_name;

/// Words in the names of columns that hold neither labels nor pixels.
const METADATA_WORDS: [&str; 9] =
    ["id", "index", "unnamed", "frame", "time", "timestamp", "date", "datetime", "millis"];
/// The labels of the rows that spreadsheets add below a table.
const SUMMARY_LABELS: [&str; 5] = ["total", "grand total", "sum", "mean", "average"];
/// A column without a name holds labels only if it has at most this many values.
const MAX_UNNAMED_CLASSES: usize = 100;

pub(crate) struct FrameTableReader {
    root: PathBuf,
    tables: Vec<(PathBuf, LogTable)>,
    /// One for each row of each table.
    samples: Vec<Sample>,
    splits: BTreeSet<Split>,
    skipped_files: Vec<SkippedFile>,
    description_suffix: String,
    /// The frame size of `--raw WxH:text`.
    raw_size: Option<Size>,
}

struct Sample {
    table_index: usize,
    row_index: usize,
    split: Split,
    /// Is empty for a row without a label.
    label: String,
    group: Option<Group>,
}

impl FrameTableReader {
    /// Returns `None` if no table has labels. With `requires_name`, their column must be named as labels.
    pub fn open(root: &Path, files: &[PathBuf], raw_size: Option<Size>, requires_name: bool) -> Result<Option<Self>> {
        let (mut tables, mut samples, mut skipped_files) = (Vec::new(), Vec::new(), Vec::new());
        for (file, file_split) in files.iter().zip(Split::from_paths(root, files)) {
            let mut table = LogTable::read(file)?;
            let label_column = match find_column(&table.field_names, LABEL_HEADERS) {
                None if requires_name && tables.is_empty() => return Ok(None),
                None => find_unnamed_labels(&mut table),
                named => named,
            };
            match label_column.zip(file_split) {
                Some((label_column, split)) => {
                    let rows = list_samples(&table, tables.len(), label_column, split);
                    samples.extend(rows.map_err(|error| error.in_file(file))?);
                    tables.push((file.clone(), LogTable { has_one_frame_per_row: true, ..table }));
                }
                None if label_column.is_none() => {
                    skipped_files.push(SkippedFile::new(file, "it has no column of labels"))
                }
                None => skipped_files.push(SkippedFile::new(file, "its name has no split keyword, as train.csv has")),
            }
        }
        if samples.is_empty() {
            return Ok(None);
        }
        normalize_spellings(samples.iter_mut().map(|sample| &mut sample.label).collect());
        let fields = samples.iter().map(|sample| {
            let table: &LogTable = &tables[sample.table_index].1;
            table.field_names.iter().zip(&table.rows[sample.row_index].fields).filter(|(name, _)| is_group_column(name))
        });
        let grouping = Grouping::from_rows(fields, &Vec::from_iter(samples.iter().map(|sample| &sample.label)));
        let splits: BTreeSet<_> = samples.iter().map(|sample| sample.split).collect();
        for (index, sample) in samples.iter_mut().enumerate() {
            let file_group = || Group::recording(&escape_name(&tables[sample.table_index].0));
            sample.group =
                grouping.groups.get(index).copied().unwrap_or_else(|| (tables.len() > splits.len()).then(file_group));
        }
        let description_suffix = grouping.describe();
        Ok(Some(Self { root: root.into(), tables, samples, splits, skipped_files, description_suffix, raw_size }))
    }

    fn iter_samples(&self, split: Split) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.split == split)
    }

    fn resolve_hint(&self, hint: ShapeHint) -> ShapeHint {
        ShapeHint { size: self.raw_size.or(hint.size), ..hint }
    }
}

/// Returns the only column that has no other role and repeats its values, or else the first or last number of each row.
fn find_unnamed_labels(table: &mut LogTable) -> Option<usize> {
    let split_column = find_column(&table.field_names, SPLIT_HEADERS);
    let is_candidate = |&index: &usize| {
        let (name, values) = (&table.field_names[index], table.rows.iter().map(|row| &row.fields[index]));
        let is_measurement = |value: &&String| parse_finite_number(value).is_some_and(|number| number.fract() != 0.0);
        let values = BTreeSet::from_iter(values);
        Some(index) != split_column
            && !is_group_column(name)
            && !split_words(name).iter().any(|word| METADATA_WORDS.contains(&word.as_str()))
            && (2..=MAX_UNNAMED_CLASSES.min(table.rows.len() / 2)).contains(&values.len())
            && !values.iter().any(is_measurement)
            && !values.iter().all(|value| Split::find_in_name(value).is_some())
    };
    match Vec::from_iter((0..table.field_names.len()).filter(is_candidate))[..] {
        [index] => return Some(index),
        // A square row has no value to spare.
        [] if table.value_count.isqrt().pow(2) != table.value_count
            && table.field_names.iter().all(String::is_empty) => {}
        _ => return None,
    }
    // Class indices are nearly consecutive integers from about 0, unlike the values of a pixel.
    let holds_indices = |&index: &usize| {
        let values =
            table.iter_column(index).map(|value| Some(value as i64).filter(|&integer| integer as f32 == value));
        values.collect::<Option<BTreeSet<_>>>().is_some_and(|values| {
            (2..=MAX_UNNAMED_CLASSES.min(table.rows.len() / 2)).contains(&values.len())
                && values.iter().all(|value| (-1..=2 * values.len() as i64).contains(value))
        })
    };
    let [index] = Vec::from_iter([0, table.value_count - 1].into_iter().filter(holds_indices))[..] else { return None };
    table.extract_field(index, LABEL_HEADERS[0]);
    Some(table.field_names.len() - 1)
}

fn list_samples(table: &LogTable, table_index: usize, label_column: usize, file_split: Split) -> Result<Vec<Sample>> {
    let (split_column, mut samples) = (find_column(&table.field_names, SPLIT_HEADERS), Vec::new());
    let default_split = if split_column.is_some() && file_split == Split::All { Split::Train } else { file_split };
    for (row_index, row) in table.rows.iter().enumerate() {
        let create_error = |message: String| create_line_error(row.line_number, message);
        let get_field = |column: Option<usize>| {
            let field = row.fields[column?].as_str();
            (row.values.is_ok() && !field.is_empty() && !MISSING_VALUE_MARKERS.contains(&field)).then_some(field)
        };
        let split = get_field(split_column).map_or(Ok(default_split), |name| {
            Split::find_in_name(name)
                .ok_or_else(|| create_error(format!("has the split '{name}'; use train, validation or test")))
        })?;
        let label = match get_field(Some(label_column)).unwrap_or_default() {
            label if label.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(create_error("is not valid UTF-8; save the file as UTF-8".into()));
            }
            // `numpy.savetxt` writes the label 3 as 3.000000000000000000e+00.
            label
                if label.contains(['.', ','])
                    && let Some(number) = parse_finite_number(label) =>
            {
                number.to_string()
            }
            label => label.into(),
        };
        samples.push(Sample { table_index, row_index, split, label, group: None });
    }
    if let [others @ .., Sample { label, row_index, .. }] = &samples[..]
        && SUMMARY_LABELS.contains(&label.to_lowercase().trim_end_matches(':'))
        && others.iter().all(|sample| sample.label != *label)
    {
        let message = format!("is the only row labeled '{label}', so it may be a summary and not a frame; remove it");
        return Err(create_line_error(table.rows[*row_index].line_number, message));
    }
    Ok(samples)
}

impl DatasetReader for FrameTableReader {
    fn describe(&self) -> String {
        let classes: BTreeSet<_> =
            self.samples.iter().map(|sample| &sample.label).filter(|label| !label.is_empty()).collect();
        let counts =
            describe_counts(self.splits.iter().map(|&split| (split, self.iter_samples(split).count())), "images");
        format!("rows of pixel values, for {} classes: {counts}{}", classes.len(), self.description_suffix)
    }

    fn splits(&self) -> Vec<Split> {
        self.splits.iter().copied().collect()
    }

    fn skipped_files(&self) -> &[SkippedFile] {
        &self.skipped_files
    }

    fn files(&self) -> Vec<&Path> {
        self.tables.iter().map(|(path, _)| path.as_path()).collect()
    }

    fn read_image_sizes(&self, split: Split, hint: ShapeHint) -> Result<Vec<Size>> {
        let formats: Vec<_> = self.tables.iter().map(|(_, table)| table.probe(self.resolve_hint(hint)).ok()).collect();
        Ok(self.iter_samples(split).filter_map(|sample| Some(formats[sample.table_index]?.size)).collect())
    }

    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let hint = self.resolve_hint(target.to_shape_hint());
        let probe_table = |(path, table): &(PathBuf, LogTable)| table.probe(hint).map_err(|error| error.in_file(path));
        let format = target.resolve(|| infer_recording_format(self.tables.iter().map(probe_table).collect(), true))?;
        let samples: Vec<_> = self.iter_samples(split).collect();
        let (mut shapes, mut source_files) = (BTreeMap::new(), Vec::new());
        for (first_frame_index, sample) in samples.iter().enumerate() {
            let (path, table) = &self.tables[sample.table_index];
            if let Entry::Vacant(entry) = shapes.entry(sample.table_index) {
                entry.insert(table.infer_shape(hint).map_err(|error| error.in_file(path))?);
                source_files.push(SourceFile { path: path.clone(), first_frame_index, is_container: true });
            }
        }
        let mut pixels = allocate_frames(samples.len(), &format)?;
        let failures = fill_slots(&mut pixels, &format, |index| {
            let Sample { table_index, row_index, label, .. } = samples[index];
            let row = &self.tables[*table_index].1.rows[*row_index];
            let frame = shapes[table_index].build_frame(std::slice::from_ref(row), &format)?;
            if label.is_empty() { Err(create_line_error(row.line_number, "has no label")) } else { Ok(frame) }
        })?;
        listener.report_count("reading", samples.len(), samples.len())?;
        let (classes, labels) = assign_class_indices(samples.iter().map(|sample| &sample.label), &[]);
        let groups = samples.iter().map(|sample| sample.group).collect();
        DatasetBuilder { format, pixels, classes: &classes, labels, groups, source_files, failures }
            .build(&self.root, skipped)
    }
}
