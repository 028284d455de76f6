//! Loss terms, as plain data that any back end can evaluate.

/// Writes the sample at an index of a batch into a slice. Many threads call it at once.
pub type TensorWriter<'a, T = f32> = &'a (dyn Fn(usize, &mut [T]) + Sync);

/// A loss function with its targets. Its value is the mean over the batch.
#[derive(Clone, Copy)]
pub enum Loss<'a> {
    /// `label_smoothing` is the fraction of each label's probability that is spread over all classes.
    CrossEntropy { labels: &'a [usize], label_smoothing: f32 },
    /// `1 − cos(output − center, target − center)`. `center` has the length and the order of a target.
    CosineDistance { write_target: TensorWriter<'a>, center: &'a [f32] },
    /// The targets are in channel, row, column order.
    MeanSquaredError { write_target: TensorWriter<'a> },
}

/// One summand of the training objective.
#[derive(Clone, Copy)]
pub struct LossTerm<'a> {
    /// The name of one of the graph's outputs.
    pub output: &'a str,
    pub loss: Loss<'a>,
    pub weight: f32,
}
