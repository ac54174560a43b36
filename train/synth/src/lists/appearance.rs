//! Random colours for objects without points, and their noisy measurement.

use crate::colour::{COLOURS, are_confusable};
use crate::objects::Appearance;
use crate::rng::SharedRng;

/// The relative frequency and the typical lightness of each of [`COLOURS`].
#[rustfmt::skip]
const COLOUR_STATISTICS: [(f32, f32); groundcap_scene::COLOURS.len()] = [
    (5.0, 0.1), (5.0, 0.88), (4.0, 0.48), (5.0, 0.33), (2.5, 0.7), (1.6, 0.35),
    (0.8, 0.55), (0.8, 0.68), (1.3, 0.4), (1.8, 0.36), (0.5, 0.35), (0.5, 0.68),
];

pub(super) fn sample_colour(rng: &SharedRng) -> usize {
    rng.choose_weighted(&std::array::from_fn::<_, 12, _>(|colour| (COLOUR_STATISTICS[colour].0, colour)))
}

fn sample_similar_colour(rng: &SharedRng, colour: usize) -> usize {
    let similar: Vec<_> =
        (0..COLOURS.len()).filter(|&other| other != colour && are_confusable(colour, other)).collect();
    rng.choose_optional(&similar).unwrap_or(colour)
}

/// Returns an appearance whose main colour is `colour`, optionally with a similar or additional plausible colours.
pub(super) fn sample_appearance(rng: &SharedRng, colour: usize) -> Appearance {
    let (mut plausible, is_multicoloured) = (vec![0.0; COLOURS.len()], rng.bernoulli(0.08));
    if is_multicoloured {
        (0..2).for_each(|_| plausible[sample_colour(rng)] = 0.3);
    }
    plausible[sample_similar_colour(rng, colour)] = rng.uniform(0.0, 0.3);
    plausible[colour] = if is_multicoloured { 0.35 } else { 1.0 };
    Appearance {
        colour: (!is_multicoloured).then_some(colour),
        plausible,
        wooden: f32::from(matches!(COLOURS[colour], "brown" | "beige") && rng.bernoulli(0.7)),
        lightness: COLOUR_STATISTICS[colour].1 + rng.normal(0.06),
    }
}

/// Returns the colour distribution that a detector could report: lighting shifts it to similar colours, and other
/// surfaces in the box add any colour.
pub(super) fn measure_colours(rng: &SharedRng, appearance: &Appearance) -> [f32; groundcap_scene::COLOURS.len()] {
    let mut weights = std::array::from_fn(|colour| appearance.plausible[colour].powi(2) + 0.004);
    let main = appearance.colour.unwrap_or_else(|| sample_colour(rng));
    for _ in 0..2 {
        weights[sample_similar_colour(rng, main)] += (rng.normal(1.6) - 2.3).exp();
    }
    weights[sample_colour(rng)] += (rng.normal(1.7) - 2.7).exp();
    if rng.bernoulli(0.1) {
        let shifted = rng.choose_between(0.25, sample_colour(rng), sample_similar_colour(rng, main));
        weights[shifted] += rng.uniform(0.0, 4.0).exp();
    }
    // Low illumination shifts any colour towards grey or black.
    weights[rng.choose(&[0, 2])] += (rng.normal(1.5) - 3.2).exp();
    let total: f32 = weights.iter().sum();
    weights.map(|weight| weight / total)
}
