//! A study's accuracy under each `eval-degrade` chain: the train-by-test matrix, and curves over severity.

use super::summary::{MeanStd, StudySummary, SummaryRow};
use super::tables::{escape_markdown, escape_spreadsheet_formula};
use crate::chart::{LineChart, Point, compute_ticks};
use crate::degrade::Chain;
use crate::fs::{FileKind, has_marker};

pub(super) const MATRIX_FILE: FileKind =
    FileKind::new("a study's matrix", |path| has_marker(path, MATRIX_HEADER.len(), MATRIX_HEADER));

const MATRIX_HEADER: &str = "name,train_degrade,seed,eval_degrade,top1\n";

/// Returns the names of each series of chains that differ only in their parameters, joined by `+`.
pub(super) fn list_curve_names(chains: &[Chain]) -> Vec<String> {
    let names: Vec<_> = chains.iter().map(format_curve_name).collect();
    let is_second = |&index: &usize| names[..index].iter().filter(|name| **name == names[index]).count() == 1;
    (0..names.len()).filter(is_second).map(|index| names[index].clone()).collect()
}

fn format_curve_name(chain: &Chain) -> String {
    chain.list_stage_names().join("+")
}

impl StudySummary {
    /// Returns a Markdown table with a row for each run group and a column for each chain.
    pub(super) fn format_matrix(&self) -> String {
        let header: String = self.eval_degrade.iter().map(|chain| format!(" {chain} |")).collect();
        let format_row = |row: &SummaryRow| {
            let cells: String = row.eval_top1.iter().map(|&top1| format!(" {} |", row.format_metric(top1))).collect();
            format!("| {} |{cells}\n", escape_markdown(&row.name))
        };
        let (rule, rows) = (" ---: |".repeat(self.eval_degrade.len()), self.rows.iter().map(format_row));
        format!("| Top-1 under |{header}\n| --- |{rule}\n{}", rows.collect::<String>())
    }

    /// Returns one record for each finished run and chain.
    pub(super) fn to_matrix_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(MATRIX_HEADER.as_bytes().to_vec());
        for ((row, run), chain) in
            self.iter_runs().flat_map(|pair| self.eval_degrade.iter().map(move |chain| (pair, chain)))
        {
            if let Some(top1) = run.find_top1(chain) {
                let name = escape_spreadsheet_formula(&row.name);
                let record = [name, row.degrade.clone(), run.seed.to_string(), chain.to_string(), format!("{top1:.2}")];
                writer.write_record(record).expect("the records have equal lengths, and are written to memory");
            }
        }
        String::from_utf8_lossy_owned(writer.into_inner().expect("the records are written to memory"))
    }

    /// Plots each row's top-1 under the chains of `curve_name` in their listed order, after `none` if that is listed.
    pub(super) fn plot_severity_curve(&self, curve_name: &str) -> String {
        let chains = self.eval_degrade.iter().enumerate();
        let mut columns: Vec<_> =
            chains.filter(|(_, chain)| chain.is_none() || format_curve_name(chain) == curve_name).collect();
        columns.sort_by_key(|(_, chain)| !chain.is_none());
        let format_tick = |chain: &Chain| {
            chain
                .to_string()
                .split(',')
                .map(|stage| stage.split_once(':').map_or(stage, |(_, params)| params))
                .collect::<Vec<_>>()
                .join(",")
        };
        let x_ticks = columns.iter().zip(0u16..).map(|((_, chain), x)| (x.into(), format_tick(chain))).collect();
        let list_points = |row: &SummaryRow| {
            let points = columns.iter().zip(0u16..).filter_map(|(&(column, _), x)| {
                let MeanStd { mean, std } = row.eval_top1[column]?;
                Some(Point { x: x.into(), y: mean, interval: std.map(|std| [mean - std, mean + std]) })
            });
            (row.name.clone(), points.collect())
        };
        let x_label = &format!("{curve_name}, against top-1 in % of {} images", self.split);
        let (y_ticks, series) = (compute_ticks(100.0), self.rows.iter().map(list_points).collect());
        LineChart { title: &self.title, x_label, x_ticks, y_ticks, series, plot_size: [480.0, 300.0] }.to_svg()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curves_need_two_chains_of_the_same_stages() {
        let texts = ["none", "fog:1", "blur:1,noise:5", "blur:1", "fog:2", "blur:2,noise:5", "fog:3"];
        assert_eq!(list_curve_names(&texts.map(|text| text.parse().unwrap())), ["fog", "blur+noise"]);
    }
}
