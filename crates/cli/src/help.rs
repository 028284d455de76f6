//! Help text that does not fit a doc comment, and the value parsers that describe each possible value.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, StringValueParser, TypedValueParser};
use dimsight::degrade::describe_stages;
use dimsight::frame::{Color, ResizeMode};
use strum::VariantNames;

pub const NET_HELP: &str = "\
The network architecture: a name, or layers joined by commas

Names:
  default                      A whitening layer and six convolutions, sized to the data
  micro                        Six narrow convolutions, for microcontrollers
  tiny[:PARAMETERS]            One convolution and a random projection; 120 trained parameters by default
  paper-cifar                  The first paper's CIFAR-10 network
  paper-svhn                   The first paper's SVHN network
  paper-restore[:F1:F2:WIDTH]  The second paper's restorer: two kernel sizes and a width; 9:5:64 by default

Layers (the output layer is appended):
  conv:FILTERS:SIZE[:STRIDE]   Convolution with a SIZE x SIZE kernel, a bias and zero padding; :GROUPS may follow
  depthwise:SIZE[:STRIDE]      Convolution of each channel separately
  norm                         Batch normalization
  relu, relu6, softplus        Activations; also hardswish and hardsigmoid
  excite:HIDDEN                Squeeze-excite block with HIDDEN features
  maxpool:N, avgpool:N         Max or average pooling over non-overlapping N x N windows
  maxpool:N:STRIDE             Max pooling over padded N x N windows
  globalmax, globalavg         Global max or average pooling
  upsample:N                   Nearest-neighbor upsampling by a factor of N
  dropout:P                    Dropout with probability P
  dense:N                      Linear layer with N outputs
  project:N                    Fixed random projection to N outputs
  skip ... add                 Residual connection around the layers in between

For example: --net conv:16:3,norm,relu,skip,conv:32:3:2,norm,add,relu,globalavg";

pub const BACKBONE_HELP: &str = "\
The pretrained network to fine-tune

  auto  A backbone if it suits the data and its weights are available, otherwise none
  none  Train from scratch
  NAME  A timm model, which is downloaded once to the Hugging Face cache, with or without its tag:
        mobilenetv3_small_050, _075 or _100, mobilenetv3_large_100, mobilenetv2_100, resnet18 or resnet34
  PATH  The directory of a timm model, or a dimsight model";

/// A possible value of an option, and its description.
pub type ValueHelp = (&'static str, &'static str);

const GRAY: ValueHelp = ("gray", "One luminance channel");
const RGB: ValueHelp = ("rgb", "Red, green and blue channels");
pub const COLOR_VALUES: &[ValueHelp] = &[GRAY, RGB];
pub const COLOR_OR_NONE_VALUES: &[ValueHelp] = &[GRAY, RGB, ("none", "No color channels, only depth")];

const GRADIENT_VALUES: &[ValueHelp] = &[
    ("3", "Three levels, -1 to 1, with one threshold"),
    ("5", "Five levels, -2 to 2, with two thresholds"),
    ("full", "Full precision, with no threshold"),
];

/// Returns the closing help section of a command that takes a `CHAIN`: the degradation stages, then `examples`.
pub fn format_chain_help(examples: &str) -> String {
    format!("Degradation stages:\n  {}\n\n{examples}", describe_stages().replace('\n', "\n  "))
}

/// Returns a parser for the variants of `T`. With an exhaustive `describe`, a new variant cannot lack help.
pub fn create_enum_parser<T>(describe: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err: Debug> + Clone + Send + Sync + 'static,
{
    let parse_variant = |name: &str| name.parse::<T>().expect("the name is one of T::VARIANTS");
    let values = T::VARIANTS.iter().map(|name| PossibleValue::new(name).help(describe(parse_variant(name))));
    PossibleValuesParser::new(values).map(move |name| parse_variant(&name))
}

pub fn describe_resize_mode(mode: ResizeMode) -> &'static str {
    match mode {
        ResizeMode::Stretch => "Scale each axis separately",
        ResizeMode::Crop => "Keep the aspect ratio, and crop the center",
        ResizeMode::Pad => "Keep the aspect ratio, and add black borders",
    }
}

pub fn create_switch_parser(on_help: &'static str, off_help: &'static str) -> impl TypedValueParser<Value = bool> {
    let values = [PossibleValue::new("on").help(on_help), PossibleValue::new("off").help(off_help)];
    PossibleValuesParser::new(values).map(|value| value == "on")
}

pub fn create_anchors_parser() -> impl TypedValueParser<Value = bool> {
    create_switch_parser(
        "Gradients and block means, which preserve brightness and color",
        "Gradients only, as in the second paper; brightness is lost",
    )
}

pub fn create_color_parser(values: &'static [ValueHelp]) -> impl TypedValueParser<Value = Color> {
    DescribedParser { parser: Color::from_str, values }
}

/// The value remains a string, because it is validated together with `--threshold`.
pub fn create_gradient_parser() -> impl TypedValueParser<Value = String> {
    DescribedParser { parser: StringValueParser::new(), values: GRADIENT_VALUES }
}

/// Lists `values` in help and completions, while `parser` decides what is accepted, such as other spellings.
#[derive(Clone)]
pub struct DescribedParser<P> {
    pub parser: P,
    pub values: &'static [ValueHelp],
}

impl<P: TypedValueParser> TypedValueParser for DescribedParser<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        self.parser.parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.values.iter().map(|&(name, help)| PossibleValue::new(name).help(help))))
    }
}
