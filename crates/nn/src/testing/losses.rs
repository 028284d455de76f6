//! The losses in `f64`. Each function returns the mean loss and its gradient.

use dimsight_kernels::reference::to_f64;

pub fn compute_cross_entropy(logits: &[f64], probabilities: &[f32], class_count: usize) -> (f64, Vec<f64>) {
    let (batch_size, mut loss, mut gradient) = ((logits.len() / class_count) as f64, 0.0, Vec::new());
    for (row, targets) in logits.chunks(class_count).zip(probabilities.chunks(class_count)) {
        let total: f64 = row.iter().map(|logit| logit.exp()).sum();
        for (logit, target) in row.iter().zip(to_f64(targets)) {
            loss -= target * (logit.exp() / total).ln() / batch_size;
            gradient.push((logit.exp() / total - target) / batch_size);
        }
    }
    (loss, gradient)
}

pub fn compute_cosine_distance(output: &[f64], target: &[f32], center: &[f32]) -> (f64, Vec<f64>) {
    let (batch_size, mut loss, mut gradient) = ((output.len() / center.len()) as f64, 0.0, Vec::new());
    let compute_dot =
        |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
    for (output, target) in output.chunks(center.len()).zip(to_f64(target).chunks(center.len())) {
        let [output, target] = [output, target]
            .map(|row| row.iter().zip(to_f64(center)).map(|(value, center)| value - center).collect::<Vec<_>>());
        let (dot, square) = (compute_dot(&output, &target), compute_dot(&output, &output));
        let norms = (square * compute_dot(&target, &target)).sqrt();
        loss += (1.0 - dot / norms) / batch_size;
        gradient.extend(
            output.iter().zip(target).map(|(output, target)| (dot * output / square - target) / norms / batch_size),
        );
    }
    (loss, gradient)
}

pub fn compute_squared_error(output: &[f64], target: &[f32]) -> (f64, Vec<f64>) {
    let (errors, len) =
        (output.iter().zip(to_f64(target)).map(|(output, target)| output - target), output.len() as f64);
    (errors.clone().map(|error| error * error / len).sum(), errors.map(|error| 2.0 * error / len).collect())
}
