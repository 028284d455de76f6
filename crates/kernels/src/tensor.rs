//! A batch of feature maps, with one image in each vector lane.

use rayon::prelude::*;

use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::{MatrixView, transpose};
use crate::{Buffer, SimdLevel};

/// The dimensions of one image's feature map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub fn flat(feature_count: usize) -> Self {
        Self { channels: feature_count, height: 1, width: 1 }
    }

    pub fn pixel_count(self) -> usize {
        self.height * self.width
    }

    pub fn element_count(self) -> usize {
        self.channels * self.pixel_count()
    }
}

/// A batch stored in group, channel, row, column, lane order. A group has one image for each vector lane.
///
/// Padding lanes after the last image hold unspecified finite values, or zeros if the tensor is a gradient.
pub struct Tensor {
    simd_level: SimdLevel,
    shape: Shape,
    batch_size: usize,
    pub(crate) values: Buffer,
}

impl Tensor {
    /// Creates a tensor with unspecified values. It reuses `buffer` if the capacity suffices.
    pub fn from_buffer(mut buffer: Buffer, simd_level: SimdLevel, shape: Shape, batch_size: usize) -> Self {
        buffer.resize_for_overwrite(Self::required_len(simd_level, shape, batch_size));
        Self { simd_level, shape, batch_size, values: buffer }
    }

    /// Returns the number of `f32` values in a tensor, including padding lanes.
    pub fn required_len(simd_level: SimdLevel, shape: Shape, batch_size: usize) -> usize {
        shape.element_count() * batch_size.next_multiple_of(simd_level.lanes())
    }

    pub fn into_buffer(self) -> Buffer {
        self.values
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Calls `write_image` with each image's index and a slice to fill in channel, row, column order.
    pub fn fill(&mut self, write_image: impl Fn(usize, &mut [f32]) + Sync) {
        let (simd_level, batch_size, feature_count, group_len) =
            (self.simd_level, self.batch_size, self.shape.element_count(), self.group_len());
        let (lanes, image_stride) = (simd_level.lanes(), compute_row_stride(feature_count));
        let images_per_task = batch_size.div_ceil(rayon::current_num_threads());
        self.values.par_chunks_mut(group_len).enumerate().for_each(|(group, values)| {
            with_scratch([lanes * image_stride], |[images]| {
                images.par_chunks_mut(image_stride).enumerate().with_min_len(images_per_task).for_each(
                    |(lane, image)| {
                        let index = group * lanes + lane;
                        if index < batch_size {
                            write_image(index, &mut image[..feature_count])
                        } else {
                            image.fill(0.0)
                        }
                    },
                );
                transpose(
                    simd_level,
                    MatrixView::new(&*images, image_stride),
                    MatrixView::new(values, lanes),
                    lanes,
                    feature_count,
                );
            });
        });
    }

    /// Returns the values in image, channel, row, column order.
    pub fn to_nchw(&self) -> Vec<f32> {
        let (lanes, feature_count) = (self.simd_level.lanes(), self.shape.element_count());
        let mut images = vec![0.0; self.batch_size * feature_count];
        for (group, images) in self.values.chunks(self.group_len()).zip(images.chunks_mut(lanes * feature_count)) {
            let image_count = images.len() / feature_count;
            transpose(
                self.simd_level,
                MatrixView::new(group, lanes),
                MatrixView::new(images, feature_count),
                feature_count,
                image_count,
            );
        }
        images
    }

    pub fn copy_from(&mut self, other: &Tensor) {
        self.assert_same_shape(other);
        let group_len = self.group_len();
        let groups = self.values.par_chunks_mut(group_len).zip(other.values.par_chunks(group_len));
        groups.for_each(|(destination, source)| destination.copy_from_slice(source));
    }

    pub(crate) fn simd_level(&self) -> SimdLevel {
        self.simd_level
    }

    pub(crate) fn group_count(&self) -> usize {
        self.batch_size.div_ceil(self.simd_level.lanes())
    }

    #[inline]
    pub(crate) fn plane_len(&self) -> usize {
        self.shape.pixel_count() * self.simd_level.lanes()
    }

    #[inline]
    pub(crate) fn group_len(&self) -> usize {
        self.shape.channels * self.plane_len()
    }

    /// Returns the number of lanes in `group` that hold images.
    pub(crate) fn count_active_lanes(&self, group: usize) -> usize {
        self.simd_level.lanes().min(self.batch_size - group * self.simd_level.lanes())
    }

    #[inline]
    pub(crate) fn plane(&self, group: usize, channel: usize) -> &[f32] {
        &self.values[group * self.group_len() + channel * self.plane_len()..][..self.plane_len()]
    }

    /// Splits every group into chunks of `chunk_len` values. The result is indexed by chunk, then by group.
    pub(crate) fn split_groups_mut(&mut self, chunk_len: usize) -> Vec<Vec<&mut [f32]>> {
        let (group_len, group_count) = (self.group_len(), self.group_count());
        let mut chunks_by_index: Vec<_> =
            (0..group_len.div_ceil(chunk_len)).map(|_| Vec::with_capacity(group_count)).collect();
        for group in self.values.chunks_mut(group_len) {
            chunks_by_index.iter_mut().zip(group.chunks_mut(chunk_len)).for_each(|(chunks, chunk)| chunks.push(chunk));
        }
        chunks_by_index
    }

    pub(crate) fn assert_shape(&self, shape: Shape, other: &Tensor) {
        assert_eq!(
            (self.shape, self.batch_size, self.simd_level.lanes()),
            (shape, other.batch_size, other.simd_level.lanes())
        );
    }

    pub(crate) fn assert_same_shape(&self, other: &Tensor) {
        self.assert_shape(other.shape, other);
    }
}

/// Returns the minimum number of items of `item_len` values that amortizes the scheduling of a parallel task.
pub(crate) fn compute_items_per_task(item_len: usize) -> usize {
    (1usize << 15).div_ceil(item_len.max(1))
}
