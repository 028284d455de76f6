//! The text form of a [`Sequential`]: layers joined by commas, such as `conv:32:3,norm,relu`.

use std::fmt;
use std::str::FromStr;

use super::builder::{Layer, Sequential};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Activation;
use crate::graph::op::{MAX_CHANNELS, MAX_KERNEL_SIZE, MAX_POOL_SIZE, MAX_STRIDE};

const MAX_LAYERS: usize = 500;

impl Layer {
    /// The syntax of each layer.
    pub const USAGES: [&str; 19] = [
        "conv:FILTERS:SIZE[:STRIDE[:GROUPS]]",
        "depthwise:SIZE[:STRIDE]",
        "norm",
        "relu",
        "relu6",
        "hardswish",
        "hardsigmoid",
        "softplus",
        "excite:N",
        "maxpool:N[:STRIDE]",
        "avgpool:N",
        "globalmax",
        "globalavg",
        "upsample:N",
        "dropout:P",
        "dense:N",
        "project:N",
        "skip",
        "add",
    ];
}

fn parse_count(text: &str, max: usize) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=max).contains(count));
    count.ok_or_else(|| Error::invalid_graph(format!("{text:?} must be an integer from 1 to {max}")))
}

fn parse_layer(text: &str) -> Result<Layer> {
    let lowercase = text.to_lowercase();
    let fields: Vec<_> = lowercase.split(':').map(str::trim).collect();
    Ok(match fields[..] {
        ["conv", out_channels, kernel_size, ref optional @ ..] if optional.len() < 3 => Layer::Conv {
            out_channels: parse_count(out_channels, MAX_CHANNELS)?,
            kernel_size: parse_count(kernel_size, MAX_KERNEL_SIZE)?,
            stride: parse_count(optional.first().unwrap_or(&"1"), MAX_STRIDE)?,
            group: parse_count(optional.get(1).unwrap_or(&"1"), MAX_CHANNELS)?,
        },
        ["depthwise", kernel_size, ref stride @ ..] if stride.len() < 2 => Layer::DepthwiseConv {
            kernel_size: parse_count(kernel_size, MAX_KERNEL_SIZE)?,
            stride: parse_count(stride.first().unwrap_or(&"1"), MAX_STRIDE)?,
        },
        ["norm"] => Layer::BatchNorm,
        ["relu"] => Layer::Activation(Activation::Relu),
        ["relu6"] => Layer::Activation(Activation::Relu6),
        ["hardswish"] => Layer::Activation(Activation::HardSwish),
        ["hardsigmoid"] => Layer::Activation(Activation::HardSigmoid),
        ["softplus"] => Layer::Activation(Activation::Softplus),
        ["excite", hidden_features] => Layer::SqueezeExcite(parse_count(hidden_features, MAX_CHANNELS)?),
        ["maxpool", kernel_size, stride] => Layer::PaddedMaxPool {
            kernel_size: parse_count(kernel_size, MAX_KERNEL_SIZE)?,
            stride: parse_count(stride, MAX_STRIDE)?,
        },
        ["maxpool", size] => Layer::MaxPool(parse_count(size, MAX_POOL_SIZE)?),
        ["avgpool", size] => Layer::AveragePool(parse_count(size, MAX_POOL_SIZE)?),
        ["globalmax"] => Layer::GlobalMaxPool,
        ["globalavg"] => Layer::GlobalAveragePool,
        ["upsample", scale] => Layer::Upsample(parse_count(scale, MAX_STRIDE)?),
        ["dropout", ratio] => Layer::Dropout(
            (ratio.parse().ok().filter(|ratio| (0.0..1.0).contains(ratio)))
                .ok_or_else(|| Error::invalid_graph(format!("{ratio:?} must be at least 0 and below 1")))?,
        ),
        ["dense", out_features] => Layer::Linear(parse_count(out_features, MAX_CHANNELS)?),
        ["project", out_features] => Layer::RandomProjection(parse_count(out_features, MAX_CHANNELS)?),
        ["skip"] => Layer::Skip,
        ["add"] => Layer::Add,
        _ => {
            let usage = Layer::USAGES.iter().find(|usage| usage.split(':').next() == fields.first().copied());
            return Err(Error::invalid_graph(match usage {
                Some(usage) => format!("write it as {usage}"),
                None => format!("no such layer; use {}", Layer::USAGES.join(", ")),
            }));
        }
    })
}

impl FromStr for Sequential {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let layer_count = text.split(',').count();
        if layer_count > MAX_LAYERS {
            let message = format!("the network has {layer_count} layers, and the limit is {MAX_LAYERS}");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let layers = text.split(',').zip(1..).map(|(layer, number)| {
            parse_layer(layer).map_err(|error| error.at_layer(format!("layer {number} ({layer:?})")))
        });
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Conv { out_channels, kernel_size, stride: 1, group: 1 } => {
                write!(f, "conv:{out_channels}:{kernel_size}")
            }
            Self::Conv { out_channels, kernel_size, stride, group: 1 } => {
                write!(f, "conv:{out_channels}:{kernel_size}:{stride}")
            }
            Self::Conv { out_channels, kernel_size, stride, group } => {
                write!(f, "conv:{out_channels}:{kernel_size}:{stride}:{group}")
            }
            Self::DepthwiseConv { kernel_size, stride: 1 } => write!(f, "depthwise:{kernel_size}"),
            Self::DepthwiseConv { kernel_size, stride } => write!(f, "depthwise:{kernel_size}:{stride}"),
            Self::BatchNorm => write!(f, "norm"),
            Self::Activation(function) => f.write_str(&format!("{function:?}").to_lowercase()),
            Self::SqueezeExcite(hidden_features) => write!(f, "excite:{hidden_features}"),
            Self::PaddedMaxPool { kernel_size, stride } => write!(f, "maxpool:{kernel_size}:{stride}"),
            Self::MaxPool(size) => write!(f, "maxpool:{size}"),
            Self::AveragePool(size) => write!(f, "avgpool:{size}"),
            Self::GlobalMaxPool => write!(f, "globalmax"),
            Self::GlobalAveragePool => write!(f, "globalavg"),
            Self::Upsample(scale) => write!(f, "upsample:{scale}"),
            Self::Dropout(ratio) => write!(f, "dropout:{ratio}"),
            Self::Linear(out_features) => write!(f, "dense:{out_features}"),
            Self::RandomProjection(out_features) => write!(f, "project:{out_features}"),
            Self::Skip => write!(f, "skip"),
            Self::Add => write!(f, "add"),
        }
    }
}

impl fmt::Display for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.layers.iter().map(Layer::to_string).collect::<Vec<_>>().join(","))
    }
}
