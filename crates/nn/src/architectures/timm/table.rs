//! The supported architectures, as data.

use crate::graph::Activation::{self, HardSwish, Relu, Relu6};

#[derive(Clone, Copy, Debug)]
pub struct TimmArchitecture {
    /// The name in timm, without a pretrained tag.
    pub name: &'static str,
    pub(super) family: Family,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Family {
    /// `width_percent` scales the channels of the blocks.
    MobileNet { layout: &'static MobileNetLayout, width_percent: usize },
    /// The number of basic blocks in each stage.
    ResNet { depths: [usize; 4] },
}

#[derive(Debug)]
pub(super) struct MobileNetLayout {
    pub stem_channels: usize,
    /// The activation of the stem and of the layers after the blocks.
    pub activation: Activation,
    /// Each stage is a list of blocks with their repeat counts. Only the first repeat has the block's stride.
    pub stages: &'static [&'static [(usize, InvertedResidual)]],
    /// The channels of the 1×1 convolution before the global pool.
    pub final_channels: usize,
    /// The width of the linear layer after the global pool, which only MobileNetV3 has.
    pub hidden_features: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct InvertedResidual {
    pub kernel_size: usize,
    pub stride: usize,
    /// The ratio of hidden to input channels. With 1, the block has no expanding convolution.
    pub expansion: f64,
    pub out_channels: usize,
    pub has_squeeze_excite: bool,
    pub activation: Activation,
}

const fn block(
    kernel_size: usize,
    stride: usize,
    expansion: f64,
    out_channels: usize,
    activation: Activation,
) -> InvertedResidual {
    InvertedResidual { kernel_size, stride, expansion, out_channels, has_squeeze_excite: false, activation }
}

impl InvertedResidual {
    const fn with_se(self) -> Self {
        Self { has_squeeze_excite: true, ..self }
    }
}

const V3_SMALL: MobileNetLayout = MobileNetLayout {
    stem_channels: 16,
    activation: HardSwish,
    stages: &[
        &[(1, block(3, 2, 1.0, 16, Relu).with_se())],
        &[(1, block(3, 2, 4.5, 24, Relu)), (1, block(3, 1, 3.67, 24, Relu))],
        &[(1, block(5, 2, 4.0, 40, HardSwish).with_se()), (2, block(5, 1, 6.0, 40, HardSwish).with_se())],
        &[(2, block(5, 1, 3.0, 48, HardSwish).with_se())],
        &[(3, block(5, 2, 6.0, 96, HardSwish).with_se())],
    ],
    final_channels: 576,
    hidden_features: Some(1024),
};

const V3_LARGE: MobileNetLayout = MobileNetLayout {
    stem_channels: 16,
    activation: HardSwish,
    stages: &[
        &[(1, block(3, 1, 1.0, 16, Relu))],
        &[(1, block(3, 2, 4.0, 24, Relu)), (1, block(3, 1, 3.0, 24, Relu))],
        &[(3, block(5, 2, 3.0, 40, Relu).with_se())],
        &[
            (1, block(3, 2, 6.0, 80, HardSwish)),
            (1, block(3, 1, 2.5, 80, HardSwish)),
            (2, block(3, 1, 2.3, 80, HardSwish)),
        ],
        &[(2, block(3, 1, 6.0, 112, HardSwish).with_se())],
        &[(3, block(5, 2, 6.0, 160, HardSwish).with_se())],
    ],
    final_channels: 960,
    hidden_features: Some(1280),
};

const V2: MobileNetLayout = MobileNetLayout {
    stem_channels: 32,
    activation: Relu6,
    stages: &[
        &[(1, block(3, 1, 1.0, 16, Relu6))],
        &[(2, block(3, 2, 6.0, 24, Relu6))],
        &[(3, block(3, 2, 6.0, 32, Relu6))],
        &[(4, block(3, 2, 6.0, 64, Relu6))],
        &[(3, block(3, 1, 6.0, 96, Relu6))],
        &[(3, block(3, 2, 6.0, 160, Relu6))],
        &[(1, block(3, 1, 6.0, 320, Relu6))],
    ],
    final_channels: 1280,
    hidden_features: None,
};

const fn mobilenet(name: &'static str, layout: &'static MobileNetLayout, width_percent: usize) -> TimmArchitecture {
    TimmArchitecture { name, family: Family::MobileNet { layout, width_percent } }
}

pub const TIMM_ARCHITECTURES: [TimmArchitecture; 7] = [
    mobilenet("mobilenetv3_small_050", &V3_SMALL, 50),
    mobilenet("mobilenetv3_small_075", &V3_SMALL, 75),
    mobilenet("mobilenetv3_small_100", &V3_SMALL, 100),
    mobilenet("mobilenetv3_large_100", &V3_LARGE, 100),
    mobilenet("mobilenetv2_100", &V2, 100),
    TimmArchitecture { name: "resnet18", family: Family::ResNet { depths: [2, 2, 2, 2] } },
    TimmArchitecture { name: "resnet34", family: Family::ResNet { depths: [3, 4, 6, 3] } },
];

impl TimmArchitecture {
    pub fn find(name: &str) -> Option<Self> {
        TIMM_ARCHITECTURES.into_iter().find(|architecture| architecture.name == name)
    }
}
