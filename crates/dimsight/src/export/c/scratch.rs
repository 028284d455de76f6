//! Simulates the scheduler of the generated C, to size each ring buffer and to overlap the buffers in scratch memory.

use std::cmp::Reverse;
use std::ops::Range;

use super::pass::{KernelKind, Lifetime, MAX_DIMENSION, PassDescriptor};

/// The scheduler keeps a step counter and a requester for each pass.
const SCHEDULER_WORDS_PER_PASS: usize = 2;

/// Pass `i` has the buffers `2i`, its ring buffer, and `2i + 1`, its workspace.
struct Simulation<'a> {
    passes: &'a mut [PassDescriptor],
    preprocess_weights: &'a [i64],
    /// The passes that read each pass.
    readers: Vec<Vec<usize>>,
    step_counts: Vec<usize>,
    /// Whether each buffer has contents that a later step reads.
    is_live: Vec<bool>,
    /// Whether the first buffer is ever written while the second is live.
    conflicts: Vec<Vec<bool>>,
}

/// Sets the ring sizes and scratch offsets of `passes`, and returns the number of words in scratch memory.
pub(super) fn allocate_scratch(passes: &mut [PassDescriptor], preprocess_weights: &[i64]) -> usize {
    let pass_count = passes.len();
    let mut readers = vec![Vec::new(); pass_count];
    for (index, pass) in passes.iter().enumerate() {
        pass.list_inputs().for_each(|input| readers[input].push(index));
    }
    let mut simulation = Simulation {
        passes,
        preprocess_weights,
        readers,
        step_counts: Vec::new(),
        is_live: Vec::new(),
        conflicts: vec![vec![false; 2 * pass_count]; 2 * pass_count],
    };
    for target in 0..pass_count {
        if target + 1 == pass_count || simulation.passes[target].is_frame_statistic {
            simulation.run_to_completion(target);
        }
    }
    // Kernels that load whole words can read up to three bytes past a buffer.
    simulation.assign_offsets(SCHEDULER_WORDS_PER_PASS * pass_count) + 1
}

impl Simulation<'_> {
    fn count_rows(&self, index: usize) -> usize {
        self.step_counts[index] / self.passes[index].steps_per_row
    }

    /// Returns the rows of the pass `input` that the next step of the pass `index` reads.
    fn compute_input_rows(&self, index: usize, input: usize) -> Range<usize> {
        let (pass, step) = (&self.passes[index], self.step_counts[index]);
        let strided_end = step * pass.stride + pass.lookahead_rows;
        let (end, row_count) = match pass.kernel {
            KernelKind::ResizeVertical => {
                let start = self.preprocess_weights[pass.weights_offset + step] as usize % MAX_DIMENSION;
                (start + pass.window_size, pass.window_size)
            }
            KernelKind::Upsample => (step / pass.window_size + 1, 1),
            // The window of these is horizontal.
            KernelKind::ResizeHorizontal | KernelKind::MaxPool | KernelKind::AveragePool => (strided_end, 1),
            KernelKind::LoadPixels
            | KernelKind::ReplaceOutliers
            | KernelKind::CountStuckPixels
            | KernelKind::InpaintStuckPixels
            | KernelKind::Filter2d
            | KernelKind::LoadDepth
            | KernelKind::ComputeLevelShift
            | KernelKind::QuantizeInput
            | KernelKind::Conv
            | KernelKind::PatchConv
            | KernelKind::DepthwiseConv
            | KernelKind::Linear
            | KernelKind::RandomProjection
            | KernelKind::ChannelAffine
            | KernelKind::Multiply
            | KernelKind::PaddedMaxPool
            | KernelKind::Add => (strided_end, pass.window_size),
        };
        let height = self.passes[input].height;
        end.saturating_sub(row_count).min(height - 1)..end.min(height)
    }

    /// Follows the C function of the same name.
    fn run_to_completion(&mut self, target: usize) {
        self.step_counts = vec![0; self.passes.len()];
        self.is_live =
            self.passes.iter().flat_map(|pass| [false, pass.workspace_lifetime == Lifetime::Frame]).collect();
        let mut requesters = vec![target];
        while self.step_counts[target] < self.passes[target].count_steps() {
            let index = requesters.pop().unwrap_or(target);
            let is_pending = |&input: &usize| self.count_rows(input) < self.compute_input_rows(index, input).end;
            match self.passes[index].list_inputs().find(is_pending) {
                Some(input) => requesters.extend([index, input]),
                None => self.run_step(index, target),
            }
        }
    }

    fn run_step(&mut self, index: usize, target: usize) {
        for input in self.passes[index].list_inputs() {
            let row_count = self.count_rows(input) - self.compute_input_rows(index, input).start;
            self.passes[input].ring_row_count = self.passes[input].ring_row_count.max(row_count);
        }
        self.is_live[2 * index..][..2].fill(true);
        for conflicts in &mut self.conflicts[2 * index..][..2] {
            conflicts.iter_mut().zip(&self.is_live).for_each(|(conflict, is_live)| *conflict |= is_live);
        }
        self.step_counts[index] += 1;
        self.passes[index].executed_step_count += 1;
        let (pass, step_count) = (&self.passes[index], self.step_counts[index]);
        self.is_live[2 * index + 1] = match pass.workspace_lifetime {
            Lifetime::Step => false,
            Lifetime::Row => step_count % pass.steps_per_row != 0,
            Lifetime::Pass => step_count < pass.count_steps(),
            Lifetime::Frame => true,
        };
        for input in pass.list_inputs() {
            let has_unread_rows = |&reader: &usize| {
                reader <= target
                    && self.step_counts[reader] < self.passes[reader].count_steps()
                    && self.compute_input_rows(reader, input).start < self.count_rows(input)
            };
            self.is_live[2 * input] = self.readers[input].iter().any(has_unread_rows);
        }
    }

    /// Gives each buffer, from the largest, the lowest offset at which it overlaps none that it conflicts with.
    fn assign_offsets(&mut self, first_offset: usize) -> usize {
        let sizes: Vec<_> =
            self.passes.iter().flat_map(|pass| [pass.ring_row_count * pass.row_words, pass.workspace_words]).collect();
        let mut buffers: Vec<_> = (0..sizes.len()).filter(|&buffer| sizes[buffer] > 0).collect();
        buffers.sort_by_key(|&buffer| Reverse(sizes[buffer]));
        // These are sorted by their start.
        let mut allocations = Vec::<(Range<usize>, usize)>::new();
        for buffer in buffers {
            let mut offset = first_offset;
            for (words, other) in &allocations {
                let has_conflict = self.conflicts[buffer][*other] || self.conflicts[*other][buffer];
                if has_conflict && words.start < offset + sizes[buffer] {
                    offset = offset.max(words.end);
                }
            }
            let position = allocations.partition_point(|(words, _)| words.start < offset);
            allocations.insert(position, (offset..offset + sizes[buffer], buffer));
            let pass = &mut self.passes[buffer / 2];
            *if buffer % 2 == 0 { &mut pass.rows_offset } else { &mut pass.workspace_offset } = offset;
        }
        allocations.iter().map(|(words, _)| words.end).max().unwrap_or(first_offset)
    }
}
