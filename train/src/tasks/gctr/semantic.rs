//! The contrastive loss between queries and text tokens.

use groundcap_model::text::WordMaps;

use super::head::{EPSILON, UNMATCHED_WEIGHT};

/// The weights of the main, attribute, pronoun and relation words.
const ROLE_WEIGHTS: [f32; 4] = [1.0, 0.2, 0.2, 0.1];

/// Returns the loss of one sample and its gradient. `similarity` is `[queries, padded tokens]`, and `tokens` is the
/// unpadded length.
pub(super) fn compute_semantic_alignment_loss(
    similarity: &[f32],
    maps: &[Option<&WordMaps>],
    tokens: usize,
) -> (f32, Vec<f32>) {
    let width = similarity.len() / maps.len();
    // The positives of an unmatched query are the last word, "mentioned", and the end token.
    let mut unmentioned = vec![0.0; width];
    unmentioned[tokens - 2..tokens].fill(1.0);
    let roles: Vec<Vec<&[f32]>> = maps
        .iter()
        .map(|maps| match maps {
            Some(maps) => [&maps.main, &maps.attribute, &maps.pronoun, &maps.relation].map(|map| &map[..width]).into(),
            None => vec![unmentioned.as_slice()],
        })
        .collect();

    let (mut loss, mut gradient) = (0.0, vec![0.0; similarity.len()]);
    for (query, (row, gradient)) in similarity.chunks(width).zip(gradient.chunks_mut(width)).enumerate() {
        loss += compute_query_loss(row, &roles[query], maps[query], gradient);
    }
    for token in 0..width {
        loss += compute_token_loss(similarity, &roles, token, token + 2 == tokens, &mut gradient);
    }
    gradient.iter_mut().for_each(|gradient| *gradient /= 2.0);
    (loss / 2.0, gradient)
}

/// Returns the query-to-token contrastive loss of one query, and adds its gradient to `gradient`.
fn compute_query_loss(row: &[f32], roles: &[&[f32]], maps: Option<&WordMaps>, gradient: &mut [f32]) -> f32 {
    if roles[0].iter().all(|&value| value <= 0.0) {
        return 0.0;
    }
    let weight = if maps.is_some() { 1.0 } else { UNMATCHED_WEIGHT };
    let emphasis = |token: usize| if maps.is_some_and(|maps| maps.other[token] > 0.0) { 2.0 } else { 1.0 };
    let (probabilities, mut term) = softmax(row.iter().enumerate().map(|(token, value)| value * emphasis(token)));
    for (token, probability) in probabilities.iter().enumerate() {
        gradient[token] += weight * probability * emphasis(token);
    }
    for (role, role_weight) in roles.iter().zip(ROLE_WEIGHTS) {
        let members = (0..row.len()).filter(|&token| role[token] > 0.0);
        let token_weight = role_weight / (members.clone().count() as f32 + EPSILON);
        for token in members {
            term -= token_weight * row[token];
            gradient[token] -= weight * token_weight;
        }
    }
    weight * term
}

/// Returns the token-to-query contrastive loss of one token, and adds its gradient to `gradient`.
fn compute_token_loss(
    similarity: &[f32],
    roles: &[Vec<&[f32]>],
    token: usize,
    is_last_word: bool,
    gradient: &mut [f32],
) -> f32 {
    let width = similarity.len() / roles.len();
    let members = roles.iter().enumerate().flat_map(|(query, roles)| {
        roles.iter().enumerate().map(move |(role, map)| (query, role, map[token])).filter(|&(_, _, value)| value > 0.0)
    });
    let Some(last_role) = members.clone().map(|(_, role, _)| role).max() else {
        return 0.0;
    };
    let weight = if is_last_word { UNMATCHED_WEIGHT } else { ROLE_WEIGHTS[last_role] };
    let count = members.clone().map(|(_, role, value)| if role == 0 { 1.0 } else { value }).sum::<f32>() + EPSILON;
    let (probabilities, mut term) = softmax(similarity.iter().skip(token).step_by(width).copied());
    for (query, probability) in probabilities.iter().enumerate() {
        gradient[query * width + token] += weight * probability;
    }
    for (query, _, _) in members {
        term -= similarity[query * width + token] / count;
        gradient[query * width + token] -= weight / count;
    }
    weight * (term - (count + EPSILON).ln() / count)
}

/// Returns the probabilities, and the log-sum-exp of `logits`.
fn softmax(logits: impl Iterator<Item = f32>) -> (Vec<f32>, f32) {
    let mut values: Vec<f32> = logits.collect();
    let largest = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let sum: f32 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= sum);
    (values, largest + sum.ln())
}
