//! Adapts a pretrained network's first convolution to the channels and the normalization of its new input.

use dimsight_nn::{Conv, Graph, Op, ParamKind, Params};

use crate::error::{Error, Result};

/// The mean and the standard deviation by which a network's RGB input is normalized, on a scale from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InputStatistics {
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

/// The linear map from a new input's channels to one channel of the pretrained input.
struct ChannelSource {
    factors: Vec<f32>,
    offset: f32,
}

impl InputStatistics {
    pub const IMAGENET: Self = Self { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] };

    /// Returns the means that preprocessing subtracts from `color_count` channels.
    pub fn select_means(self, color_count: usize) -> Vec<f32> {
        if color_count == 3 { self.mean.to_vec() } else { vec![self.mean.iter().sum::<f32>() / 3.0] }
    }

    /// Returns the one standard deviation by which preprocessing divides. The stem's weights correct the difference.
    pub fn compute_shared_std(self) -> f32 {
        self.std.iter().sum::<f32>() / 3.0
    }
}

/// Of 1 to 4 channels, returns how many are color. A last, additional channel is depth.
fn count_color_channels(channel_count: usize) -> usize {
    if channel_count >= 3 { 3 } else { 1 }
}

/// Gray is repeated in three channels, RGB is averaged to gray, and depth is used only if both inputs have it.
fn map_channels(pretrained_count: usize, new_count: usize, statistics: Option<InputStatistics>) -> Vec<ChannelSource> {
    let (pretrained_colors, new_colors) = (count_color_channels(pretrained_count), count_color_channels(new_count));
    let compute_factor = |pretrained: usize, new: usize| match (pretrained < pretrained_colors, new < new_colors) {
        (true, true) if pretrained_colors == new_colors => f32::from(pretrained == new),
        (true, true) => (new_colors as f32).recip(),
        (is_pretrained_color, is_new_color) => f32::from(is_pretrained_color == is_new_color),
    };
    let create_source = |channel: usize| {
        let (scale, offset) = statistics.map_or((1.0, 0.0), |statistics| {
            let (subtracted_mean, std) =
                (statistics.select_means(new_colors)[channel % new_colors], statistics.std[channel]);
            (statistics.compute_shared_std() / std, (subtracted_mean - statistics.mean[channel]) / std)
        });
        ChannelSource { factors: (0..new_count).map(|new| scale * compute_factor(channel, new)).collect(), offset }
    };
    (0..pretrained_count).map(create_source).collect()
}

/// Converts the weights that read the input of `graph`, which were trained on `pretrained_count` channels.
pub(super) fn adapt_stem(
    graph: &Graph,
    params: &mut Params,
    pretrained_count: usize,
    statistics: Option<InputStatistics>,
) -> Result<()> {
    let new_count = graph.input_shape().channels;
    if new_count == pretrained_count && statistics.is_none() {
        return Ok(());
    }
    let sources = map_channels(pretrained_count, new_count, statistics);
    for node in graph.nodes().iter().filter(|node| node.inputs.contains(&Graph::INPUT)) {
        let Op::Conv(Conv { out_channels, window, group: 1 }) = node.op else {
            return Err(Error::invalid_argument(format!(
                "the backbone takes {pretrained_count} channels, but the frames have {new_count}; use the same --color and --depth"
            )));
        };
        let mut weight = vec![0.0; window.area() * new_count * out_channels];
        let mut bias = params.node_param(&node.name, ParamKind::Bias).to_vec();
        for (index, row) in params.node_param(&node.name, ParamKind::Weight).chunks(out_channels).enumerate() {
            let (tap, source) = (index / pretrained_count, &sources[index % pretrained_count]);
            let new_rows = weight.chunks_mut(out_channels).skip(tap * new_count).zip(&source.factors);
            for (sums, factor) in new_rows.chain([(&mut bias[..], &source.offset)]) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        params.insert(ParamKind::Weight.format_name(&node.name), weight);
        params.insert(ParamKind::Bias.format_name(&node.name), bias);
    }
    Ok(())
}
