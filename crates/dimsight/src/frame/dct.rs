//! The orthonormal 8×8 discrete cosine transform of JPEG.

use std::sync::LazyLock;

use super::Size;
use super::raster::dispatch_simd;

pub const BLOCK_SIZE: usize = 8;

/// It is indexed by row and then column, or by vertical and then horizontal frequency.
pub type Block = [[f32; BLOCK_SIZE]; BLOCK_SIZE];

/// The basis functions as rows, and as columns.
static BASES: LazyLock<[Block; 2]> = LazyLock::new(|| {
    let compute_weight = |frequency: usize, position: usize| {
        let scale = if frequency == 0 { 0.125f32.sqrt() } else { 0.5 };
        scale * (((2 * position + 1) * frequency) as f32 * std::f32::consts::PI / 16.0).cos()
    };
    let basis: Block = std::array::from_fn(|frequency| std::array::from_fn(|x| compute_weight(frequency, x)));
    [basis, std::array::from_fn(|x| basis.map(|function| function[x]))]
});

/// Transforms each complete block of `plane`, in raster order.
pub fn transform_blocks(plane: &[f32], size: Size) -> Vec<Block> {
    let mut blocks = Vec::with_capacity(plane.len() / BLOCK_SIZE.pow(2));
    dispatch_simd(
        #[inline(always)]
        || {
            for row in 0..size.height / BLOCK_SIZE {
                for column in 0..size.width / BLOCK_SIZE {
                    blocks.push(transform_block(&read_block(plane, size.width, column * BLOCK_SIZE, row * BLOCK_SIZE)));
                }
            }
        },
    );
    blocks
}

#[inline(always)]
pub fn transform_block(pixels: &Block) -> Block {
    let [basis, transposed_basis] = &*BASES;
    multiply_blocks(&multiply_blocks(basis, pixels), transposed_basis)
}

#[inline(always)]
pub fn invert_block(coefficients: &Block) -> Block {
    let [basis, transposed_basis] = &*BASES;
    multiply_blocks(&multiply_blocks(transposed_basis, coefficients), basis)
}

#[inline(always)]
pub fn read_block(plane: &[f32], width: usize, left: usize, top: usize) -> Block {
    let mut block = Block::default();
    for (y, block_row) in (top..).zip(&mut block) {
        block_row.copy_from_slice(&plane[y * width + left..][..BLOCK_SIZE]);
    }
    block
}

#[inline(always)]
fn multiply_blocks(left: &Block, right: &Block) -> Block {
    let mut product = Block::default();
    for (output_row, left_row) in product.iter_mut().zip(left) {
        for (weight, right_row) in left_row.iter().zip(right) {
            output_row.iter_mut().zip(right_row).for_each(|(output, value)| *output += weight * value);
        }
    }
    product
}
