//! Arrays that are identified by name, such as `x_train` and `y_train`, in `.npz` archives or `.npy` files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::arrays::{ArrayReader, Labelled};
use super::grouping::{GroupColumn, is_group_column};
use crate::data::paths::{get_stem, list_intermediate_directories};
use crate::data::recording::FRAME_ARRAY_NAMES;
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::formats::array::Array;
use crate::formats::npy::{self, is_npy};
use crate::formats::npz;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum ArrayRole {
    Images,
    Labels,
    /// Holds the array's name, such as `subject`.
    Groups(String),
    Classes,
}

impl ArrayRole {
    fn from_name(name: &str) -> Option<Self> {
        match name {
            _ if FRAME_ARRAY_NAMES.contains(&name) => Some(Self::Images),
            "y" | "labels" | "label" | "targets" | "target" | "arr1" => Some(Self::Labels),
            "classes" | "classnames" | "labelnames" | "targetnames" => Some(Self::Classes),
            _ => is_group_column(name).then(|| Self::Groups(name.into())),
        }
    }

    /// A split's name may come before or after the role's, as in `train_images` and `X_test`.
    fn parse_with_split(name: &str) -> Option<(Self, Option<Split>)> {
        let name: String = name.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
        let halves = (0..name.len())
            .map(|index| name.split_at(index))
            .flat_map(|(prefix, suffix)| [(prefix, suffix), (suffix, prefix)]);
        let mut matches = halves.filter_map(|(role, split)| {
            Some((
                Self::from_name(role)?,
                Some(Split::from_name(split.trim_end_matches(|character: char| character.is_ascii_digit()))?),
            ))
        });
        Self::from_name(&name).map(|role| (role, None)).or_else(|| matches.next())
    }
}

type ArraysByRole = BTreeMap<(Split, ArrayRole), (PathBuf, Result<Array>)>;

/// Returns `None` unless `files` includes an archive or an array of labels outside any class directory.
pub(crate) fn open(root: &Path, files: &[PathBuf]) -> Result<Option<ArrayReader>> {
    let is_outside_classes = |file: &&PathBuf| {
        list_intermediate_directories(root, file).iter().all(|name| Split::find_in_name(name).is_some())
    };
    let has_role = |file: &&PathBuf| !is_npy(file) || ArrayRole::parse_with_split(&get_stem(file)).is_some();
    let files: Vec<_> = files.iter().filter(is_outside_classes).filter(has_role).collect();
    if !files.iter().any(|file| {
        !is_npy(file) || matches!(ArrayRole::parse_with_split(&get_stem(file)), Some((ArrayRole::Labels, _)))
    }) {
        return Ok(None);
    }
    let mut arrays = ArraysByRole::new();
    for (&file, path_split) in files.iter().zip(Split::from_paths(root, &files)) {
        // A single file is the complete dataset, whatever its name.
        let path_split = path_split.filter(|_| files.len() > 1).unwrap_or(Split::All);
        let mut add_array = |(role, split): (ArrayRole, Option<Split>), name: PathBuf, array: Result<Array>| {
            let split = split.unwrap_or(path_split);
            let array = match role {
                ArrayRole::Groups(_) => array,
                _ => Ok(array?),
            };
            let Some((previous_name, _)) = arrays.insert((split, role), (name.clone(), array)) else { return Ok(()) };
            Err(Error::invalid_file(name, format!("{} has the same role; keep one of them", previous_name.display())))
        };
        if !is_npy(file) {
            read_archive(file, &mut add_array)?;
        } else if let Some(role) = ArrayRole::parse_with_split(&get_stem(file)) {
            add_array(role, file.clone(), npy::read_file(file))?;
        }
    }
    let mut reader = pair_images_with_labels(root, arrays)?;
    reader.files = files.into_iter().cloned().collect();
    Ok(Some(reader))
}

/// Members without a role are not read, so they may be of any type.
fn read_archive(
    path: &Path,
    add_array: &mut impl FnMut((ArrayRole, Option<Split>), PathBuf, Result<Array>) -> Result<()>,
) -> Result<()> {
    let (mut unknown_keys, mut has_roles) = (Vec::new(), false);
    npz::for_each_array(path, |key, name, read_array| match ArrayRole::parse_with_split(key) {
        Some(role) => {
            has_roles = true;
            add_array(role, name.into(), read_array())
        }
        None => {
            unknown_keys.push(key.to_string());
            Ok(())
        }
    })?;
    if !has_roles {
        let key_list = unknown_keys[..unknown_keys.len().min(8)].join(", ");
        return Err(Error::invalid_file(
            path,
            format!("has no x and y, or x_train and y_train, only [{key_list}]; rename them"),
        ));
    }
    Ok(())
}

fn pair_images_with_labels(root: &Path, mut arrays: ArraysByRole) -> Result<ArrayReader> {
    let (mut parts, mut classes, mut group_arrays) = (Vec::new(), None, Vec::new());
    while let Some(((split, role), (name, array))) = arrays.pop_first() {
        match (role, arrays.remove(&(split, ArrayRole::Labels))) {
            (ArrayRole::Images, Some((_, labels))) => {
                parts.push((split, name, Labelled { images: array?, labels: labels?, groups: None }));
            }
            (ArrayRole::Images, None) => {
                return Err(Error::invalid_file(name, "has no labels; add y for x, y_test for x_test"));
            }
            (ArrayRole::Groups(column), _) if split <= Split::Train => group_arrays.push((column, name, array)),
            (ArrayRole::Groups(_), _) => {}
            (ArrayRole::Classes, _) => classes = Some(array?.to_label_names().map_err(|error| error.in_file(name))?),
            (ArrayRole::Labels, _) => {
                return Err(Error::invalid_file(name, "has no images; add x for y, x_test for y_test"));
            }
        }
    }
    if parts.is_empty() {
        return Err(Error::invalid_file(root, "has no x and y, or x_train and y_train; add them"));
    }
    let mut reader = ArrayReader::new(root, parts, classes)?;
    if let Some(row_count) = reader.count_rows_to_split() {
        let columns = group_arrays
            .into_iter()
            .filter_map(|(column, name, array)| read_group_column(column, &name, array, row_count).transpose());
        reader.select_groups(&columns.collect::<Result<Vec<_>>>()?);
    }
    Ok(reader)
}

/// Returns `None` for an array that holds something else, such as a `camera` matrix or `location` coordinates.
fn read_group_column(name: String, path: &Path, array: Result<Array>, row_count: usize) -> Result<Option<GroupColumn>> {
    let array = array?;
    // A row without a subject or a site is in no group.
    let is_required = name.starts_with("group");
    match array.to_label_names().or_else(|error| array.list_optional_names().filter(|_| !is_required).ok_or(error)) {
        Ok(values) if values.len() == row_count => Ok(Some(GroupColumn { name, values })),
        _ if !is_required => Ok(None),
        Ok(values) => Err(Error::invalid_file(
            path,
            format!("has {} groups for {row_count} images; give one for each", values.len()),
        )),
        Err(error) => Err(error.in_file(path)),
    }
}
