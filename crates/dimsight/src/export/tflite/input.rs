//! The mapping between a frame's samples and the int8 input tensor.

use serde::Serialize;

use super::builder::{CHANNEL_AXIS, TfliteBuilder, Value};
use super::schema::{Opcode, Tensor};
use crate::export::tensor_scales::TensorScale;
use crate::frame::{Format, Frame, Levels, OutlierLimits, SampleType};

/// The input of a sample is `round(sample / scale) + zero_point`, clamped to −128 to 127.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct InputScale {
    pub scale: f32,
    pub zero_point: i64,
}

impl InputScale {
    const BYTE: Self = Self { scale: 1.0, zero_point: -128 };

    /// Covers all that is not an outlier of `levels`. For depth it also covers 0, which marks an invalid pixel.
    fn new(levels: Levels, is_depth: bool) -> Self {
        if levels.sample == SampleType::U8 {
            return Self::BYTE;
        }
        let OutlierLimits { low, high, .. } = OutlierLimits::new(levels);
        // A zero point outside int8 is unconventional, so the range includes 0 where that costs little precision.
        let includes_zero = is_depth || (low > 0.0 && 3.0 * low <= high);
        let low = if includes_zero { 0.0 } else { low };
        let scale = ((high - low) / 253.0).max(f32::MIN_POSITIVE);
        Self { scale, zero_point: (-low / scale).ceil() as i64 - 128 }
    }

    /// Returns the scale of each channel of `format`.
    pub(crate) fn list_for_format(format: Format) -> Vec<Self> {
        let color = std::iter::repeat_n(Self::new(format.levels, false), format.color.channel_count());
        color.chain(format.depth.map(|depth| Self::new(depth, true))).collect()
    }

    /// Returns the sample for which the input is −128.
    pub(super) fn min_sample(self) -> f64 {
        (-128 - self.zero_point) as f64 * f64::from(self.scale)
    }

    pub(crate) fn quantize_sample(self, sample: f32) -> i8 {
        ((f64::from(sample) / f64::from(self.scale)).round() + self.zero_point as f64) as i8
    }
}

/// Replaces each sample of `frame` by the value that its input stands for. `format` is that of the model.
pub(super) fn round_to_input(mut frame: Frame, format: Format) -> Frame {
    let channels = frame.planes_mut().zip(InputScale::list_for_format(format)).enumerate();
    for (channel, (plane, input)) in channels.filter(|(_, (_, input))| *input != InputScale::BYTE) {
        let levels = format.depth.filter(|_| channel == format.color.channel_count()).unwrap_or(format.levels);
        for sample in plane {
            let steps = i64::from(input.quantize_sample(*sample)) - input.zero_point;
            *sample = levels.sample.round(steps as f64 * f64::from(input.scale));
        }
    }
    frame
}

/// Adds the graph's input, and returns its bytes with [`TensorScale::BYTE`].
pub(super) fn add_input(builder: &TfliteBuilder, format: Format) -> Value {
    let shape = [1, format.size.height, format.size.width, format.channel_count()];
    let mut scales = InputScale::list_for_format(format);
    if scales.iter().all(|&scale| scale == scales[0]) {
        scales.truncate(1);
    }
    let index = builder.add_tensor(Tensor {
        name: "pixels".into(),
        shape: shape.into(),
        scales: scales.iter().map(|input| input.scale).collect(),
        zero_points: scales.iter().map(|input| input.zero_point).collect(),
        quantized_axis: if scales.len() > 1 { CHANNEL_AXIS as i32 } else { 0 },
        ..Tensor::default()
    });
    match scales[..] {
        [InputScale::BYTE] => Value { index, shape, scale: TensorScale::BYTE },
        [InputScale { scale, zero_point: zero_point @ -128..128 }] => {
            let scale = TensorScale { scale: scale.into(), zero_point: (zero_point + 128) as u8 };
            let terms = [scale.scale.recip(), scale.zero_point.into()];
            builder.map_linearly(Value { index, shape, scale }, &[terms], TensorScale::BYTE)
        }
        // No arithmetic operator accepts these scales, but this one copies bytes regardless of them.
        _ => {
            builder.add_op(Opcode::Reshape, &[index, builder.add_integers(&[4], shape)], &[], shape, TensorScale::BYTE)
        }
    }
}
