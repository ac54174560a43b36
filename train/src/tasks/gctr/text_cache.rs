//! Runs the frozen text encoder on a batch of texts.

use std::sync::{Mutex, PoisonError};

use candle_core::Tensor;
use groundcap_kernels::Backend;
use groundcap_model::Sequence;
use groundcap_model::text::TextEncoder;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Result;

/// 256 MB of f32 values.
const MAX_CACHED_VALUES: usize = 1 << 26;

/// Encodes the distinct `texts` in one padded batch, as the reference implementation does.
pub(super) fn encode_batch(encoder: &TextEncoder, backend: Backend, texts: &[Vec<u32>]) -> Result<Sequence> {
    let mut distinct: Vec<&[u32]> = texts.iter().map(Vec::as_slice).collect();
    distinct.sort_unstable();
    distinct.dedup();
    let rows = texts.iter().map(|ids| distinct.partition_point(|other| *other < &ids[..]) as u32).collect();
    let tokens = backend.index_select(&encoder.encode(&distinct)?, &rows)?;
    Ok(Sequence { tokens, lengths: texts.iter().map(Vec::len).collect() })
}

/// Caches encoded texts, for samples with several texts, where the encoder would dominate a step.
///
/// On a CPU it caches the first texts that it sees, and encodes each alone, so that a result never depends on the
/// cache. A GPU encodes the whole batch in the time of one text, and uses no cache.
#[derive(Default)]
pub(super) struct TextCache(Mutex<CacheEntries>);

#[derive(Default)]
struct CacheEntries {
    texts: FxHashMap<Vec<u32>, Tensor>,
    values: usize,
}

impl TextCache {
    /// Pads each text by repeating its start token.
    pub fn encode_texts(&self, encoder: &TextEncoder, backend: Backend, texts: &[Vec<u32>]) -> Result<Sequence> {
        let (max_length, mut rows, mut first) = (texts.iter().map(Vec::len).max().unwrap_or(0), Vec::new(), 0);
        let is_padded = backend.device().is_cuda();
        let all = match is_padded {
            true => encode_batch(encoder, backend, texts)?.tokens.flatten_to(1)?,
            false => Tensor::cat(
                &texts.par_iter().map(|ids| self.get_or_encode(encoder, ids)).collect::<Result<Vec<_>>>()?,
                0,
            )?,
        };
        for ids in texts {
            rows.extend((first..first + ids.len() as u32).chain(std::iter::repeat(first)).take(max_length));
            first += if is_padded { max_length } else { ids.len() } as u32;
        }
        let tokens = backend.index_select(&all, &rows.into())?.reshape((texts.len(), max_length, ()))?;
        Ok(Sequence { tokens, lengths: texts.iter().map(Vec::len).collect() })
    }

    fn get_or_encode(&self, encoder: &TextEncoder, ids: &[u32]) -> Result<Tensor> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tokens) = entries().texts.get(ids) {
            return Ok(tokens.clone());
        }
        let tokens = encoder.encode(&[ids])?.squeeze(0)?;
        let mut entries = entries();
        if entries.values < MAX_CACHED_VALUES {
            entries.values += tokens.elem_count();
            entries.texts.insert(ids.into(), tokens.clone());
        }
        Ok(tokens)
    }
}

#[cfg(test)]
mod tests {
    use groundcap_model::Settings;

    use super::*;

    #[test]
    #[ignore = "needs all-MiniLM-L6-v2"]
    fn batched_encoding_equals_single_encoding() {
        let backend = Settings { precision: "f32".parse().unwrap(), ..Settings::default() }.create_backend().unwrap();
        let encoder = TextEncoder::load("sentence-transformers/all-MiniLM-L6-v2", backend).unwrap();
        let texts = [9, 3, 5, 3].map(|length| (1000 + length..1000 + 2 * length).collect::<Vec<u32>>());
        let together = TextCache::default().encode_texts(&encoder, backend, &texts).unwrap().tokens;
        for (index, ids) in texts.iter().enumerate() {
            let batched = together.narrow(0, index, 1).unwrap().narrow(1, 0, ids.len()).unwrap();
            let error = (batched - encoder.encode(&[ids]).unwrap()).unwrap().abs().unwrap().max_all().unwrap();
            assert!(error.to_scalar::<f32>().unwrap() < 1e-3);
        }
    }
}
