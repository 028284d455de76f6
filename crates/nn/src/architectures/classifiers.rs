//! The built-in classifiers, most of which adapt to the input shape.

use crate::graph::Shape;
use crate::sequential::{Layer, Sequential};

/// The default network's stem strides over larger inputs, down to about this many pixels along an axis.
const DEFAULT_STEM_OUTPUT_SIZE: usize = 40;
const DEFAULT_MAX_STEM_STRIDE: usize = 4;
const MICRO_STEM_OUTPUT_SIZE: usize = 32;
const MICRO_MAX_STEM_STRIDE: usize = 16;
/// The widths of micro's 3×3 convolutions. For 32×32 RGB inputs of ten classes, the C export then fits in 49 KiB.
const MICRO_WIDTHS: [usize; 5] = [24, 32, 32, 36, 36];
/// The indices of micro's convolutions that a pool may follow, in order of priority.
const MICRO_POOLED_CONVS: [usize; 2] = [2, 0];

/// The first convolution of a network, which reads non-overlapping or 2×2 patches.
struct Stem {
    stride: usize,
    patch_size: usize,
    /// Two filters for each value in a patch, so that the layer can whiten patches without a loss in its ReLU.
    whitening_width: usize,
    /// The longer and the shorter dimension of the output.
    output_lengths: [usize; 2],
}

impl Stem {
    fn new(input: Shape, output_size: usize, max_stride: usize) -> Self {
        let (longer, shorter) = (input.width.max(input.height), input.width.min(input.height));
        let stride = longer.div_ceil(output_size).min(max_stride);
        let (patch_size, output_lengths) = (stride.max(2), [longer, shorter].map(|length| length.div_ceil(stride)));
        Self { stride, patch_size, whitening_width: 2 * patch_size.pow(2) * input.channels, output_lengths }
    }

    fn build_whitening_layer(&self) -> Sequential {
        Sequential::new().with_conv(self.whitening_width, self.patch_size, self.stride).with_relu()
    }

    /// Returns how many 2×2 pools, up to `max_count`, get an input that is longer than `min_length`.
    fn count_pools(&self, max_count: usize, min_length: usize) -> usize {
        let [longer, shorter] = self.output_lengths;
        (0..max_count).take_while(|count| longer >> count > min_length && shorter >> count > 1).count()
    }
}

/// Returns a whitening layer and three blocks of two convolutions, from 3 to 12 times `width_unit` wide.
pub fn build_default(input: Shape, width_unit: usize, class_count: usize) -> Sequential {
    let stem = Stem::new(input, DEFAULT_STEM_OUTPUT_SIZE, DEFAULT_MAX_STEM_STRIDE);
    let last_width = (12 * width_unit).max(class_count.next_multiple_of(32).min(512));
    let blocks = [[3 * width_unit, 4 * width_unit], [8 * width_unit; 2], [last_width; 2]];
    let (mut network, pool_count) = (stem.build_whitening_layer(), stem.count_pools(blocks.len(), 5));
    for (index, [first_width, second_width]) in blocks.into_iter().enumerate() {
        network = network
            .with_conv(first_width, 3, 1)
            .with_layer_if(index + pool_count >= blocks.len(), Layer::MaxPool(2))
            .with_norm_relu()
            .with_conv(second_width, 3, 1)
            .with_norm_relu();
    }
    network.with_layer(Layer::GlobalMaxPool)
}

/// Returns the network for microcontrollers: a stem and five convolutions with `width_percent` of their default width.
pub fn build_micro(input: Shape, width_percent: usize) -> Sequential {
    let stem = Stem::new(input, MICRO_STEM_OUTPUT_SIZE, MICRO_MAX_STEM_STRIDE);
    let widths = MICRO_WIDTHS.map(|width| (width * width_percent).div_ceil(100));
    let mut network = if 2 * stem.whitening_width <= 3 * widths[0] {
        stem.build_whitening_layer()
    } else {
        Sequential::new().with_conv(widths[0], stem.patch_size, stem.stride).with_norm_relu()
    };
    let pooled_convs = &MICRO_POOLED_CONVS[..stem.count_pools(MICRO_POOLED_CONVS.len(), 8)];
    for (index, width) in widths.into_iter().enumerate() {
        let is_pooled = pooled_convs.contains(&index);
        network = network.with_conv(width, 3, 1).with_norm_relu().with_layer_if(is_pooled, Layer::MaxPool(2));
    }
    network.with_layer(Layer::GlobalMaxPool)
}

/// Returns a small convolution, average pooling and the widest random projection that `max_parameters` allows.
pub fn build_tiny(input: Shape, max_parameters: usize, class_count: usize) -> Sequential {
    let parameters_per_filter = 4 * input.channels + 1;
    let filter_count = (max_parameters / 13).isqrt().min(max_parameters / 2 / parameters_per_filter).max(1);
    // Two classes share one logit, which takes a bias, and the head takes four parameters.
    let max_width = max_parameters.saturating_sub(filter_count * parameters_per_filter + 5).max(1);
    let (columns, rows) = (input.width.div_ceil(2), input.height.div_ceil(2));
    let count_features = |pool_size: usize| filter_count * (columns / pool_size) * (rows / pool_size);
    let pool_size = (1..=columns.min(rows)).rev().find(|&size| count_features(size) >= max_width).unwrap_or(1);
    Sequential::new()
        .with_conv(filter_count, 2, 2)
        .with_relu()
        .with_layer(Layer::AveragePool(pool_size))
        .with_layer(Layer::RandomProjection(max_width.min(count_features(pool_size))))
        .with_layer_if(class_count == 2, Layer::Linear(1))
}

/// Returns the CIFAR-10 network of Cheng et al.
pub fn build_paper_cifar() -> Sequential {
    let append_conv = |network: Sequential, (width, kernel_size)| network.with_conv(width, kernel_size, 1).with_relu();
    [(64, 9), (32, 5), (20, 5)].into_iter().fold(Sequential::new(), append_conv).with_layer(Layer::Dropout(0.5))
}

/// Returns the SVHN network of Cheng et al.
pub fn build_paper_svhn() -> Sequential {
    Sequential::new()
        .with_conv(20, 5, 1)
        .with_relu()
        .with_layer(Layer::MaxPool(2))
        .with_conv(50, 5, 1)
        .with_relu()
        .with_layer(Layer::Linear(500))
        .with_relu()
        .with_layer(Layer::Dropout(0.5))
}
