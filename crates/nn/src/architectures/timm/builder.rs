//! Builds the graph of a timm architecture. A node with parameters has the name of its PyTorch module.

use super::table::{Family, InvertedResidual, MobileNetLayout, TimmArchitecture};
use crate::error::Result;
use crate::graph::{Activation, Conv, Graph, GraphBuilder, Op, Pool, PoolKind, Shape, ValueId, Window};

const RESNET_STEM_CHANNELS: usize = 64;
const SQUEEZE_RATIO: f64 = 0.25;
const GLOBAL_AVERAGE: Op = Op::Pool(Pool { kind: PoolKind::Average, window: None });

/// A network without its output layer.
#[derive(Clone, Debug)]
pub struct FeatureExtractor {
    /// Its output is a flat vector.
    pub graph: Graph,
    /// The name of the last node before the global pool.
    pub feature_map: String,
}

impl TimmArchitecture {
    /// Builds the network up to timm's pre-logits.
    pub fn build(self, input_shape: Shape) -> Result<FeatureExtractor> {
        let mut network = Network { builder: GraphBuilder::new(input_shape)?, tail: Graph::INPUT };
        let mut hidden_layer = None;
        match self.family {
            Family::ResNet { depths } => network.add_resnet(depths)?,
            Family::MobileNet { layout, width_percent } => {
                let scale_channels = |channels| round_channels((channels * width_percent) as f64 / 100.0);
                network.add_mobilenet_blocks(layout, scale_channels)?;
                network.add_final_conv(layout, scale_channels(layout.final_channels))?;
                hidden_layer = layout.hidden_features.map(|out_features| (out_features, layout.activation));
            }
        }
        let feature_map = network.tail;
        network.add("global_pool", GLOBAL_AVERAGE)?;
        if let Some((out_features, function)) = hidden_layer {
            network.add("conv_head", Op::Linear { out_features })?;
            network.add("act2", Op::Activation { function })?;
        }
        let graph = network.builder.finish(&[network.tail])?;
        Ok(FeatureExtractor { feature_map: graph.value_name(feature_map).into(), graph })
    }
}

/// Rounds to a multiple of 8, and upward if that would otherwise remove more than a tenth.
fn round_channels(channels: f64) -> usize {
    let nearest = ((channels + 4.0) as usize / 8 * 8).max(8);
    if (nearest as f64) < 0.9 * channels { nearest + 8 } else { nearest }
}

/// A graph under construction, and the value that the next node reads.
struct Network {
    builder: GraphBuilder,
    tail: ValueId,
}

impl Network {
    fn count_channels(&self) -> usize {
        self.builder.shape(self.tail).channels
    }

    fn add(&mut self, name: &str, op: Op) -> Result<()> {
        self.add_with_inputs(name, op, &[self.tail])
    }

    fn add_with_inputs(&mut self, name: &str, op: Op, inputs: &[ValueId]) -> Result<()> {
        self.tail = self.builder.add_node(name, op, inputs)?;
        Ok(())
    }

    /// Adds a convolution and a batch norm, whose names follow `prefix`, and an optional activation.
    fn add_conv_norm(
        &mut self,
        prefix: &str,
        [conv_name, norm_name]: [&str; 2],
        conv: Conv,
        activation: Option<Activation>,
    ) -> Result<()> {
        self.add(&format!("{prefix}{conv_name}"), Op::Conv(conv))?;
        self.add(&format!("{prefix}{norm_name}"), Op::BatchNorm { epsilon: Op::BATCH_NORM_EPSILON })?;
        activation.map_or(Ok(()), |function| self.add(&format!("{prefix}{norm_name}.act"), Op::Activation { function }))
    }

    fn add_resnet(&mut self, depths: [usize; 4]) -> Result<()> {
        self.add_conv_norm("", ["conv1", "bn1"], Conv::new(RESNET_STEM_CHANNELS, 7, 2), Some(Activation::Relu))?;
        self.add("maxpool", Op::Pool(Pool { kind: PoolKind::Max, window: Some(Window::padded(3, 2)) }))?;
        let blocks =
            depths.into_iter().enumerate().flat_map(|(stage, depth)| (0..depth).map(move |index| (stage, index)));
        for (stage, index) in blocks {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            self.add_basic_block(&format!("layer{}.{index}.", stage + 1), RESNET_STEM_CHANNELS << stage, stride)?;
        }
        Ok(())
    }

    fn add_basic_block(&mut self, prefix: &str, channels: usize, stride: usize) -> Result<()> {
        let input = self.tail;
        if stride > 1 {
            self.add_conv_norm(prefix, ["downsample.0", "downsample.1"], Conv::new(channels, 1, stride), None)?;
        }
        let shortcut = std::mem::replace(&mut self.tail, input);
        self.add_conv_norm(prefix, ["conv1", "bn1"], Conv::new(channels, 3, stride), Some(Activation::Relu))?;
        self.add_conv_norm(prefix, ["conv2", "bn2"], Conv::new(channels, 3, 1), None)?;
        self.add_with_inputs(&format!("{prefix}add"), Op::Add, &[self.tail, shortcut])?;
        self.add(&format!("{prefix}act2"), Op::Activation { function: Activation::Relu })
    }

    fn add_mobilenet_blocks(
        &mut self,
        layout: &MobileNetLayout,
        scale_channels: impl Fn(usize) -> usize,
    ) -> Result<()> {
        self.add_conv_norm("", ["conv_stem", "bn1"], Conv::new(layout.stem_channels, 3, 2), Some(layout.activation))?;
        let expand_repeats = |&(count, block): &(usize, InvertedResidual)| {
            (0..count)
                .map(move |repeat| InvertedResidual { stride: if repeat == 0 { block.stride } else { 1 }, ..block })
        };
        let blocks = layout.stages.iter().enumerate().flat_map(|(stage, entries)| {
            let blocks = entries.iter().flat_map(expand_repeats).enumerate();
            blocks.map(move |(index, block)| (format!("blocks.{stage}.{index}."), block))
        });
        for (prefix, block) in blocks {
            let out_channels = scale_channels(block.out_channels);
            self.add_inverted_residual(&prefix, InvertedResidual { out_channels, ..block })?;
        }
        Ok(())
    }

    fn add_inverted_residual(&mut self, prefix: &str, block: InvertedResidual) -> Result<()> {
        let (input, activation) = (self.tail, Some(block.activation));
        let (depthwise_norm, projection) = if block.expansion > 1.0 {
            let hidden_channels = round_channels(self.count_channels() as f64 * block.expansion);
            self.add_conv_norm(prefix, ["conv_pw", "bn1"], Conv::new(hidden_channels, 1, 1), activation)?;
            ("bn2", ["conv_pwl", "bn3"])
        } else {
            ("bn1", ["conv_pw", "bn2"])
        };
        let depthwise = Conv::depthwise(self.count_channels(), block.kernel_size, block.stride);
        self.add_conv_norm(prefix, ["conv_dw", depthwise_norm], depthwise, activation)?;
        if block.has_squeeze_excite {
            self.add_squeeze_excite(&format!("{prefix}se."))?;
        }
        self.add_conv_norm(prefix, projection, Conv::new(block.out_channels, 1, 1), None)?;
        if block.stride == 1 && self.builder.shape(input).channels == block.out_channels {
            self.add_with_inputs(&format!("{prefix}add"), Op::Add, &[self.tail, input])?;
        }
        Ok(())
    }

    fn add_squeeze_excite(&mut self, prefix: &str) -> Result<()> {
        let (input, channels) = (self.tail, self.count_channels());
        let layers = [
            ("pool", GLOBAL_AVERAGE),
            ("conv_reduce", Op::Linear { out_features: round_channels(channels as f64 * SQUEEZE_RATIO) }),
            ("act1", Op::Activation { function: Activation::Relu }),
            ("conv_expand", Op::Linear { out_features: channels }),
            ("gate", Op::Activation { function: Activation::HardSigmoid }),
        ];
        layers.into_iter().try_for_each(|(name, op)| self.add(&format!("{prefix}{name}"), op))?;
        self.add_with_inputs(&format!("{prefix}mul"), Op::Mul, &[input, self.tail])
    }

    /// timm counts this convolution as one more stage in MobileNetV3, and as the head in MobileNetV2.
    fn add_final_conv(&mut self, layout: &MobileNetLayout, channels: usize) -> Result<()> {
        let (prefix, names) = match layout.hidden_features {
            Some(_) => (format!("blocks.{}.0.", layout.stages.len()), ["conv", "bn1"]),
            None => (String::new(), ["conv_head", "bn2"]),
        };
        self.add_conv_norm(&prefix, names, Conv::new(channels, 1, 1), Some(layout.activation))
    }
}
