//! Charts of accuracy against severity, for each degradation.

use serde::Serialize;

use super::sampling::subsample;
use crate::chart::{LineChart, Point, compute_ticks};
use crate::data::Dataset;
use crate::degrade::Chain;
use crate::error::Result;
use crate::predictor::Classifier;
use crate::progress::Listener;
use crate::score::{ClassificationMetrics, score_images};

const SEVERITY_COUNT: usize = 5;
/// The multiply-accumulate operations for all charts, which take about a quarter of a minute on two cores.
const MAC_BUDGET: usize = 1_000_000_000_000;
/// The time for degrading and preprocessing a sample value, in those operations.
const MACS_PER_DEGRADED_VALUE: usize = 300;
/// The cost of an ONNX model is unknown, so it is taken to be ResNet-18's.
const ASSUMED_MACS_PER_VALUE: usize = 12_000;
const MIN_IMAGES: usize = 30;
/// Severities in pixels are for frames of this size, and are multiplied for larger ones.
const REFERENCE_SIZE: usize = 64;

struct SeveritySweep {
    degradation: &'static str,
    param_name: &'static str,
    is_in_pixels: bool,
    /// The parameter's values, from mild to severe.
    severities: [f64; SEVERITY_COUNT],
}

impl SeveritySweep {
    const fn new(degradation: &'static str, param_name: &'static str, severities: [f64; SEVERITY_COUNT]) -> Self {
        Self { degradation, param_name, is_in_pixels: false, severities }
    }

    const fn in_pixels(self) -> Self {
        Self { is_in_pixels: true, ..self }
    }

    fn scale_severities(&self, pixel_scale: f64) -> [f64; SEVERITY_COUNT] {
        self.severities.map(|severity| if self.is_in_pixels { severity * pixel_scale } else { severity })
    }
}

const SWEEPS: [SeveritySweep; 10] = [
    SeveritySweep::new("downsample", "factor", [1.5, 2.0, 3.0, 4.0, 8.0]).in_pixels(),
    SeveritySweep::new("blur", "sigma, pixels", [0.5, 1.0, 2.0, 3.0, 5.0]).in_pixels(),
    SeveritySweep::new("motion", "length, pixels", [3.0, 5.0, 7.0, 11.0, 15.0]).in_pixels(),
    SeveritySweep::new("salt-pepper", "probability", [0.05, 0.1, 0.25, 0.5, 0.75]),
    SeveritySweep::new("noise", "sigma, 0 to 255 scale", [5.0, 10.0, 20.0, 40.0, 80.0]),
    SeveritySweep::new("dark", "gain", [0.5, 0.25, 0.1, 0.05, 0.02]),
    SeveritySweep::new("jpeg", "quality", [75.0, 50.0, 25.0, 10.0, 5.0]),
    SeveritySweep::new("bits", "depth", [5.0, 4.0, 3.0, 2.0, 1.0]),
    SeveritySweep::new("occlude", "fraction", [0.05, 0.1, 0.2, 0.35, 0.5]),
    SeveritySweep::new("holes", "fraction", [0.05, 0.1, 0.2, 0.35, 0.5]),
];

#[derive(Serialize)]
pub(super) struct SeverityCurves {
    /// The number of scored images.
    count: usize,
    curves: Vec<SeverityCurve>,
}

#[derive(Serialize)]
struct SeverityCurve {
    degradation: &'static str,
    parameter: &'static str,
    /// The first is without the degradation.
    points: Vec<SeverityPoint>,
}

#[derive(Serialize)]
struct SeverityPoint {
    severity: Option<f64>,
    top1: f64,
    top1_interval: [f64; 2],
}

impl SeverityCurves {
    pub fn render_charts(&self) -> Vec<String> {
        let render_chart = |SeverityCurve { degradation, parameter, points }: &SeverityCurve| {
            let labels = points.iter().map(|point| point.severity.map_or("none".into(), |value| value.to_string()));
            let ticks = [(0u8..).map(f64::from).zip(labels).collect(), compute_ticks(100.0)];
            let points = points.iter().zip(0u8..);
            let points =
                points.map(|(point, x)| Point { x: x.into(), y: point.top1, interval: Some(point.top1_interval) });
            LineChart::from_single_series(degradation, parameter, ticks, points.collect()).to_svg()
        };
        self.curves.iter().map(render_chart).collect()
    }
}

/// `dataset` must not contain training images.
pub(super) fn run_severity_sweeps(
    classifier: &dyn Classifier,
    dataset: &Dataset,
    listener: &dyn Listener,
) -> Result<SeverityCurves> {
    let format = dataset.format();
    let pixel_scale = (format.size.width.min(format.size.height) / REFERENCE_SIZE).clamp(1, 16) as f64;
    let sweep_chains = SWEEPS.iter().flat_map(|sweep| {
        sweep.scale_severities(pixel_scale).map(|severity| format!("{}:{severity}", sweep.degradation).parse())
    });
    let chains: Vec<_> = std::iter::once(Ok(Chain::default())).chain(sweep_chains).collect::<Result<_>>()?;
    let network_macs = classifier
        .source_model()
        .map_or(ASSUMED_MACS_PER_VALUE * format.element_count(), |model| model.graph().count_macs());
    let macs_per_image = network_macs + MACS_PER_DEGRADED_VALUE * format.element_count();
    let sample = subsample(dataset, (MAC_BUDGET / chains.len() / macs_per_image).max(MIN_IMAGES));
    let results = score_images(classifier, &sample, &[], &chains, &listener.with_task("reporting"))?;
    let build_curve = |(sweep, sweep_results): (&SeveritySweep, &[ClassificationMetrics])| {
        let severities = std::iter::once(None).chain(sweep.scale_severities(pixel_scale).map(Some));
        let points = results[..1].iter().chain(sweep_results).zip(severities);
        let points = points.map(|(metrics, severity)| SeverityPoint {
            severity,
            top1: metrics.top1,
            top1_interval: metrics.top1_interval,
        });
        SeverityCurve { degradation: sweep.degradation, parameter: sweep.param_name, points: points.collect() }
    };
    let curves = SWEEPS.iter().zip(results[1..].chunks(SEVERITY_COUNT)).map(build_curve).collect();
    Ok(SeverityCurves { count: sample.len(), curves })
}
