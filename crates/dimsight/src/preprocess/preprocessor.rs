//! A model's input format and its sequence of preprocessing operations.

use serde::{Deserialize, Serialize};

use super::center::LevelCentering;
use super::op::PreprocessOp;
use crate::error::{Error, Result};
use crate::frame::{Format, Frame, Size};
use crate::gradient::Quantizer;
use dimsight_nn::Shape;

/// Images are converted to `format`, and then `ops` are applied in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessor {
    pub format: Format,
    #[serde(rename = "steps")]
    pub ops: Vec<PreprocessOp>,
}

impl Preprocessor {
    pub fn new(format: Format) -> Self {
        Self { format: Format { quantized: None, ..format }, ops: Vec::new() }
    }

    pub fn quantizer(&self) -> Option<Quantizer> {
        self.ops
            .iter()
            .find_map(|op| if let PreprocessOp::Gradient { quantizer } = op { Some(*quantizer) } else { None })
    }

    pub fn level_centering(&self) -> Option<LevelCentering> {
        self.ops
            .iter()
            .find_map(|op| if let PreprocessOp::CenterLevels(centering) = op { Some(*centering) } else { None })
    }

    pub(crate) fn has_deblur_filter(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, PreprocessOp::Filter2d { .. }))
    }

    /// Replaces any resize operation by one to `size`, which follows the restoration operations.
    pub(crate) fn with_output_size(mut self, size: Size) -> Self {
        self.ops.retain(|op| !matches!(op, PreprocessOp::Resize { .. }));
        let restoration_op_count = self.ops.iter().take_while(|op| op.is_restoration_op()).count();
        self.ops.insert(restoration_op_count, PreprocessOp::Resize { size });
        self
    }

    /// Returns the format in which to read an input. `input_quantizer` is that of a gradient file, or `None` for pixels.
    pub fn resolve_input_format(&self, input_quantizer: Option<Quantizer>) -> Result<Format> {
        let reason = match (input_quantizer, self.quantizer(), self.ops.first()) {
            (None, ..) => return Ok(self.format),
            (_, None, _) => "the model takes pixels; run `dimsight decode` first, or train with --gradient".into(),
            (_, Some(Quantizer::Full), _) => "the model takes full gradients; encode with --gradient full".into(),
            (_, quantized, Some(PreprocessOp::Gradient { .. })) => return Ok(Format { quantized, ..self.format }),
            _ => format!("the model must {} before it computes gradients; use the original images", self.ops[0]),
        };
        Err(Error::invalid_data(format!("the input holds gradient levels, but {reason}")))
    }

    /// Returns the shape of the network's input.
    pub fn output_shape(&self) -> Shape {
        let get_size = |op: &PreprocessOp| if let PreprocessOp::Resize { size } = op { Some(*size) } else { None };
        let size = self.ops.iter().rev().find_map(get_size).unwrap_or(self.format.size);
        Shape { channels: self.format.channel_count(), height: size.height, width: size.width }
    }

    /// Applies all operations. `frame` must have a format that [`Self::resolve_input_format`] returns.
    pub fn apply(&self, frame: Frame) -> Frame {
        self.ops.iter().fold(frame, |frame, op| op.apply(frame))
    }

    pub fn write_input(&self, frame: Frame, input: &mut [f32]) {
        input.copy_from_slice(&self.apply(frame).values);
    }

    /// Rejects invalid parameters, such as those of a corrupt model file.
    pub fn validate(&self) -> Result<()> {
        self.format.validate()?;
        match self.ops.iter().find(|op| !op.is_valid_for(&self.format)) {
            Some(op) => Err(Error::invalid_data(format!("the preprocessing step '{op}' has invalid parameters"))),
            None => Ok(()),
        }
    }
}
