//! The unknown parameters of a camera's stages, and the chains that they form.

use crate::degrade::Chain;

/// The mapping from a parameter's value to the solver's coordinate.
#[derive(Clone, Copy)]
pub enum Scale {
    Linear,
    /// `ln(value + shift)`.
    Log {
        shift: f64,
    },
    /// `ln(hypot(value, floor))`. It is linear in the variance near 0, as the effect of a sigma is.
    LogSigma {
        floor: f64,
    },
}

/// One parameter of a stage. Consecutive parameters of the same stage are its arguments, in order.
#[derive(Clone, Copy)]
pub struct Param {
    pub stage: &'static str,
    /// The value that changes nothing.
    pub neutral: f64,
    /// The most probable value before any frame is seen.
    pub prior_mode: f64,
    /// It is in the solver's coordinate.
    pub prior_std: f64,
    pub bounds: [f64; 2],
    pub scale: Scale,
    /// The index of a statistic whose spread over frames shows whether this parameter varies between them.
    pub spread_statistic: Option<usize>,
    /// The number of decimal places in a chain.
    pub precision: i32,
}

impl Param {
    /// Creates a parameter that is neutral at 1.
    pub const fn factor(stage: &'static str, prior_std: f64, bounds: [f64; 2]) -> Self {
        Self {
            neutral: 1.0,
            prior_mode: 1.0,
            scale: Scale::Log { shift: 0.0 },
            ..Self::amount(stage, prior_std, bounds)
        }
    }

    /// Creates a parameter that is neutral at 0.
    pub const fn amount(stage: &'static str, prior_std: f64, bounds: [f64; 2]) -> Self {
        let (neutral, prior_mode) = (0.0, 0.0);
        Self {
            stage,
            neutral,
            prior_mode,
            prior_std,
            bounds,
            scale: Scale::Linear,
            spread_statistic: None,
            precision: 2,
        }
    }

    pub fn to_coordinate(self, value: f64) -> f64 {
        match self.scale {
            Scale::Linear => value,
            Scale::Log { shift } => (value + shift).ln(),
            Scale::LogSigma { floor } => value.hypot(floor).ln(),
        }
    }

    pub fn to_value(self, coordinate: f64) -> f64 {
        let value = match self.scale {
            Scale::Linear => coordinate,
            Scale::Log { shift } => coordinate.exp() - shift,
            Scale::LogSigma { floor } => ((2.0 * coordinate).exp() - floor * floor).max(0.0).sqrt(),
        };
        value.clamp(self.bounds[0], self.bounds[1])
    }
}

/// A parameter's best value, and the range that covers its uncertainty.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub param: Param,
    pub value: f64,
    pub range: [f64; 2],
}

impl Estimate {
    pub fn from_prior(param: Param) -> Self {
        Self::exact(param, param.prior_mode)
    }

    pub fn exact(param: Param, value: f64) -> Self {
        Self { param, value, range: [value; 2] }
    }

    /// Sets the range to the values at `coordinates`, rounded outward to the parameter's precision.
    pub fn with_range(self, coordinates: [f64; 2]) -> Self {
        let (scale, [min, max]) = (10f64.powi(self.param.precision), self.param.bounds);
        let [low, high] = coordinates.map(|coordinate| self.param.to_value(coordinate) * scale);
        // Adding 0 turns -0 into 0.
        Self { range: [low.floor(), high.ceil()].map(|bound| (bound / scale).clamp(min, max) + 0.0), ..self }
    }
}

/// Splits `estimates` into the arguments of each stage.
pub fn group_by_stage(estimates: &[Estimate]) -> impl Iterator<Item = &[Estimate]> {
    estimates.chunk_by(|a, b| a.param.stage == b.param.stage)
}

pub fn create_stage(arguments: &[Estimate]) -> Chain {
    let ranges: String =
        arguments.iter().map(|Estimate { range: [low, high], .. }| format!(":{low}..{high}")).collect();
    parse_chain(&format!("{}{ranges}", arguments[0].param.stage))
}

pub fn parse_chain(text: &str) -> Chain {
    text.parse().expect("generated parameters are within their stages' bounds")
}
