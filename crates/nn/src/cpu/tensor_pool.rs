//! Keeps each tensor of a pass until its last use and then reuses its memory, so that a steady run allocates nothing.

use dimsight_kernels::{Buffer, Shape, SimdLevel, Tensor};

use crate::graph::ValueId;

const MISCOUNTED_USE: &str = "the execution plan counts every use";

pub(super) struct TensorPool {
    simd: SimdLevel,
    /// For each value, the number of times that a pass reads it.
    use_counts: Vec<usize>,
    remaining_uses: Vec<usize>,
    values: Vec<Option<Tensor>>,
    free_buffers: Vec<Buffer>,
}

impl TensorPool {
    pub fn new(simd: SimdLevel, use_counts: Vec<usize>) -> Self {
        let values = use_counts.iter().map(|_| None).collect();
        Self { simd, values, remaining_uses: use_counts.clone(), use_counts, free_buffers: Vec::new() }
    }

    /// Returns a tensor with unspecified values.
    pub fn allocate(&mut self, shape: Shape, batch_size: usize) -> Tensor {
        let (len, buffers) = (Tensor::required_len(self.simd, shape, batch_size), &mut self.free_buffers);
        // Among the best fits, the most recently freed buffer is the most likely to be in cache.
        let candidates = (0..buffers.len()).rev().filter(|&index| buffers[index].capacity() >= len);
        let buffer = candidates.min_by_key(|&index| buffers[index].capacity()).map(|index| buffers.remove(index));
        Tensor::from_buffer(buffer.unwrap_or_default(), self.simd, shape, batch_size)
    }

    pub fn copy(&mut self, tensor: &Tensor) -> Tensor {
        let mut copy = self.allocate(tensor.shape(), tensor.batch_size());
        copy.copy_from(tensor);
        copy
    }

    pub fn recycle(&mut self, tensor: Tensor) {
        self.free_buffers.push(tensor.into_buffer());
    }

    pub fn insert(&mut self, value: ValueId, tensor: Tensor) {
        self.remaining_uses[value] = self.use_counts[value];
        self.values[value] = Some(tensor);
    }

    pub fn get(&self, value: ValueId) -> &Tensor {
        self.values[value].as_ref().expect(MISCOUNTED_USE)
    }

    /// Ends one use of `value`.
    pub fn release(&mut self, value: ValueId) {
        self.remaining_uses[value] -= 1;
        if self.remaining_uses[value] == 0 {
            self.free_buffers.extend(self.values[value].take().map(Tensor::into_buffer));
        }
    }

    /// Ends one use of `value`, and returns a tensor to overwrite: the value itself on its last use, else a copy.
    pub fn take(&mut self, value: ValueId) -> Tensor {
        self.remaining_uses[value] -= 1;
        let tensor = self.values[value].take().expect(MISCOUNTED_USE);
        if self.remaining_uses[value] == 0 {
            return tensor;
        }
        let copy = self.copy(&tensor);
        self.values[value] = Some(tensor);
        copy
    }
}
