//! The principal subspace of feature vectors.

use nalgebra::DMatrix;

const ITERATION_COUNT: usize = 8;

/// Returns at most `rank` orthonormal vectors near whose span the points of all `classes` lie. Each class has the same
/// weight, so that a rare one is not flagged more often.
pub(super) fn fit_subspace<'a>(classes: impl Iterator<Item = &'a Vec<Vec<f32>>>, rank: usize) -> Vec<Vec<f32>> {
    let points: Vec<_> =
        classes.flat_map(|points| points.iter().map(|point| (point, (points.len() as f32).sqrt()))).collect();
    let columns =
        DMatrix::from_fn(points[0].0.len(), points.len(), |row, index| points[index].0[row] / points[index].1);
    let rows = columns.transpose();
    // Subspace iteration takes a fraction of the time of a complete decomposition.
    let mut basis = columns.select_columns(&Vec::from_iter((0..rank).map(|index| index * points.len() / rank)));
    for _ in 0..ITERATION_COUNT {
        basis = (&columns * (&rows * basis)).qr().q();
    }
    basis.column_iter().map(|column| column.iter().copied().collect()).collect()
}
