//! The confusion matrix, in forms that stay readable with hundreds of classes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::images::to_data_url;
use crate::frame::{Frame, Size};
use crate::score::ClassificationMetrics;

const MAX_TABLE_CLASSES: usize = 26;
const MAX_PAIRS: usize = 10;
const MAX_OVERVIEW_SIZE: usize = 500;
const MAX_CELL_COLOR: [f32; 3] = [23.0, 72.0, 140.0];

/// Classes are indices into the class list of the metrics.
#[derive(Serialize)]
pub(super) struct ConfusionSummary {
    /// The rows of all classes, or of those in the most frequent confusions.
    table: Vec<ConfusionRow>,
    /// An image of the complete matrix, if the table omits classes.
    overview: Option<String>,
    top_pairs: Vec<ConfusionPair>,
    /// The most frequent wrong prediction for each class.
    top_pair_by_class: Vec<Option<ConfusionPair>>,
}

#[derive(Serialize)]
struct ConfusionRow {
    class: usize,
    /// Each count, with its fraction of the class.
    cells: Vec<(usize, f32)>,
    /// The number of predictions of classes that have no column.
    other_count: usize,
}

#[derive(Clone, Copy, Serialize)]
struct ConfusionPair {
    target: usize,
    predicted: usize,
    count: usize,
}

/// The number of images by target and predicted class.
type ConfusionCounts = BTreeMap<(usize, usize), usize>;

impl ConfusionSummary {
    pub fn new(metrics: &ClassificationMetrics) -> Self {
        let (class_count, mut counts) = (metrics.classes.len(), ConfusionCounts::new());
        metrics
            .predictions
            .iter()
            .for_each(|sample| *counts.entry((sample.target, sample.predicted)).or_default() += 1);
        let pairs = counts.iter().map(|(&(target, predicted), &count)| ConfusionPair { target, predicted, count });
        let mut top_pairs: Vec<_> = pairs.filter(|pair| pair.target != pair.predicted).collect();
        top_pairs.sort_by_key(|pair| Reverse(pair.count));
        let mut top_pair_by_class = vec![None; class_count];
        top_pairs.iter().rev().for_each(|pair| top_pair_by_class[pair.target] = Some(*pair));

        let mut table_classes = Vec::new();
        for class in top_pairs.iter().flat_map(|pair| [pair.target, pair.predicted]).chain(0..class_count) {
            if table_classes.len() < MAX_TABLE_CLASSES && !table_classes.contains(&class) {
                table_classes.push(class);
            }
        }
        table_classes.sort_unstable();
        let build_row = |&class: &usize| {
            let row = table_classes.iter().map(|&predicted| counts.get(&(class, predicted)).copied().unwrap_or(0));
            let cells = row.clone().map(|count| (count, compute_class_fraction(metrics, class, count))).collect();
            ConfusionRow { class, cells, other_count: metrics.classes[class].count - row.sum::<usize>() }
        };
        top_pairs.truncate(MAX_PAIRS);
        let overview = (table_classes.len() < class_count).then(|| render_overview(metrics, &counts));
        Self { table: table_classes.iter().map(build_row).collect(), overview, top_pairs, top_pair_by_class }
    }
}

fn compute_class_fraction(metrics: &ClassificationMetrics, class: usize, count: usize) -> f32 {
    count as f32 / metrics.classes[class].count.max(1) as f32
}

/// Draws one pixel for each cell. Where several cells fall on one pixel, it shows their maximum.
fn render_overview(metrics: &ClassificationMetrics, counts: &ConfusionCounts) -> String {
    let class_count = metrics.classes.len();
    let size = class_count.min(MAX_OVERVIEW_SIZE);
    let mut intensities = vec![0f32; size * size];
    for (&(target, predicted), &count) in counts {
        let intensity = &mut intensities[target * size / class_count * size + predicted * size / class_count];
        // The square root keeps rare errors visible.
        *intensity = intensity.max(compute_class_fraction(metrics, target, count).sqrt());
    }
    let values = MAX_CELL_COLOR
        .iter()
        .flat_map(|max| intensities.iter().map(move |intensity| 255.0 + intensity * (max - 255.0)));
    to_data_url(&Frame { size: Size::new(size, size), channels: 3, values: values.collect(), ..Frame::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_of_many_classes_keeps_confused_classes() {
        let class_names: Vec<_> = (0..200).map(|class| class.to_string()).collect();
        let samples = [(150, 199), (150, 199), (150, 150), (150, 7), (3, 3)];
        let encode_one_hot = |predicted| (0..200).map(move |class| f32::from(class == predicted));
        let probabilities: Vec<_> = samples.iter().flat_map(|sample| encode_one_hot(sample.1)).collect();
        let metrics = ClassificationMetrics::new(
            &Default::default(),
            &probabilities,
            &samples.map(|sample| sample.0),
            &class_names,
        );
        let ConfusionSummary { table, overview, top_pairs, top_pair_by_class } = ConfusionSummary::new(&metrics);
        let [.., row, last] = &table[..] else { panic!("the table has rows") };
        assert_eq!((table.len(), row.class, last.class, overview.is_some()), (MAX_TABLE_CLASSES, 150, 199, true));
        assert_eq!(row.cells[MAX_TABLE_CLASSES - 2..], [(1, 0.25), (2, 0.5)]);
        assert_eq!((top_pairs.len(), top_pairs[0].count), (2, 2));
        assert_eq!(top_pair_by_class[150].map(|pair| pair.predicted), Some(199));
    }
}
