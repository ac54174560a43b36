//! Inference with the list decoder.

use groundcap_scene::ListedObject;

use super::{Lexicon, ListIndex, ListNetwork, RowOutput, WordTag};
use crate::text::TextEncoder;
use crate::{DeviceChoice, Error, Mode, Precision, Result, Settings, VarMap, sigmoid};

/// Bounds the cost of the rank and relation features, which is quadratic in the objects that match a mention.
pub const MAX_LIST_LENGTH: usize = 512;
const MAX_ANCHORS: usize = 4;

pub struct ListDecoder {
    network: ListNetwork,
    lexicon: Lexicon,
    text_encoder: TextEncoder,
}

impl ListDecoder {
    /// The decoder runs on the CPU regardless of `settings.device`: it alternates small matmuls with host code, so on a
    /// GPU the transfer overhead would exceed the speed-up.
    pub fn new(parameters: &VarMap, settings: &Settings) -> Result<Self> {
        let backend =
            Settings { device: DeviceChoice::Cpu, precision: Precision::F32, ..*settings }.create_backend()?;
        let config = parameters.config()?;
        let section = config.get_list_decoder().ok_or(Error::OtherNetwork("list decoder"))?;
        let (lexicon, text_encoder) = (Lexicon::new(&section.thesaurus)?, config.load_text_encoder(backend)?);
        Ok(Self { network: parameters.build_list_network(backend, Mode::Inference)?, lexicon, text_encoder })
    }

    pub fn get_text_encoder(&self) -> &TextEncoder {
        &self.text_encoder
    }

    /// Clears the word embedding cache, so that the next call has worst-case latency.
    pub(crate) fn clear_word_cache(&self) {
        self.lexicon.clear_word_cache();
    }

    /// Embeds `labels` and the words of `texts` ahead of their first use.
    pub fn prefetch(&self, texts: &[&str], labels: &[&str]) -> Result<()> {
        self.lexicon.prefetch(&self.text_encoder, texts, labels)
    }

    pub fn score_labels(&self, text: &str, labels: &[&str]) -> Result<Vec<f32>> {
        self.lexicon.score_labels(&self.text_encoder, text, labels)
    }

    /// Returns the probability that `text` refers to each of `objects`.
    pub fn ground(&self, objects: &[ListedObject], text: &str) -> Result<Vec<f32>> {
        let list = ListIndex::new(objects, &self.lexicon, &self.text_encoder)?;
        let text = list.parse_text(text, true)?;
        let encoded = self.network.encode_texts(&[&text], |_| ())?;
        let tag_logits = encoded.tag_logits.to_vec2::<f32>()?;
        let rank_words = |tag: WordTag| {
            let logits = tag_logits[encoded.offsets[0]..].iter().map(|logits| logits[tag as usize]);
            let mut words: Vec<(usize, f32)> = logits.enumerate().collect();
            words.sort_by(|a, b| b.1.total_cmp(&a.1));
            words
        };
        let mut probabilities = vec![0.0; objects.len()];
        let Some(&(head, head_logit)) = rank_words(WordTag::Head).first() else { return Ok(probabilities) };
        let anchors = rank_words(WordTag::Anchor).into_iter().filter(|&(word, logit)| logit > 0.0 && word != head);
        let mention_words: Vec<usize> =
            [head].into_iter().chain(anchors.take(MAX_ANCHORS).map(|(word, _)| word)).collect();

        let query = list.build_query(&text, &mention_words);
        if let Some((_, logits)) = self.network.score_rows(&encoded, &[&query])?.pop() {
            // The row scores are conditional on the head noun being tagged correctly.
            let head_confidence = sigmoid(head_logit).sqrt();
            for row in query.mentions[0].1.clone() {
                let logit = logits[row * RowOutput::COUNT + RowOutput::Referent as usize];
                probabilities[query.row_objects[row]] = head_confidence * sigmoid(logit);
            }
        }
        Ok(probabilities)
    }
}
