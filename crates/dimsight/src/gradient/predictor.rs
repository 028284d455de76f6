//! Predicts each gradient from its earlier neighbors. The activity is the sum of those neighbors' magnitudes.

/// The taps that predict a gradient from the rows above: rows up, columns to the right, and weight in 1/16.
const PREDICTOR_TAPS: [(usize, isize, i32); 6] = [(1, -1, -6), (1, 0, 3), (1, 1, 7), (1, 2, 1), (2, 0, 1), (2, 2, -3)];
const LEFT_WEIGHT: i32 = 9;
/// The number of zeros at each end of the buffered rows.
const PADDING: usize = 2;

/// It takes the rows of a band in order.
pub(super) struct RowPredictor {
    /// The last two rows, the later one first.
    rows: [Vec<i32>; 2],
    /// The contributions of the rows above to the current row.
    predictions: Vec<i32>,
    activities: Vec<i32>,
}

impl RowPredictor {
    pub fn new(width: usize) -> Self {
        let rows = [(); 2].map(|()| vec![0; width + 2 * PADDING]);
        Self { rows, predictions: vec![0; width], activities: vec![0; width] }
    }

    /// Sets `contexts` to `select_context(value, prediction, activity)` for a known `row`, which vectorizes.
    #[inline(always)]
    pub fn select_contexts<T: Copy + Into<i32>, C>(
        &mut self,
        row: &[T],
        contexts: &mut [C],
        select_context: impl Fn(i32, i32, i32) -> C,
    ) {
        self.advance_row();
        self.rows[0][PADDING..].iter_mut().zip(row).for_each(|(buffered, &value)| *buffered = value.into());
        let pairs = self.rows[0][PADDING - 1..].iter().zip(&self.rows[0][PADDING..]);
        let sums = self.predictions.iter().zip(&self.activities);
        for ((context, (left, &value)), (prediction, activity)) in contexts.iter_mut().zip(pairs).zip(sums) {
            *context = select_context(value, prediction + LEFT_WEIGHT * left, activity + left.abs());
        }
    }

    /// Replaces each value of `row` with `decode_value(value, prediction, activity)`.
    #[inline(always)]
    pub fn decode_row<T: Copy + Into<i32>>(&mut self, row: &mut [T], mut decode_value: impl FnMut(T, i32, i32) -> T) {
        self.advance_row();
        let (sums, mut left) = (self.predictions.iter().zip(&self.activities), 0);
        for ((value, buffered), (prediction, activity)) in row.iter_mut().zip(&mut self.rows[0][PADDING..]).zip(sums) {
            *value = decode_value(*value, prediction + LEFT_WEIGHT * left, activity + left.abs());
            left = (*value).into();
            *buffered = left;
        }
    }

    /// Computes the contributions of the rows above, and frees `rows[0]` for the current row.
    #[inline(always)]
    fn advance_row(&mut self) {
        let mut above = [&[][..]; PREDICTOR_TAPS.len()];
        for (values, (up, right, _)) in above.iter_mut().zip(PREDICTOR_TAPS) {
            *values = &self.rows[up - 1][PADDING.saturating_add_signed(right)..][..self.predictions.len()];
        }
        for (x, (prediction, activity)) in self.predictions.iter_mut().zip(&mut self.activities).enumerate() {
            *prediction = (0..PREDICTOR_TAPS.len()).map(|tap| PREDICTOR_TAPS[tap].2 * above[tap][x]).sum();
            *activity = (0..PREDICTOR_TAPS.len()).map(|tap| i32::abs(above[tap][x])).sum();
        }
        self.rows.swap(0, 1);
    }
}

/// Converts a prediction from sixteenths to the nearest integer.
#[inline(always)]
pub(super) fn round_prediction(prediction: i32) -> i32 {
    (prediction + 8) >> 4
}
