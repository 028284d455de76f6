//! The value of `--net`: a named architecture, or a list of layers.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use dimsight_nn::passes::ReceptiveField;
use dimsight_nn::{Sequential, Shape, architectures};

use super::head_layers::{parse_counts, replace_head};
use super::sensor_net::{build_sensor_layers, is_small_sensor, select_width_unit};
use crate::error::{Error, Result};
use crate::model::Head;
use crate::preprocess::Preprocessor;

/// With fewer training images, the default network is half as wide.
pub(super) const FULL_WIDTH_MIN_IMAGES: usize = 10_000;
const FULL_WIDTH_UNIT: usize = 16;
/// The widths of `micro` that a budget may select, in descending order.
const MICRO_WIDTH_PERCENTAGES: [usize; 21] =
    [300, 260, 230, 200, 175, 150, 130, 115, 100, 90, 80, 70, 60, 50, 43, 37, 31, 25, 19, 12, 8];
const TINY_PARAMETER_RANGE: RangeInclusive<usize> = 30..=5000;
const PAPER_RESTORE_SIZES: [usize; 3] = [9, 5, 64];
/// The kernel size of a restorer's output layer, except in `paper-restore`.
const OUTPUT_KERNEL_SIZE: usize = 3;
const NAMED_NETS: [Net; 6] =
    [Net::Default, Net::PaperCifar, Net::PaperSvhn, Net::PaperRestore(PAPER_RESTORE_SIZES), Net::TINY, Net::Micro];

/// A network architecture.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Net {
    /// The architecture that adapts its size to the data.
    #[default]
    Default,
    PaperCifar,
    PaperSvhn,
    /// The linear gradients paper's restorer: the kernel sizes of its two convolutions, and the width between them.
    PaperRestore([usize; 3]),
    /// The linear gradients paper's classifier, with at most this many trainable parameters for two classes.
    Tiny(usize),
    /// The architecture for microcontrollers.
    Micro,
    Custom(Sequential),
}

impl Net {
    pub const TINY: Self = Self::Tiny(120);

    pub fn is_from_paper(&self) -> bool {
        matches!(self, Self::PaperCifar | Self::PaperSvhn | Self::PaperRestore(_))
    }

    /// Returns the layers before the classifier head, for a training set of `image_count` images.
    pub fn build_classifier_layers(
        &self,
        input_shape: Shape,
        image_count: usize,
        class_count: usize,
    ) -> Result<Sequential> {
        Ok(match self {
            Self::Default => {
                let width_unit =
                    if image_count < FULL_WIDTH_MIN_IMAGES { FULL_WIDTH_UNIT / 2 } else { FULL_WIDTH_UNIT };
                architectures::build_default(input_shape, width_unit, class_count)
            }
            Self::PaperCifar => architectures::build_paper_cifar(),
            Self::PaperSvhn => architectures::build_paper_svhn(),
            Self::Tiny(max_parameters) => architectures::build_tiny(input_shape, *max_parameters, class_count),
            Self::Micro => architectures::build_micro(input_shape, 100),
            Self::Custom(layers) => layers.clone(),
            Self::PaperRestore(_) => {
                return Err(Error::invalid_argument("--net paper-restore is not a classifier; add --task restore"));
            }
        })
    }

    /// Returns the layers of this network with `head`. For the default network, ever smaller alternatives follow.
    pub(super) fn list_classifier_candidates(
        &self,
        head: Head,
        preprocessor: &Preprocessor,
        image_count: usize,
        classes: &[String],
    ) -> Result<Vec<Sequential>> {
        if matches!(self, Self::Tiny(_)) && head != Head::Auto {
            return Err(Error::invalid_argument("--net tiny has its own head; remove --head"));
        }
        if head == Head::Count {
            parse_counts(classes)?;
        }
        let input_shape = preprocessor.output_shape();
        let mut candidates = vec![self.build_classifier_layers(input_shape, image_count, classes.len())?];
        if *self == Self::Default && is_small_sensor(&preprocessor.format) {
            let width_units = (1..=select_width_unit(input_shape, image_count)).rev();
            candidates = width_units.map(|width_unit| build_sensor_layers(input_shape, width_unit)).collect();
        } else if *self == Self::Default {
            candidates.extend(MICRO_WIDTH_PERCENTAGES.map(|width| architectures::build_micro(input_shape, width)));
        }
        candidates = candidates.into_iter().map(|layers| replace_head(layers, head)).collect();
        if *self == Self::Default && matches!(head, Head::Auto | Head::Max) {
            candidates.push(Self::TINY.build_classifier_layers(input_shape, image_count, classes.len())?);
        }
        Ok(candidates)
    }

    /// Returns the layers that restore `channel_count` channels, with the output layer, and their receptive field.
    pub fn build_restorer_layers(&self, channel_count: usize) -> Result<(Sequential, ReceptiveField)> {
        let (hidden_layers, output_kernel_size) = match *self {
            Self::Default => (architectures::build_unet_restorer(channel_count), OUTPUT_KERNEL_SIZE),
            Self::PaperRestore([first_size, second_size, width]) => {
                (architectures::build_paper_restorer(width, first_size), second_size)
            }
            Self::Custom(ref layers) => (layers.clone(), OUTPUT_KERNEL_SIZE),
            Self::PaperCifar | Self::PaperSvhn | Self::Tiny(_) | Self::Micro => {
                let message = format!("--net {self} is not a restorer; use default, paper-restore or a list of layers");
                return Err(Error::invalid_argument(message));
            }
        };
        // Computing a receptive field also validates the widths and kernel sizes.
        let out_channels = channel_count * hidden_layers.compute_receptive_field()?.output_stride.pow(2);
        let layers = hidden_layers.with_conv(out_channels, output_kernel_size, 1);
        let receptive_field = layers.compute_receptive_field()?;
        Ok((layers, receptive_field))
    }
}

impl FromStr for Net {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        if let Some(net) = NAMED_NETS.into_iter().find(|net| net.to_string() == name) {
            return Ok(net);
        }
        if let Some(count) = name.strip_prefix("tiny:") {
            let count = count.trim().parse().ok().filter(|count| TINY_PARAMETER_RANGE.contains(count));
            let (min, max) = TINY_PARAMETER_RANGE.into_inner();
            let create_error = || Error::invalid_argument(format!("write it as tiny:PARAMETERS, from {min} to {max}"));
            return count.map(Self::Tiny).ok_or_else(create_error);
        }
        if let Some(sizes) = name.strip_prefix("paper-restore:") {
            let sizes: Option<Vec<usize>> = sizes.split(':').map(|size| size.trim().parse().ok()).collect();
            return sizes.and_then(|sizes| sizes.try_into().ok()).map(Self::PaperRestore).ok_or_else(|| {
                Error::invalid_argument("write it as paper-restore:F1:F2:WIDTH, as in paper-restore:9:5:64")
            });
        }
        match text.parse() {
            Ok(layers) => Ok(Self::Custom(layers)),
            Err(cause) if !text.contains([':', ',']) => Err(Error::invalid_argument(format!(
                "no network is named {text:?}; use {}, or layers such as conv:32:3,norm,relu,globalavg",
                NAMED_NETS.map(|net| net.to_string()).join(", ")
            ))
            .with_source(cause)),
            Err(cause) => Err(cause.into()),
        }
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::PaperCifar => f.write_str("paper-cifar"),
            Self::PaperSvhn => f.write_str("paper-svhn"),
            Self::PaperRestore(PAPER_RESTORE_SIZES) => f.write_str("paper-restore"),
            Self::PaperRestore([first_size, second_size, width]) => {
                write!(f, "paper-restore:{first_size}:{second_size}:{width}")
            }
            Self::Tiny(_) if *self == Self::TINY => f.write_str("tiny"),
            Self::Tiny(max_parameters) => write!(f, "tiny:{max_parameters}"),
            Self::Micro => f.write_str("micro"),
            Self::Custom(layers) => layers.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use dimsight_nn::Graph;

    use super::*;

    fn build_graph(text: &str, input_shape: Shape, class_count: usize) -> Result<Graph> {
        let layers = text.parse::<Net>()?.build_classifier_layers(input_shape, 50_000, class_count)?;
        Ok(layers.build_classifier(input_shape, class_count, 0)?)
    }

    #[test]
    fn invalid_networks_are_rejected_with_a_hint() {
        for (text, expected) in [
            ("conv:8", "conv:FILTERS:SIZE"),
            ("relu,conv:0:3", "layer 2"),
            ("relu,,relu", "no such layer"),
            ("dropout:1", "below 1"),
            ("dropout:nan", "below 1"),
            ("resnet", "paper-cifar"),
            ("maxpool:4,maxpool:4", "only 2x2"),
            ("skip,relu", "no add"),
            ("relu,add", "no skip"),
            ("skip,upsample:2,add", "no stride"),
            ("dense:65536,dense:65536", "limit"),
            ("upsample:32,upsample:32,upsample:32", "limit"),
        ] {
            let message = build_graph(text, Shape { channels: 1, height: 8, width: 8 }, 2).unwrap_err().to_string();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }

    #[test]
    fn paper_restore_rejects_out_of_range_sizes() {
        assert!(Net::PaperRestore([31, 1, 1]).build_restorer_layers(3).is_ok());
        for sizes in [[0, 5, 64], [32, 5, 64], [9, 0, 64], [9, 32, 64], [9, 5, 0], [9, 5, 65_537], [usize::MAX; 3]] {
            std::assert_matches!(Net::PaperRestore(sizes).build_restorer_layers(3), Err(Error::InvalidArgument { .. }));
        }
    }

    #[test]
    fn paper_svhn_has_the_published_parameter_count() {
        let graph = build_graph("paper-svhn", Shape { channels: 3, height: 32, width: 32 }, 10).unwrap();
        assert_eq!(graph.count_parameters(), 76 * 20 + 501 * 50 + 12_801 * 500 + 501 * 10);
    }

    #[test]
    fn default_network_has_bounded_cost_for_any_input_size() {
        for (height, width) in [(1, 1), (1, 128), (3, 7), (8, 8), (24, 32), (41, 2), (75, 100), (128, 128)] {
            let mac_count = build_graph("default", Shape { channels: 3, height, width }, 200).unwrap().count_macs();
            assert!(mac_count < 130_000_000, "{width}x{height}: {mac_count}");
        }
    }
}
