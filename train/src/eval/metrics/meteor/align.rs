//! METEOR's beam search for an alignment. Its implementation details determine ties, so they are reproduced exactly.

use std::cmp::Reverse;

use super::matches::Match;
use crate::eval::metrics::MAX_WORDS;

const BEAM_WIDTH: usize = 40;

/// A partial alignment, built from left to right in the reference.
#[derive(Clone, Copy, Default)]
pub struct Alignment {
    /// The weight of the matched words of the candidate and of the reference.
    pub weight: [u32; 2],
    /// The number of matched words in both sentences together.
    pub words: u32,
    pub chunks: u32,
    gain: u32,
    distance: u32,
    /// A bit mask of the candidate's matched words.
    taken: [u64; MAX_WORDS / 64],
    /// The index of the first reference word that is not yet covered.
    next: usize,
    /// The candidate index at which the current chunk ends.
    chunk_end: Option<usize>,
}

impl Alignment {
    fn sort_key(&self) -> impl Ord + use<> {
        (Reverse(self.gain), self.chunks, self.distance)
    }

    fn can_add_match(&self, word_match: &Match) -> bool {
        word_match.words[0].clone().all(|word| self.taken[word / 64] >> (word % 64) & 1 == 0)
    }

    fn with_match(mut self, word_match: &Match) -> Self {
        let [candidate_part, reference_part] = &word_match.words;
        candidate_part.clone().for_each(|word| self.taken[word / 64] |= 1 << (word % 64));
        self.weight = [0, 1].map(|side| self.weight[side] + word_match.weight[side]);
        self.words += (candidate_part.len() + reference_part.len()) as u32;
        self.gain += if word_match.is_exact { 2 } else { (candidate_part.len() / 2 + reference_part.len() / 2) as u32 };
        self.chunks += u32::from(self.chunk_end.is_some_and(|end| end != candidate_part.start));
        Self { next: reference_part.end, chunk_end: Some(candidate_part.end), ..self }
    }

    fn with_chunk_closed(self) -> Self {
        Self { chunks: self.chunks + u32::from(self.chunk_end.is_some()), chunk_end: None, ..self }
    }
}

fn compute_distance(word_match: &Match) -> u32 {
    word_match.words[0].start.abs_diff(word_match.words[1].start) as u32
}

/// `matches` must be sorted by their start in the reference.
pub fn align(mut matches: &[Match], reference_words: usize) -> Alignment {
    let mut cover = [[0_u32; MAX_WORDS]; 2];
    for word_match in matches {
        (0..2).for_each(|side| cover[side][word_match.words[side].clone()].iter_mut().for_each(|count| *count += 1));
    }
    let is_forced = |word_match: &Match| {
        (0..2).all(|side| cover[side][word_match.words[side].clone()].iter().all(|&count| count == 1))
    };

    let (mut beam, mut successors) = (vec![Alignment::default()], Vec::new());
    for index in 0..reference_words {
        let starting;
        (starting, matches) =
            matches.split_at(matches.partition_point(|word_match| word_match.words[1].start == index));
        for mut state in beam.drain(..) {
            match starting {
                _ if state.next > index => successors.push(state),
                [only] if is_forced(only) => {
                    successors.push(Alignment {
                        distance: state.distance + compute_distance(only),
                        ..state.with_match(only)
                    });
                }
                _ => {
                    // A match's distance is added to the subsequent successor alignments, but not to the one that
                    // contains the match.
                    for word_match in starting {
                        if state.can_add_match(word_match) {
                            successors.push(state.with_match(word_match));
                            state.distance += compute_distance(word_match);
                        }
                    }
                    successors.push(state.with_chunk_closed());
                }
            }
        }
        let mut order: Vec<_> = successors.iter().map(Alignment::sort_key).zip(0..).collect();
        order.sort_unstable();
        beam.extend(order.iter().take(BEAM_WIDTH).map(|&(_, index): &(_, usize)| successors[index]));
        successors.clear();
    }
    beam.into_iter().map(Alignment::with_chunk_closed).min_by_key(Alignment::sort_key).unwrap_or_default()
}
