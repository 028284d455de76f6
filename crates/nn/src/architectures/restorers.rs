//! The built-in image-to-image networks.

use crate::sequential::{Layer, Sequential};

/// Returns a U-Net that works at half, a quarter and an eighth of the input resolution.
pub fn build_unet_restorer(out_channels: usize) -> Sequential {
    let (outer_width, inner_width) = if out_channels == 1 { (32, 44) } else { (48, 64) };
    let append_conv = |network: Sequential, width| network.with_conv(width, 3, 1).with_norm_relu();
    let append_encoder =
        |network: Sequential| append_conv(network.with_conv(inner_width, 2, 2).with_norm_relu(), inner_width);
    let stem = append_conv(Sequential::new().with_conv(outer_width, 4, 2).with_norm_relu(), outer_width);
    let body = stem.with_residual(|network| {
        let network =
            append_encoder(network).with_residual(|network| append_encoder(network).with_layer(Layer::Upsample(2)));
        append_conv(network, outer_width).with_layer(Layer::Upsample(2))
    });
    append_conv(body, outer_width)
}

/// Returns the hidden layer of the two-convolution restorer from the linear gradients paper.
pub fn build_paper_restorer(width: usize, kernel_size: usize) -> Sequential {
    Sequential::new().with_conv(width, kernel_size, 1).with_relu()
}
