//! Counts of the files in a directory that a job does not read.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::text::escape_name;

/// Lowercase stems of files that are common in directories and are never data.
const NON_DATA_STEMS: [&str; 5] = ["readme", "license", "licence", "copying", "citation"];
const NON_DATA_NAMES: [&str; 3] = ["thumbs.db", "ehthumbs.db", "desktop.ini"];

/// File counts by lowercase extension, such as `.dat`. Files without an extension are under the empty string.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct IgnoredFiles(pub BTreeMap<String, usize>);

impl IgnoredFiles {
    pub(crate) fn count(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut ignored = Self::default();
        for file in files {
            let name = escape_name(file.as_ref().file_name().unwrap_or_default()).to_lowercase();
            let stem = name.split('.').next().unwrap_or_default();
            if !NON_DATA_STEMS.contains(&stem) && !NON_DATA_NAMES.contains(&name.as_str()) {
                let extension = name.rfind('.').map_or("", |index| &name[index..]);
                *ignored.0.entry(extension.into()).or_default() += 1;
            }
        }
        ignored
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&mut self, other: &Self) {
        for (extension, count) in &other.0 {
            *self.0.entry(extension.clone()).or_default() += count;
        }
    }

    /// Returns a suffix for an error message, such as ` (ignored files: 12 .dat)`, or an empty string.
    pub(crate) fn format_suffix(&self) -> String {
        if self.is_empty() { String::new() } else { format!(" (ignored files: {self})") }
    }
}

/// Formats the counts in descending order, as in `12 .dat, 1 without an extension`.
impl fmt::Display for IgnoredFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_EXTENSIONS: usize = 12;
        let mut counts = Vec::from_iter(&self.0);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let format_count = |&(extension, count): &(&String, &usize)| match extension.as_str() {
            "" => format!("{count} without an extension"),
            _ => format!("{count} {}", extension.replace(char::is_control, " ")),
        };
        let mut parts: Vec<_> = counts.iter().take(MAX_EXTENSIONS).map(format_count).collect();
        let other_count: usize = counts.iter().skip(MAX_EXTENSIONS).map(|&(_, count)| count).sum();
        parts.extend((other_count > 0).then(|| format!("{other_count} with other extensions")));
        formatter.write_str(&if parts.is_empty() { "none".into() } else { parts.join(", ") })
    }
}
