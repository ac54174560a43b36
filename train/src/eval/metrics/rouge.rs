//! ROUGE-L, from the longest common subsequence.

use super::Item;

const BETA_SQUARED: f64 = 1.2 * 1.2;

/// Words are split at single spaces, so a double space makes an empty word, as in the COCO tools.
pub fn compute_score(item: &Item) -> f64 {
    let candidate: Vec<&str> = item.candidate.split(' ').collect();
    let (mut precision, mut recall) = (0.0_f64, 0.0_f64);
    for reference in &item.references {
        let common = compute_lcs_length(&candidate, reference.split(' ')) as f64;
        precision = precision.max(common / candidate.len() as f64);
        recall = recall.max(common / reference.split(' ').count() as f64);
    }
    if recall == 0.0 { 0.0 } else { (1.0 + BETA_SQUARED) * precision * recall / (recall + BETA_SQUARED * precision) }
}

fn compute_lcs_length<'a>(candidate: &[&str], reference: impl Iterator<Item = &'a str>) -> usize {
    let mut row = vec![0; candidate.len() + 1];
    for word in reference {
        let mut diagonal = 0;
        for (index, &other) in candidate.iter().enumerate() {
            let length = if word == other { diagonal + 1 } else { row[index].max(row[index + 1]) };
            diagonal = std::mem::replace(&mut row[index + 1], length);
        }
    }
    row[candidate.len()]
}
