//! Query-token similarities, and the referring scores derived from them.

use candle_core::Tensor;
use groundcap_kernels::Backend;

use super::table::{QueryTable, compute_softmax_mean};
use crate::Result;

pub(super) const TEMPERATURE: f64 = 0.07;

/// One prediction head's output. Every tensor's leading axes are `[texts, queries]`.
#[derive(Clone)]
pub struct HeadOutput {
    /// Box centre and unconstrained size.
    pub boxes: Tensor,
    pub token_logits: Tensor,
    /// L2-normalised contrastive embedding.
    pub embedding: Tensor,
}

#[derive(Clone)]
pub struct WordScores {
    pub backend: Backend,
    pub(super) summed_class_logits: bool,
    /// `[texts, seeds]`.
    pub key_point_logits: Tensor,
    /// In training, the proposal head followed by each decoder layer's head. In inference, only the last head.
    pub heads: Vec<HeadOutput>,
    /// `[texts, tokens, embedding]`, L2-normalised.
    pub text_embedding: Tensor,
}

impl WordScores {
    pub fn get_last_head(&self) -> &HeadOutput {
        &self.heads[self.heads.len() - 1]
    }

    /// Returns `[texts, queries, tokens]`: each query's logit for each token, including padding.
    pub fn compute_similarity(&self, head: &HeadOutput) -> Result<Tensor> {
        Ok((head.embedding.matmul(&self.text_embedding.t()?)? / TEMPERATURE)?)
    }

    /// Reduces the similarities of a class name's tokens to one class logit.
    pub(super) fn compute_class_logit(&self, tokens: &[f32]) -> f32 {
        match self.summed_class_logits {
            true => tokens.iter().sum(),
            false => tokens.iter().map(|logit| logit.exp()).sum::<f32>().ln(),
        }
    }

    /// Returns `[queries, 6 + tokens]` for one text: each query's box, then its cosine similarity to each token.
    pub(crate) fn pack_table(&self, text: usize) -> Result<Tensor> {
        let (head, words) = (self.get_last_head(), self.text_embedding.get(text)?);
        let cosines = self.backend.with_f32().matmul_transposed(&head.embedding.get(text)?, &words)?;
        Ok(self.backend.concat_columns(&head.boxes.get(text)?, &cosines)?)
    }

    pub fn download(&self, text: usize) -> Result<QueryTable> {
        QueryTable::download(&self.pack_table(text)?, usize::MAX)
    }

    /// Like [`QueryTable::compute_scores`], but from the last head's logits for token positions.
    pub fn compute_position_scores(&self, text: usize, token_weights: &[f32]) -> Result<Vec<f32>> {
        let rows = self.get_last_head().token_logits.get(text)?.to_vec2::<f32>()?;
        Ok(rows.iter().map(|logits| compute_softmax_mean(logits, token_weights)).collect())
    }
}
