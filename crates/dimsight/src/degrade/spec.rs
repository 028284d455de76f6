//! The table of degradations, from which the parser, its error messages and the help text are derived.

use std::ops::RangeInclusive;

use super::camera::CameraStage;
use super::corruption::{Corruption, SEVERITY_COUNT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DegradationKind {
    Downsample,
    Blur,
    SaltPepper,
    Noise,
    Dark,
    Motion,
    Jpeg,
    Bits,
    Occlude,
    Holes,
    Camera(CameraStage),
    Corruption(Corruption),
}

#[derive(Debug, PartialEq)]
pub(super) struct ParamSpec {
    pub name: &'static str,
    bounds: RangeInclusive<f64>,
    /// The distance between valid values, counted from the lower bound. It is `None` for a real number.
    pub step: Option<u32>,
    pub is_optional: bool,
}

impl ParamSpec {
    const fn real(name: &'static str, bounds: RangeInclusive<f64>) -> Self {
        Self { name, bounds, step: None, is_optional: false }
    }

    const fn integer(name: &'static str, bounds: RangeInclusive<f64>) -> Self {
        Self { name, bounds, step: Some(1), is_optional: false }
    }

    pub fn is_valid(&self, value: f64) -> bool {
        let is_on_grid = |step| (value - self.bounds.start()) % f64::from(step) == 0.0;
        self.bounds.contains(&value) && self.step.is_none_or(is_on_grid)
    }

    pub fn describe_values(&self) -> String {
        let noun = match self.step {
            None => "a number",
            Some(1) => "an integer",
            Some(_) => "an odd number",
        };
        format!("{noun} from {}", self.format_bounds())
    }

    fn format_bounds(&self) -> String {
        format!("{} to {}", self.bounds.start(), self.bounds.end())
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct DegradationSpec {
    pub kind: DegradationKind,
    pub name: &'static str,
    pub params: &'static [ParamSpec],
    /// A value for each parameter.
    pub examples: &'static [&'static str],
    description: &'static str,
}

const NOISE_SIGMA: ParamSpec = ParamSpec::real("SIGMA", 0.0..=255.0);
const JPEG_QUALITY: ParamSpec = ParamSpec::integer("QUALITY", 1.0..=100.0);
const AREA_FRACTION: ParamSpec = ParamSpec::real("FRACTION", 0.0..=1.0);
const SEVERITY: ParamSpec = ParamSpec::integer("SEVERITY", 1.0..=SEVERITY_COUNT as f64);

pub(super) const DEGRADATION_SPECS: &[DegradationSpec] = &[
    DegradationSpec {
        kind: DegradationKind::Downsample,
        name: "downsample",
        params: &[ParamSpec::real("FACTOR", 1.0..=1000.0)],
        examples: &["2"],
        description: "Bicubic downsampling by FACTOR, then upsampling",
    },
    DegradationSpec {
        kind: DegradationKind::Blur,
        name: "blur",
        params: &[
            ParamSpec::real("SIGMA", 0.0..=100.0),
            ParamSpec { name: "SIZE", bounds: 1.0..=601.0, step: Some(2), is_optional: true },
        ],
        examples: &["2", "9"],
        description: "Gaussian blur of SIGMA pixels; SIZE is 2*ceil(3*SIGMA)+1 by default",
    },
    DegradationSpec {
        kind: DegradationKind::SaltPepper,
        name: "salt-pepper",
        params: &[ParamSpec::real("PROBABILITY", 0.0..=1.0)],
        examples: &["0.5"],
        description: "Each pixel becomes black or white with PROBABILITY",
    },
    DegradationSpec {
        kind: DegradationKind::Noise,
        name: "noise",
        params: &[NOISE_SIGMA],
        examples: &["10"],
        description: "Gaussian noise of SIGMA on an 8-bit scale",
    },
    DegradationSpec {
        kind: DegradationKind::Dark,
        name: "dark",
        params: &[ParamSpec::real("GAIN", 0.0..=1.0)],
        examples: &["0.1"],
        description: "Low light with shot noise: brightness times GAIN",
    },
    DegradationSpec {
        kind: DegradationKind::Motion,
        name: "motion",
        params: &[ParamSpec::real("LENGTH", 0.0..=500.0)],
        examples: &["7"],
        description: "Motion blur at a random angle over LENGTH pixels",
    },
    DegradationSpec {
        kind: DegradationKind::Jpeg,
        name: "jpeg",
        params: &[JPEG_QUALITY],
        examples: &["20"],
        description: "JPEG compression at QUALITY",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Jpeg422),
        name: "jpeg-422",
        params: &[JPEG_QUALITY],
        examples: &["20"],
        description: "JPEG with chroma at half the width",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Jpeg420),
        name: "jpeg-420",
        params: &[JPEG_QUALITY],
        examples: &["20"],
        description: "JPEG with chroma at half the width and height",
    },
    DegradationSpec {
        kind: DegradationKind::Bits,
        name: "bits",
        params: &[ParamSpec::integer("N", 1.0..=16.0)],
        examples: &["3"],
        description: "Bit depth reduction to N bits",
    },
    DegradationSpec {
        kind: DegradationKind::Occlude,
        name: "occlude",
        params: &[AREA_FRACTION],
        examples: &["0.25"],
        description: "A gray rectangle over FRACTION of the image",
    },
    DegradationSpec {
        kind: DegradationKind::Holes,
        name: "holes",
        params: &[AREA_FRACTION],
        examples: &["0.2"],
        description: "Disks of zeros (invalid depth) over FRACTION of the image",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Gain),
        name: "gain",
        params: &[ParamSpec::real("FACTOR", 0.0..=100.0)],
        examples: &["1.5"],
        description: "Brightness times FACTOR",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Offset),
        name: "offset",
        params: &[ParamSpec::real("AMOUNT", -1000.0..=1000.0)],
        examples: &["20"],
        description: "Adds AMOUNT on an 8-bit scale",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Gamma),
        name: "gamma",
        params: &[ParamSpec::real("EXPONENT", 0.1..=10.0)],
        examples: &["1.4"],
        description: "Brightness to the power EXPONENT",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Contrast),
        name: "contrast-scale",
        params: &[ParamSpec::real("FACTOR", 0.0..=10.0)],
        examples: &["0.6"],
        description: "Distance from the mean luma times FACTOR",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Saturation),
        name: "saturation",
        params: &[ParamSpec::real("FACTOR", 0.0..=10.0)],
        examples: &["0.6"],
        description: "Distance from each pixel's luma times FACTOR",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::WhiteBalance),
        name: "white-balance",
        params: &[ParamSpec::real("RED", 0.0..=10.0), ParamSpec::real("BLUE", 0.0..=10.0)],
        examples: &["1.2", "0.8"],
        description: "Gains of the red and blue channels",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Vignette),
        name: "vignette",
        params: &[ParamSpec::real("LOSS", 0.0..=2.0)],
        examples: &["0.4"],
        description: "Quadratic falloff, by the fraction LOSS in the corners",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Bayer),
        name: "bayer",
        params: &[],
        examples: &[],
        description: "An RGGB mosaic with bilinear demosaicing",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::Sharpen),
        name: "sharpen",
        params: &[ParamSpec::real("AMOUNT", 0.0..=10.0)],
        examples: &["1"],
        description: "Unsharp mask of radius 1",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::SensorNoise),
        name: "sensor-noise",
        params: &[ParamSpec::real("BLACK", 0.0..=255.0), ParamSpec::real("WHITE", 0.0..=255.0)],
        examples: &["2", "12"],
        description: "Read and shot noise, given as sigma at black and at white",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::RowNoise),
        name: "row-noise",
        params: &[NOISE_SIGMA],
        examples: &["4"],
        description: "A Gaussian offset for each row",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::ColumnNoise),
        name: "column-noise",
        params: &[NOISE_SIGMA],
        examples: &["4"],
        description: "A Gaussian offset for each column",
    },
    DegradationSpec {
        kind: DegradationKind::Camera(CameraStage::FixedPattern),
        name: "fixed-pattern",
        params: &[NOISE_SIGMA, ParamSpec { name: "SEED", bounds: 0.0..=1e6, step: Some(1), is_optional: true }],
        examples: &["4", "1"],
        description: "A Gaussian offset for each pixel, the same in every image",
    },
    DegradationSpec::corruption(Corruption::GaussianNoise, "gaussian-noise", "ImageNet-C: Gaussian noise"),
    DegradationSpec::corruption(Corruption::ShotNoise, "shot-noise", "ImageNet-C: Poisson noise"),
    DegradationSpec::corruption(
        Corruption::ImpulseNoise,
        "impulse-noise",
        "ImageNet-C: salt and pepper in each channel",
    ),
    DegradationSpec::corruption(Corruption::DefocusBlur, "defocus-blur", "ImageNet-C: blur by a disk"),
    DegradationSpec::corruption(Corruption::GlassBlur, "glass-blur", "ImageNet-C: local shuffling between two blurs"),
    DegradationSpec::corruption(Corruption::MotionBlur, "motion-blur", "ImageNet-C: a fading trail"),
    DegradationSpec::corruption(Corruption::ZoomBlur, "zoom-blur", "ImageNet-C: the mean of enlargements"),
    DegradationSpec::corruption(Corruption::Snow, "snow", "ImageNet-C: falling flakes"),
    DegradationSpec::corruption(Corruption::Frost, "frost", "ImageNet-C: ice crystals"),
    DegradationSpec::corruption(Corruption::Fog, "fog", "ImageNet-C: fractal haze"),
    DegradationSpec::corruption(Corruption::Brightness, "brightness", "ImageNet-C: a higher value in HSV"),
    DegradationSpec::corruption(Corruption::Contrast, "contrast", "ImageNet-C: less contrast in each channel"),
    DegradationSpec::corruption(Corruption::ElasticTransform, "elastic-transform", "ImageNet-C: smooth displacements"),
    DegradationSpec::corruption(Corruption::Pixelate, "pixelate", "ImageNet-C: block means"),
    DegradationSpec::corruption(
        Corruption::JpegCompression,
        "jpeg-compression",
        "ImageNet-C: JPEG with chroma subsampling",
    ),
];

impl DegradationSpec {
    const fn corruption(corruption: Corruption, name: &'static str, description: &'static str) -> Self {
        Self { kind: DegradationKind::Corruption(corruption), name, params: &[SEVERITY], examples: &["3"], description }
    }

    pub fn format_syntax(&self) -> String {
        let format_param = |param: &ParamSpec| {
            if param.is_optional { format!("[:{}]", param.name) } else { format!(":{}", param.name) }
        };
        self.name.to_string() + &self.params.iter().map(format_param).collect::<String>()
    }

    /// Returns a valid stage that includes the parameter at `param_index`.
    pub fn format_example(&self, param_index: usize) -> String {
        let required_count = self.params.iter().filter(|param| !param.is_optional).count();
        format!("{}:{}", self.name, self.examples[..required_count.max(param_index + 1)].join(":"))
    }
}

/// Returns help text without a final line break: one line for each degradation, with its syntax and the meaning and
/// bounds of its parameters, and a last line about chains and parameter ranges.
pub fn describe_stages() -> String {
    let syntax_width = DEGRADATION_SPECS.iter().map(|spec| spec.format_syntax().len()).max().unwrap_or(0);
    let describe_param = |param: &ParamSpec| {
        let qualifier = match param.step {
            None => "",
            Some(1) => "integer, ",
            Some(_) => "odd, ",
        };
        qualifier.to_string() + &param.format_bounds()
    };
    let describe_stage = |spec: &DegradationSpec| {
        let bounds = spec.params.iter().map(describe_param).collect::<Vec<_>>().join("; ");
        let suffix = if bounds.is_empty() { bounds } else { format!(" ({bounds})") };
        format!("{:syntax_width$}  {}{suffix}\n", spec.format_syntax(), spec.description)
    };
    DEGRADATION_SPECS.iter().map(describe_stage).collect::<String>()
        + "Join stages with commas (blur:0..3,noise:10), or use none. A parameter LOW..HIGH is sampled uniformly per image."
}
