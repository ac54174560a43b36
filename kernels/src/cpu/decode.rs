//! Decoding on the CPU: cached attention, top-k selection and beam search steps.

use super::buffer::allocate_uninit;
use super::matrix::{Matrix, MatrixMut};
use super::tasks::{get_block_rows, run_tasks, split_range};
use crate::simd::math::{dot, log_sum_exp, softmax};
use crate::simd::wide::for_each_vector_group;
use crate::simd::{Isa, SimdVector, iter_strips, pad_to_lanes, prefetch, with_simd};
use crate::{Hypothesis, SearchPlan, TopTokens};

/// Attends from each query to its cached keys and values. `steps` holds one key-value row per beam for each step, and
/// `ancestry[query][step]` is the row that belongs to the query's beam.
pub fn cached_attention(
    isa: Isa,
    queries: Matrix,
    steps: &[Vec<f32>],
    ancestry: &[Vec<u32>],
    heads: usize,
) -> Vec<f32> {
    let (width, head_size) = (queries.width(), queries.width() / heads);
    let (scale, mut output) = ((head_size as f32).sqrt().recip(), allocate_uninit(queries.len()));
    run_tasks(queries.len() * steps.len(), MatrixMut::new(&mut output, width).into_bands(20), |mut band| {
        let stride = pad_to_lanes(steps.len());
        let mut scores = vec![0.0; heads * stride];
        let mut history: Vec<&[f32]> = Vec::with_capacity(steps.len());
        with_simd!(isa, |V| {
            for (local_row, row) in band.row_range().enumerate() {
                history.clear();
                for (step, &ancestor) in steps.iter().zip(&ancestry[row]) {
                    history.push(&step[ancestor as usize * 2 * width..][..2 * width]);
                }
                // The cached rows are not in the CPU cache, so read each step's keys once and prefetch those of later
                // steps.
                for (step, key_value) in history.iter().enumerate() {
                    prefetch(&key_value[width..]);
                    history.get(step + 2).into_iter().for_each(|next_row| prefetch(&next_row[..width]));
                    let pairs = queries.row(row).chunks_exact(head_size).zip(key_value.chunks_exact(head_size));
                    for (head, (query, key)) in pairs.enumerate() {
                        scores[head * stride + step] = dot::<V>(query, key);
                    }
                }
                for (head, output) in band.row(local_row).chunks_exact_mut(head_size).enumerate() {
                    let weights = &mut scores[head * stride..][..steps.len()];
                    softmax::<V>(weights, scale);
                    for_each_vector_group!(V, head_size, |W, column| {
                        let mut sum = W::zero();
                        for (&weight, key_value) in weights.iter().zip(&history) {
                            sum = W::load(key_value, width + head * head_size + column).mul_add(W::splat(weight), sum);
                        }
                        sum.store(output, column);
                    });
                }
            }
        })
    });
    output
}

/// Returns the top `count` tokens of each row. `count` must not exceed the vocabulary size.
pub fn top_k_tokens(isa: Isa, logits: Matrix, count: usize, extra_token: usize) -> Vec<TopTokens> {
    let blocks =
        run_tasks(2 * logits.len(), split_range(logits.row_count(), 4 * get_block_rows(logits.width())), |rows| {
            rows.map(|row| select_row_top_k(isa, logits.row(row), count, extra_token)).collect::<Vec<_>>()
        });
    blocks.into_iter().flatten().collect()
}

fn select_row_top_k(isa: Isa, logits: &[f32], count: usize, extra_token: usize) -> TopTokens {
    let mut top_k: Vec<(u32, f32)> = (0..).zip(logits[..count].iter().copied()).collect();
    top_k.sort_by(|a, b| b.1.total_cmp(&a.1));
    let remaining = &logits[count..];
    let (maximum, log_sum) = with_simd!(isa, |V| {
        for column in iter_strips(remaining.len()) {
            let Some(&(_, threshold)) = top_k.last() else { break };
            let mut greater_mask = V::load(remaining, column)
                .fill_tail(remaining.len() - column, threshold)
                .compare_greater(V::splat(threshold));
            while greater_mask != 0 {
                let token = count + column + greater_mask.trailing_zeros() as usize;
                top_k.insert(top_k.partition_point(|other| other.1 >= logits[token]), (token as u32, logits[token]));
                top_k.pop();
                greater_mask &= greater_mask - 1;
            }
        }
        log_sum_exp::<V>(logits)
    });
    top_k.iter_mut().for_each(|(_, logit)| *logit = *logit - maximum - log_sum);
    TopTokens { best: top_k, extra_log_prob: logits[extra_token] - maximum - log_sum }
}

/// The token that one beam selected in one step.
#[derive(Clone, Copy)]
pub struct BeamChoice {
    pub token: u32,
    /// Row of the previous step that this beam extends.
    pub parent: u32,
    /// Cumulative log-probability of the beam's tokens.
    pub score: f32,
}

/// Returns each object's best extensions of the `previous` beams, given the top-k next tokens of each beam.
pub fn extend_beams(
    plan: SearchPlan,
    step: usize,
    previous: &[BeamChoice],
    mut top_tokens: Vec<TopTokens>,
) -> Vec<BeamChoice> {
    if step == 0 {
        top_tokens.iter_mut().for_each(renormalise_top_k);
    } else if step + 1 == plan.steps {
        top_tokens.iter_mut().for_each(|tokens| tokens.best = vec![(plan.end_token, tokens.extra_log_prob)]);
    }
    let cumulative_score = |row: usize| match previous.get(row) {
        Some(choice) if step > 1 && choice.token == plan.end_token => f32::NEG_INFINITY,
        choice => choice.map_or(0.0, |choice| choice.score),
    };
    let candidates = |row: usize| {
        let cumulative_score = cumulative_score(row);
        top_tokens[row].best.iter().map(move |&(token, log_prob)| BeamChoice {
            token,
            parent: row as u32,
            score: cumulative_score + log_prob,
        })
    };
    let select_best = |rows: std::ops::Range<usize>| {
        let mut candidates: Vec<BeamChoice> = rows.flat_map(candidates).collect();
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        candidates.into_iter().take(plan.beams)
    };
    split_range(top_tokens.len(), top_tokens.len() / plan.objects).flat_map(select_best).collect()
}

/// Renormalises the log-probabilities over the top-k tokens, as the first step requires.
fn renormalise_top_k(tokens: &mut TopTokens) {
    let log_sum = tokens.best.iter().map(|(_, log_prob)| log_prob.exp()).sum::<f32>().ln();
    tokens.best.iter_mut().for_each(|(_, log_prob)| *log_prob -= log_sum);
}

/// Backtracks through `history` and returns each object's best finished hypotheses. `score` maps a cumulative
/// log-probability and a length to the ranking score.
pub fn collect_hypotheses(
    plan: SearchPlan,
    history: &[BeamChoice],
    score: fn(f32, usize) -> f32,
) -> Vec<Vec<Hypothesis>> {
    let (rows, mut hypotheses) = (plan.objects * plan.beams, vec![Vec::new(); plan.objects]);
    // Iterate in reverse, so that the stable sort ranks the later of two tied hypotheses first.
    for (index, choice) in
        history.iter().enumerate().skip(rows).rev().filter(|(_, choice)| choice.token == plan.end_token)
    {
        let get_parent = |&index: &usize| Some((index / rows).checked_sub(1)? * rows + history[index].parent as usize);
        let mut tokens: Vec<u32> =
            std::iter::successors(Some(index), get_parent).map(|index| history[index].token).collect();
        tokens.reverse();
        hypotheses[index % rows / plan.beams].push(Hypothesis { score: score(choice.score, tokens.len()), tokens });
    }
    for object_hypotheses in &mut hypotheses {
        object_hypotheses.sort_by(|a: &Hypothesis, b| b.score.total_cmp(&a.score));
        object_hypotheses.truncate(plan.beams);
    }
    hypotheses
}
