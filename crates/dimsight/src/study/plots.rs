//! A study's summary as SVG plots.

use super::summary::{MeanStd, StudySummary, SummaryRow};
use crate::chart::{Bar, LineChart, Point, compute_ticks, render_bar_chart};
use crate::fs::{FileKind, has_marker};

pub(super) const PLOT_FILE: FileKind = FileKind::new("a study's plot", |path| {
    has_marker(path, 4096, r##"font-family="system-ui, sans-serif" font-size="12" fill="#1d2433">"##)
});

impl StudySummary {
    /// Plots a bar for each row. `get_metrics` returns the measured and the published value of the metric.
    pub(super) fn plot_accuracy(
        &self,
        metric_name: &str,
        get_metrics: fn(&SummaryRow) -> (Option<MeanStd>, Option<f64>),
    ) -> String {
        let create_bar = |row: &SummaryRow| {
            let (measured, published) = get_metrics(row);
            let published_text = published.map(|accuracy| format!(" (paper {accuracy:.2})")).unwrap_or_default();
            Bar {
                label: row.name.clone(),
                value: measured.map(|measured| measured.mean),
                range: measured.and_then(|MeanStd { mean, std }| std.map(|std| [mean - std, mean + std])),
                reference: published,
                annotation: row.format_metric(measured) + &published_text,
            }
        };
        let marker_legend = if self.paper.is_some() { " Markers: the paper." } else { "" };
        let caption = format!(
            "{metric_name}, % of {} images. Error bars: standard deviation over seeds.{marker_legend}",
            self.split
        );
        render_bar_chart(&self.title, &caption, &self.rows.iter().map(create_bar).collect::<Vec<_>>())
    }

    /// Plots top-1 accuracy against the parameter count, on a logarithmic axis.
    pub(super) fn plot_accuracy_by_parameters(&self) -> String {
        let series = self.collect_series();
        let find_min_max = |get_coordinate: fn(&Point) -> f64| {
            let coordinates = series.iter().flat_map(|(_, points)| points).map(get_coordinate);
            [f64::min, f64::max].map(|select_bound| coordinates.clone().reduce(select_bound).unwrap_or(1.0))
        };
        let ([min_x, max_x], [min_y, max_y]) = (find_min_max(|point| point.x), find_min_max(|point| point.y));
        let x_ticks = (min_x as u32..=max_x as u32 + 1)
            .map(|exponent| (exponent.into(), 10u64.pow(exponent).to_string()))
            .collect();
        let y_origin = 10.0 * ((min_y - 1.0) / 10.0).floor().max(0.0);
        let y_ticks = compute_ticks(max_y - y_origin)
            .into_iter()
            .map(|(offset, _)| (y_origin + offset, (y_origin + offset).to_string()))
            .collect();
        let x_label = &format!("trained parameters, against top-1 in % of {} images", self.split);
        LineChart { title: &self.title, x_label, x_ticks, y_ticks, series, plot_size: [480.0, 300.0] }.to_svg()
    }

    /// Groups the finished rows by input, degradation and method. A series is named by those of the three that vary.
    fn collect_series(&self) -> Vec<(String, Vec<Point>)> {
        let mut field_getters: Vec<fn(&SummaryRow) -> String> =
            vec![|row| row.input.clone(), |row| row.degrade.clone(), |row| row.method.to_string()];
        field_getters.retain(|get_field| self.rows.iter().any(|row| get_field(row) != get_field(&self.rows[0])));
        let mut series: Vec<(String, Vec<Point>)> = Vec::new();
        for row in &self.rows {
            let (Some(parameter_count), Some(top1)) = (row.parameter_count, row.top1) else { continue };
            let name = field_getters.iter().map(|get_field| get_field(row)).collect::<Vec<_>>().join(", ");
            let point = Point { x: (parameter_count as f64).log10(), y: top1.mean, interval: None };
            match series.iter_mut().find(|(series_name, _)| *series_name == name) {
                Some((_, points)) => points.push(point),
                None => series.push((name, vec![point])),
            }
        }
        for (_, points) in &mut series {
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
        }
        series
    }
}
