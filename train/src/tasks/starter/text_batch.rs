//! Runs the frozen text encoder on the texts of a batch.

use candle_core::{D, Tensor};
use groundcap_kernels::points::NONE;
use groundcap_kernels::{Backend, Dropout};
use groundcap_model::Sequence;
use groundcap_model::starter::PROMPT;
use rand::{Rng, RngExt};

use super::BatchBuilder;
use super::sample::Sample;
use crate::Result;

/// Texts are encoded in this many buckets by length, which saves most of the padding.
const LENGTH_BUCKET_COUNT: usize = 3;

/// Encodes each room's prompt followed by its commands, and adds noise. Missing commands are padded with the prompt.
pub(super) fn encode_texts(samples: &[Sample], builder: &BatchBuilder, rng: &mut impl Rng) -> Result<Sequence> {
    let BatchBuilder { text_encoder, backend, task, .. } = *builder;
    let (prompt, texts_per_room) = (text_encoder.tokenize(PROMPT)?.ids, task.commands + 1);
    let get_token_ids = |text: usize| {
        samples[text / texts_per_room].get_command(text % texts_per_room).map_or(&prompt[..], |it| &it.token_ids)
    };
    let texts: Vec<&[u32]> = (0..samples.len() * texts_per_room).map(get_token_ids).collect();
    let mut by_length: Vec<usize> = (0..texts.len()).collect();
    by_length.sort_by_key(|&text| texts[text].len());
    let max_length = texts.iter().map(|token_ids| token_ids.len()).max().unwrap_or(0);

    // For each token of the padded batch, its row in the concatenated buckets.
    let (mut buckets, mut noise_scales, mut rows) = (Vec::new(), Vec::new(), vec![NONE; texts.len() * max_length]);
    for bucket in by_length.chunks(texts.len().div_ceil(LENGTH_BUCKET_COUNT)) {
        let features = text_encoder.encode(&bucket.iter().map(|&text| texts[text]).collect::<Vec<_>>())?;
        for &text in bucket {
            let text_rows = rows[text * max_length..][..texts[text].len()].iter_mut();
            text_rows.zip(noise_scales.len() as u32..).for_each(|(row, source)| *row = source);
            noise_scales.extend(std::iter::repeat_n(task.text_noise * rng.random_range(0.0..2.0), features.dim(1)?));
        }
        buckets.push(features.flatten_to(1)?);
    }
    let features = add_noise(&Tensor::cat(&buckets, 0)?, noise_scales, rng.random(), backend)?;
    let tokens = backend.index_select(&features, &rows.into())?.reshape((texts.len(), max_length, ()))?;
    Ok(Sequence { tokens, lengths: texts.iter().map(|token_ids| token_ids.len()).collect() })
}

/// Adds Rademacher noise of `scales[row]` times the root mean square of each row of `features`.
fn add_noise(features: &Tensor, scales: Vec<f32>, seed: u64, backend: Backend) -> Result<Tensor> {
    let scales = Tensor::from_vec(scales, ((), 1), backend.device())?;
    let amplitudes = (features.sqr()?.mean_keepdim(D::Minus1)?.sqrt()? * scales)?;
    let amplitudes = amplitudes.broadcast_as(features.shape())?.contiguous()?;
    // Dropout at a rate of 0.5 multiplies by 0 or 2, from a seed and on any device.
    Ok(((features - &amplitudes)? + backend.dropout(&amplitudes, Dropout { rate: 0.5, seed })?)?)
}
