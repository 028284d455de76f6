//! A study's summary as a Markdown table and as CSV.

use std::path::Path;

use super::cache::RunResult;
use super::summary::{StudySummary, SummaryRow};
use crate::fs::{FileKind, has_marker, read_prefix};

pub(super) const MARKDOWN_FILE: FileKind = FileKind::new("a study's table", is_unedited_table);
pub(super) const CSV_FILE: FileKind =
    FileKind::new("a study's CSV file", |path| has_marker(path, CSV_HEADER.len(), CSV_HEADER));

const CSV_HEADER: &str =
    "name,net,degrade,method,pretrain_degrade,seed,status,split,top1,top5,paper_top1,paper_top5,key,input,parameters\n";
const MARKDOWN_COLUMNS: [&str; 11] =
    ["Run", "Network", "Degradation", "Method", "β", "Parameters", "Seeds", "Top-1", "Paper", "Top-5", "Paper"];
/// The number of leading columns that are left-aligned.
const TEXT_COLUMN_COUNT: usize = 5;
/// Every line of the footer starts with one of these. They identify the tables of earlier releases, and must not change.
const FOOTER_PREFIXES: [&str; 6] = [
    "Percent right of ",
    "Figures are the mean ",
    "The data has no test split",
    "Paper: ",
    "The paper's figures ",
    "- Run ",
];
const MAX_TABLE_BYTES: usize = 16 << 20;

/// Returns whether the file has only lines that [`StudySummary::to_markdown`] writes, so that no user's notes are lost.
fn is_unedited_table(path: &Path) -> bool {
    let text = String::from_utf8_lossy_owned(read_prefix(path, MAX_TABLE_BYTES));
    let parts: Vec<_> = text.split("\n\n").collect();
    let ([title, table, footer, ..], ..=4) = (&parts[..], parts.len()) else { return false };
    title.lines().count() == 1
        && table.starts_with("| Run | Network | Degradation |")
        && table.lines().chain(parts[3..].iter().flat_map(|matrix| matrix.lines())).all(|line| line.starts_with('|'))
        && footer.lines().all(|line| FOOTER_PREFIXES.iter().any(|prefix| line.starts_with(prefix)))
}

impl StudySummary {
    pub fn to_markdown(&self) -> String {
        let matrix = (!self.eval_degrade.is_empty()).then(|| self.format_matrix());
        let title = format!("# {}\n", escape_markdown(&self.title));
        [title, self.format_table(), self.format_footer()].into_iter().chain(matrix).collect::<Vec<_>>().join("\n")
    }

    fn format_table(&self) -> String {
        let is_visible = MARKDOWN_COLUMNS.map(|column| match column {
            "Parameters" => self.rows.iter().any(|row| row.net != self.rows[0].net),
            "Paper" => self.paper.is_some(),
            _ => true,
        });
        let format_line = |cells: [String; MARKDOWN_COLUMNS.len()]| {
            let visible_cells = cells.into_iter().zip(is_visible).filter(|(_, is_visible)| *is_visible);
            visible_cells.map(|(cell, _)| format!("| {cell} ")).collect::<String>() + "|\n"
        };
        let mut table = format_line(MARKDOWN_COLUMNS.map(String::from));
        table +=
            &format_line(std::array::from_fn(|index| if index < TEXT_COLUMN_COUNT { "---" } else { "---:" }.into()));
        for row in &self.rows {
            table += &format_line([
                escape_markdown(&row.name),
                row.net.clone(),
                row.degrade.clone(),
                row.method.to_string(),
                row.pretrain_degrade.clone().unwrap_or_default(),
                format_parameter_count(row),
                format_seed_count(row),
                row.format_metric(row.top1),
                format_accuracy(row.paper.top1),
                row.format_metric(row.top5),
                format_accuracy(row.paper.top5),
            ]);
        }
        table
    }

    fn format_footer(&self) -> String {
        let mut footer = format!(
            "Percent right of {} {} images, under each run's degradation, after training on {} images.\n\
             Figures are the mean ± the standard deviation over finished seeds. β is the degradation in pre-training.\n",
            self.eval_image_count, self.split, self.training_image_count
        );
        let is_validation = self.split != "test";
        if is_validation {
            footer += "The data has no test split, so the accuracies are on validation images.\n";
        }
        footer.extend(self.paper.as_ref().map(|citation| format!("Paper: {}\n", escape_markdown(citation))));
        if self.is_paper_excluded {
            footer += "The paper's figures are excluded, because they apply to a different data set.\n";
        }
        for (row, run) in self.iter_runs().filter(|_| is_validation) {
            if let Some(RunResult::Finished { top1, validation: Some(validation), .. }) = &run.outcome {
                let name = escape_markdown(&row.name);
                footer += &format!("- Run {name}, seed {}: top-1 {top1:.2}% {validation}\n", run.seed);
            }
        }
        footer
    }

    /// Returns one record for each run.
    pub(super) fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(CSV_HEADER.as_bytes().to_vec());
        for (row, run) in self.iter_runs() {
            let (top1, top5) = run.accuracies().unzip();
            let record = [
                escape_spreadsheet_formula(&row.name),
                row.net.clone(),
                row.degrade.clone(),
                row.method.to_string(),
                row.pretrain_degrade.clone().unwrap_or_default(),
                run.seed.to_string(),
                run.status().into(),
                self.split.into(),
                format_accuracy(top1),
                format_accuracy(top5),
                format_accuracy(row.paper.top1),
                format_accuracy(row.paper.top5),
                run.key.clone(),
                row.input.clone(),
                format_parameter_count(row),
            ];
            writer.write_record(record).expect("the records have equal lengths, and are written to memory");
        }
        String::from_utf8_lossy_owned(writer.into_inner().expect("the records are written to memory"))
    }
}

fn format_parameter_count(row: &SummaryRow) -> String {
    row.parameter_count.map(|count| count.to_string()).unwrap_or_default()
}

/// Formats the number of finished runs, followed by the others, as in `3` or `1 (2 missing)`.
fn format_seed_count(row: &SummaryRow) -> String {
    let statuses = ["diverged", "missing"].into_iter().filter(|status| row.count_runs(status) > 0);
    let unfinished: Vec<_> = statuses.map(|status| format!("{} {status}", row.count_runs(status))).collect();
    let finished_count = row.count_runs("finished");
    if unfinished.is_empty() {
        finished_count.to_string()
    } else {
        format!("{finished_count} ({})", unfinished.join(", "))
    }
}

fn format_accuracy(accuracy: Option<f64>) -> String {
    accuracy.map(|accuracy| format!("{accuracy:.2}")).unwrap_or_default()
}

pub(super) fn escape_markdown(text: &str) -> String {
    let escape_character =
        |character: char| r"\`*_[]<>|&~$#".contains(character).then_some('\\').into_iter().chain([character]);
    text.replace(char::is_control, " ").chars().flat_map(escape_character).collect()
}

/// Prefixes an apostrophe to a cell that starts like a formula, since spreadsheets evaluate it even if it is quoted.
pub(super) fn escape_spreadsheet_formula(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_of_release_0_3_0_is_recognized() {
        let table = "# Title\n\n\
            | Run | Network | Degradation | Method | β | Seeds | Top-1 | Top-5 |\n\
            | --- | --- | --- | --- | --- | ---: | ---: | ---: |\n\
            | none, scratch | default | none | scratch |  | 1 | 50.00 | 100.00 |\n\n\
            Percent right of 4 validation images, under each run's own degradation, after training on 36 images.\n\
            Figures are the mean ± the standard deviation over finished seeds. β is the degradation in pre-training.\n\
            The data has no test split, so the scores are on validation images.\n\
            The paper's figures are left out, because they are for other data.\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, table).unwrap();
        assert!(is_unedited_table(file.path()));
    }
}
