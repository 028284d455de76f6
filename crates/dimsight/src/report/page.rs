//! Renders the templates, and the training section that both kinds of report have.

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::chart::{LineChart, Point, compute_ticks};
use crate::model::{HistoryEntry, TrainingMetadata};
use crate::preprocess::Preprocessor;

/// The extension in each name enables HTML escaping.
const TEMPLATES: [(&str, &str); 3] = [
    ("page.html", include_str!("page.html")),
    ("classifier.html", include_str!("classifier.html")),
    ("restorer.html", include_str!("restorer.html")),
];

pub(super) fn render_template(name: &str, context: &Value) -> String {
    let mut environment = Environment::new();
    let format_fixed =
        |value: Option<f64>, digits: usize| value.map_or("–".into(), |value| format!("{value:.digits$}"));
    environment.add_filter("fixed", format_fixed);
    environment.add_filter("percent", move |value| format_fixed(value, 1));
    environment.add_global("version", env!("CARGO_PKG_VERSION"));
    let result = TEMPLATES.into_iter().try_for_each(|(name, source)| environment.add_template(name, source));
    result.and_then(|()| environment.get_template(name)?.render(Serde(context))).expect("the template fits its context")
}

/// Returns the value of the templates' `model` variable.
pub(super) fn describe_model(
    network: &str,
    parameter_count: usize,
    preprocessor: &Preprocessor,
    training: &TrainingMetadata,
) -> Value {
    json!({
        "network": network,
        "parameter_count": parameter_count,
        "preprocessing": preprocessor.ops.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "training": training,
        "validation": training.describe_validation(),
        "curves": render_learning_curves(&training.history),
    })
}

fn render_learning_curves(history: &[HistoryEntry]) -> Vec<String> {
    let render_curve = |title, min_axis_end: f64, get_metric: fn(&HistoryEntry) -> Option<f32>| {
        let to_point =
            |entry: &HistoryEntry| Some(Point { x: entry.epoch.into(), y: get_metric(entry)?.into(), interval: None });
        let points: Vec<_> = history.iter().filter_map(to_point).collect();
        // The last step slightly overshoots its epoch, which should not add a tick.
        let x_ticks = compute_ticks(0.97 * points.last()?.x);
        let y_ticks = compute_ticks(points.iter().map(|point| point.y).fold(min_axis_end, f64::max));
        Some(LineChart::from_single_series(title, "epoch", [x_ticks, y_ticks], points).to_svg())
    };
    let curves = [
        render_curve("Training loss", 0.0, |entry| Some(entry.training_loss)),
        render_curve("Validation top-1, %", 100.0, |entry| entry.validation_top1),
        render_curve("Validation PSNR, dB", 0.0, |entry| entry.validation_psnr),
    ];
    curves.into_iter().flatten().collect()
}
