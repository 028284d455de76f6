//! SVG line and bar charts, for standalone files or for embedding in HTML.

use minijinja::HtmlEscape;

const TEXT_COLOR: &str = "#1d2433";
const GRID_COLOR: &str = "#dde1e8";
const BAR_COLOR: &str = "#8fb6e6";
const REFERENCE_COLOR: &str = "#c2500a";
/// Dark and light shades alternate, since adjacent series often differ in one setting.
const SERIES_COLORS: [&str; 8] =
    ["#2563b0", BAR_COLOR, REFERENCE_COLOR, "#f0a875", "#1b7a43", "#86cfa2", "#6b3fa0", "#bfa0e0"];
/// An upper estimate of the mean character width in pixels, since the viewer's font is unknown.
const CHARACTER_WIDTH: f64 = 7.2;
const MAX_LABEL_LENGTH: usize = 60;

/// A linear map from values to pixel coordinates.
struct Axis {
    value_range: [f64; 2],
    pixel_range: [f64; 2],
}

impl Axis {
    fn to_pixel(&self, value: f64) -> f64 {
        let ([min_value, max_value], [start, end]) = (self.value_range, self.pixel_range);
        start + (end - start) * ((value - min_value) / (max_value - min_value)).clamp(0.0, 1.0)
    }
}

/// Returns round tick values with their labels, from 0 to the first that is at least `max_value`.
pub fn compute_ticks(max_value: f64) -> Vec<(f64, String)> {
    let max_value = if max_value.is_finite() && max_value > 1e-6 { max_value } else { 1.0 };
    let exponent = (max_value / 6.0).log10().floor();
    let steps = [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powf(exponent));
    let step = steps.into_iter().find(|step| max_value / step <= 6.0).unwrap_or(10f64.powf(exponent + 1.0));
    let decimal_count = (-(step * 1.001).log10().floor()).max(0.0) as usize;
    let values = (0..=(max_value / step - 1e-6).ceil() as usize).map(|index| index as f64 * step);
    values.map(|value| (value, format!("{value:.decimal_count$}"))).collect()
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The bounds of the shaded band around `y`.
    pub interval: Option<[f64; 2]>,
}

/// A line chart whose axes span their first to their last tick.
pub struct LineChart<'a> {
    pub title: &'a str,
    pub x_label: &'a str,
    pub x_ticks: Vec<(f64, String)>,
    pub y_ticks: Vec<(f64, String)>,
    /// The name and the points of each series. A series with an empty name has no legend entry.
    pub series: Vec<(String, Vec<Point>)>,
    /// The width and height of the area between the axes, in pixels.
    pub plot_size: [f64; 2],
}

impl<'a> LineChart<'a> {
    /// Creates a small chart without a legend.
    pub fn from_single_series(
        title: &'a str,
        x_label: &'a str,
        [x_ticks, y_ticks]: [Vec<(f64, String)>; 2],
        points: Vec<Point>,
    ) -> Self {
        Self { title, x_label, x_ticks, y_ticks, series: vec![(String::new(), points)], plot_size: [240.0, 126.0] }
    }

    pub fn to_svg(&self) -> String {
        let get_range = |ticks: &[(f64, String)]| {
            [ticks.first().map_or(0.0, |tick| tick.0), ticks.last().map_or(1.0, |tick| tick.0)]
        };
        let (left, top) = (40.0, 34.0);
        let (right, bottom) = (left + self.plot_size[0], top + self.plot_size[1]);
        let x_axis = Axis { value_range: get_range(&self.x_ticks), pixel_range: [left, right] };
        let y_axis = Axis { value_range: get_range(&self.y_ticks), pixel_range: [bottom, top] };
        let names: Vec<_> = self.series.iter().map(|(name, _)| truncate_label(name)).collect();
        let legend_width = names
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| 50.0 + estimate_text_width(name))
            .fold(0.0, f64::max);
        let height = (bottom + 44.0).max(40.0 + 22.0 * names.len() as f64);
        let mut svg = Svg::new(right + 20.0 + legend_width, height, self.title);
        for (value, label) in &self.y_ticks {
            let y = y_axis.to_pixel(*value);
            svg.draw_line([left, y], [right, y], GRID_COLOR);
            svg.draw_text([left - 6.0, y], "end", label);
        }
        for (value, label) in &self.x_ticks {
            svg.draw_text([x_axis.to_pixel(*value), bottom + 14.0], "middle", label);
        }
        svg.draw_text([20.0 + right / 2.0, bottom + 33.0], "middle", self.x_label);
        for (index, ((_, points), name)) in self.series.iter().zip(&names).enumerate() {
            let color = SERIES_COLORS[index % SERIES_COLORS.len()];
            let format_vertex = |x: f64, y: f64| format!("{:.1},{:.1} ", x_axis.to_pixel(x), y_axis.to_pixel(y));
            let trace_bound = |bound_index: usize| {
                points.iter().filter_map(move |point| Some(format_vertex(point.x, point.interval?[bound_index])))
            };
            let band: String = trace_bound(0).chain(trace_bound(1).rev()).collect();
            let line: String = points.iter().map(|point| format_vertex(point.x, point.y)).collect();
            svg.0 += &format!(r#"<polygon points="{band}" fill="{color}" opacity=".15"/>"#);
            svg.0 += &format!(r#"<polyline points="{line}" fill="none" stroke="{color}" stroke-width="2"/>"#);
            for point in points {
                svg.draw_marker([x_axis.to_pixel(point.x), y_axis.to_pixel(point.y)], 3.0, color, point.y);
            }
            if !name.is_empty() {
                let (x, y) = (right + 30.0, 44.0 + 22.0 * index as f64);
                svg.0 += &format!(r#"<rect x="{x}" y="{}" width="20" height="4" fill="{color}"/>"#, y - 2.0);
                svg.draw_text([x + 26.0, y], "start", name);
            }
        }
        svg.finish()
    }
}

/// One row of a bar chart. Its values are percentages.
pub struct Bar {
    pub label: String,
    pub value: Option<f64>,
    pub range: Option<[f64; 2]>,
    pub reference: Option<f64>,
    /// The text to the right of the bar.
    pub annotation: String,
}

/// Renders horizontal bars, with an error bar for each range and a marker for each reference value.
pub fn render_bar_chart(title: &str, caption: &str, bars: &[Bar]) -> String {
    let labels: Vec<_> = bars.iter().map(|bar| truncate_label(&bar.label)).collect();
    let left = 20.0 + labels.iter().map(|label| estimate_text_width(label)).fold(0.0, f64::max);
    let (right, bottom) = (left + 400.0, 36.0 + 26.0 * bars.len() as f64);
    let axis = Axis { value_range: [0.0, 100.0], pixel_range: [left, right] };
    let annotation_width = bars.iter().map(|bar| estimate_text_width(&bar.annotation)).fold(0.0, f64::max);
    let width = (right + 24.0 + annotation_width)
        .max(1.2 * estimate_text_width(title))
        .max(16.0 + estimate_text_width(caption));
    let mut svg = Svg::new(width, bottom + 48.0, title);
    for (value, label) in compute_ticks(axis.value_range[1]) {
        let x = axis.to_pixel(value);
        svg.draw_line([x, 34.0], [x, bottom], GRID_COLOR);
        svg.draw_text([x, bottom + 12.0], "middle", &label);
    }
    for (index, (bar, label)) in bars.iter().zip(&labels).enumerate() {
        let y = 48.0 + 26.0 * index as f64;
        svg.draw_text([left - 8.0, y], "end", label);
        svg.draw_text([right + 12.0, y], "start", &bar.annotation);
        if let Some(value) = bar.value {
            let (top, length) = (y - 8.0, axis.to_pixel(value) - left);
            svg.0 += &format!(r#"<rect x="{left:.1}" y="{top}" width="{length:.1}" height="16" fill="{BAR_COLOR}"/>"#);
        }
        if let Some([low, high]) = bar.range.map(|range| range.map(|bound| axis.to_pixel(bound))) {
            svg.draw_line([low, y], [high, y], TEXT_COLOR);
            for x in [low, high] {
                svg.draw_line([x, y - 5.0], [x, y + 5.0], TEXT_COLOR);
            }
        }
        if let Some(value) = bar.reference {
            svg.draw_marker([axis.to_pixel(value), y], 4.0, REFERENCE_COLOR, value);
        }
    }
    svg.draw_text([8.0, bottom + 34.0], "start", caption);
    svg.finish()
}

fn estimate_text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER_WIDTH
}

fn truncate_label(label: &str) -> String {
    match label.char_indices().nth(MAX_LABEL_LENGTH) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label.into(),
    }
}

/// Escapes `text`, and replaces control characters, since XML cannot represent all of them.
fn escape_xml(text: &str) -> String {
    HtmlEscape(&text.replace(char::is_control, " ")).to_string()
}

struct Svg(String);

impl Svg {
    /// Starts a document. A study recognizes its earlier plots by the root element's font and fill attributes.
    fn new(width: f64, height: f64, title: &str) -> Self {
        let title = escape_xml(title);
        Self(format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{title}" width="{width:.0}" height="{height}"
viewBox="0 0 {width:.0} {height}" font-family="system-ui, sans-serif" font-size="12" fill="{TEXT_COLOR}">
<rect width="100%" height="100%" fill="white"/><text x="8" y="18" font-size="13" font-weight="600">{title}</text>"#
        ))
    }

    fn draw_line(&mut self, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2], color: &str) {
        self.0 += &format!(r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{color}"/>"#);
    }

    fn draw_text(&mut self, [x, y]: [f64; 2], anchor: &str, text: &str) {
        self.0 += &format!(r#"<text x="{x:.1}" y="{:.1}" text-anchor="{anchor}">{}</text>"#, y + 4.0, escape_xml(text));
    }

    /// Draws a circle whose tooltip is `value`.
    fn draw_marker(&mut self, [x, y]: [f64; 2], radius: f64, color: &str, value: f64) {
        self.0 += &format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{color}"><title>{value:.2}</title></circle>"#
        );
    }

    fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compute_ticks_covers_range_with_round_values() {
        let format_labels =
            |max_value| compute_ticks(max_value).into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ");
        assert_eq!(format_labels(100.0), "0 20 40 60 80 100");
        assert_eq!(format_labels(2.3), "0.0 0.5 1.0 1.5 2.0 2.5");
        assert_eq!(format_labels(6.0), "0 1 2 3 4 5 6");
        assert_eq!(format_labels(f64::NAN), format_labels(1.0));
    }
}
