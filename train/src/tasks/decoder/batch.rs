//! A batch of commands with their mentions and rows, and its loss.

use candle_core::Tensor;
use groundcap_engine::referring_phrase;
use groundcap_model::list::{ListIndex, ListNetwork, ParsedText, Query, RowOutput, split_words, to_singular};
use groundcap_model::text::TextEncoder;
use groundcap_synth::{ListCommand, ListScene};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::DecoderTask;
use crate::Result;
use crate::losses::{attach_loss, compute_binary_cross_entropy};
use crate::trainer::Loss;

/// The fraction of texts that keep their verb. The others are reduced to the phrase that the engine passes to the
/// decoder.
const WHOLE_COMMAND_PROBABILITY: f64 = 0.15;
/// The fraction of texts whose names are matched without the thesaurus, by spelling and embedding only.
const THESAURUS_DROPOUT: f64 = 0.12;
/// The fraction of queries that get a random word as an extra anchor, to simulate tagging errors.
const FALSE_ANCHOR_PROBABILITY: f64 = 0.03;
/// Loss weights by [`RowOutput`], for the head's rows and for an anchor's rows.
const ROW_WEIGHTS: [[f32; RowOutput::COUNT]; 2] = [[1.0, 0.3], [0.35, 0.15]];

/// A target from 0 to 1 with its weight.
type Target = (f32, f32);

struct TaggedText {
    text: ParsedText,
    /// The targets of each word, indexed by [`WordTag`](groundcap_model::list::WordTag).
    tags: Vec<[Target; 2]>,
}

struct Sample {
    text: TaggedText,
    query: Query,
    row_targets: Vec<[Target; RowOutput::COUNT]>,
}

pub(super) struct Batch {
    samples: Vec<Sample>,
    /// Human-written sentences, which have no object lists.
    sentences: Vec<TaggedText>,
}

/// Returns the phrase of `command` that the engine passes to the decoder.
pub(super) fn extract_phrase(command: &str) -> String {
    referring_phrase(command, &[]).unwrap_or_else(|| command.into())
}

/// Returns the index of the last word of the first occurrence of `name` in `words`, and blanks that occurrence.
fn consume_name_occurrence(words: &mut [String], name: &str) -> Option<usize> {
    let name: Vec<String> = split_words(name).iter().map(|word| to_singular(word)).collect();
    let start = words.windows(name.len().max(1)).position(|window| window == name)?;
    words[start..start + name.len()].iter_mut().for_each(String::clear);
    Some(start + name.len() - 1)
}

impl TaggedText {
    /// If `anchors` is `None`, the anchor tags have zero loss weight.
    fn new(text: ParsedText, head: usize, anchors: Option<&[usize]>) -> Self {
        let get_tags = |word: usize| {
            let anchor_target = anchors.map_or((0.0, 0.0), |anchors| (f32::from(anchors.contains(&word)), 1.0));
            [(f32::from(word == head), if anchors.is_some() { 1.0 } else { 0.5 }), anchor_target]
        };
        Self { tags: (0..text.singulars.len()).map(get_tags).collect(), text }
    }
}

impl Sample {
    /// Returns `None` if `phrase` does not contain the command's head noun.
    fn new(list: &ListIndex, command: &ListCommand, phrase: &str, rng: &mut impl Rng) -> Result<Option<Self>> {
        let text = list.parse_text(phrase, !rng.random_bool(THESAURUS_DROPOUT))?;
        let mut words = text.singulars.clone();
        let found: Vec<_> =
            command.mentions.iter().map(|mention| consume_name_occurrence(&mut words, mention.name)).collect();
        let Some(&Some(head)) = found.first() else { return Ok(None) };
        let mut mention_words: Vec<usize> = found.iter().flatten().copied().collect();
        let text = TaggedText::new(text, head, Some(&mention_words[1..]));
        let false_anchor = rng.random_range(0..words.len());
        if rng.random_bool(FALSE_ANCHOR_PROBABILITY) && !words[false_anchor].is_empty() {
            mention_words.push(false_anchor);
        }

        let query = list.build_query(&text.text, &mention_words);
        let mut row_targets = vec![[(0.0, 0.0); RowOutput::COUNT]; query.row_objects.len()];
        let mentions = command.mentions.iter().zip(&found).filter(|(_, word)| word.is_some());
        for (index, ((mention, _), (_, rows))) in mentions.zip(&query.mentions).enumerate() {
            let [referent_weight, candidate_weight] = ROW_WEIGHTS[index.min(1)];
            for (targets, &object) in row_targets[rows.clone()].iter_mut().zip(&query.row_objects[rows.clone()]) {
                *targets =
                    [(mention.referents[object], referent_weight), (mention.candidates[object], candidate_weight)];
            }
        }
        Ok(Some(Self { text, query, row_targets }))
    }
}

impl Batch {
    pub fn sample(task: &DecoderTask, encoder: &TextEncoder, scene_count: usize, rng: &mut impl Rng) -> Result<Self> {
        let generate_scene = |seed: u64| {
            let (scene, mut rng) =
                (task.layouts.sample_scene(seed, task.config.commands), Pcg64Mcg::seed_from_u64(!seed));
            let to_phrase = |ListCommand { text, .. }: &ListCommand| {
                if rng.random_bool(WHOLE_COMMAND_PROBABILITY) { text.clone() } else { extract_phrase(text) }
            };
            let phrases: Vec<String> = scene.commands.iter().map(to_phrase).collect();
            (scene, phrases, rng)
        };
        let seeds: Vec<u64> = (0..scene_count).map(|_| rng.random()).collect();
        let scenes: Vec<_> = seeds.into_par_iter().map(generate_scene).collect();
        let sentences = (0..scene_count).filter_map(|_| task.sentences.choose(rng));
        let sentences: Vec<_> = sentences.map(|[sentence, head]| (extract_phrase(sentence), head)).collect();

        let phrases =
            scenes.iter().flat_map(|(_, phrases, _)| phrases).chain(sentences.iter().map(|(phrase, _)| phrase));
        let labels = scenes.iter().flat_map(|(scene, ..)| &scene.objects).map(|object| object.label.as_str());
        task.lexicon.prefetch(
            encoder,
            &phrases.map(String::as_str).collect::<Vec<_>>(),
            &labels.collect::<Vec<_>>(),
        )?;

        let build_samples = |(scene, phrases, mut rng): (ListScene, Vec<String>, Pcg64Mcg)| -> Result<Vec<Sample>> {
            let list = ListIndex::new(&scene.objects, &task.lexicon, encoder)?;
            let commands = scene.commands.iter().zip(&phrases);
            commands.filter_map(|(command, phrase)| Sample::new(&list, command, phrase, &mut rng).transpose()).collect()
        };
        let samples = scenes.into_par_iter().map(build_samples).collect::<Result<Vec<_>>>()?;
        let (empty_list, mut tagged) = (ListIndex::new(&[], &task.lexicon, encoder)?, Vec::new());
        for (phrase, head) in sentences {
            let text = empty_list.parse_text(&phrase, true)?;
            tagged.extend(
                consume_name_occurrence(&mut text.singulars.clone(), head)
                    .map(|head| TaggedText::new(text, head, None)),
            );
        }
        Ok(Self { samples: samples.into_iter().flatten().collect(), sentences: tagged })
    }

    /// The loss is the binary cross-entropy of the tags, and of the rows after each layer, per text.
    pub fn compute_loss(self, network: &ListNetwork, text_noise: f32, mut rng: Pcg64Mcg) -> Result<Loss> {
        let texts: Vec<&TaggedText> = self.samples.iter().map(|sample| &sample.text).chain(&self.sentences).collect();
        let add_noise = |embedding: &mut [f32]| {
            let amplitude = text_noise * rng.random_range(0.0..2.0);
            for chunk in embedding.chunks_mut(64) {
                let signs: u64 = rng.random();
                (0..).zip(chunk).for_each(|(bit, value)| *value += amplitude * ((signs >> bit & 1) as f32 * 2.0 - 1.0));
            }
        };
        let encoded = network.encode_texts(&texts.iter().map(|tagged| &tagged.text).collect::<Vec<_>>(), add_noise)?;
        let mut tag_targets = vec![[(0.0, 0.0); 2]; encoded.tag_logits.dim(0)?];
        for (text, &offset) in texts.iter().zip(&encoded.offsets) {
            tag_targets[offset..][..text.tags.len()].copy_from_slice(&text.tags);
        }
        let scale = 1.0 / self.samples.len().max(1) as f32;
        let tag_logits = encoded.tag_logits.detach().flatten_all()?.to_vec1()?;
        let (mut total, tag_loss) =
            attach_cross_entropy(&encoded.tag_logits, &tag_logits, tag_targets.as_flattened(), scale)?;

        let row_targets: Vec<Target> =
            self.samples.iter().flat_map(|sample| sample.row_targets.as_flattened()).copied().collect();
        let layers =
            network.score_rows(&encoded, &self.samples.iter().map(|sample| &sample.query).collect::<Vec<_>>())?;
        let mut row_loss = 0.0;
        for (index, (tensor, logits)) in layers.iter().enumerate() {
            let weight = if index + 1 == layers.len() { 1.0 } else { 0.3 };
            let loss;
            (loss, row_loss) = attach_cross_entropy(tensor, logits, &row_targets, weight * scale)?;
            total = (total + loss)?;
        }
        let accuracy = layers.last().map_or(0.0, |(_, logits)| self.compute_accuracy(logits));
        let metrics = vec![("tags", tag_loss), ("rows", row_loss), ("accuracy", accuracy)];
        Ok(Loss::new(total, metrics))
    }

    /// Returns the top-1 accuracy of `logits`, over the samples whose rows include a referent.
    fn compute_accuracy(&self, logits: &[f32]) -> f32 {
        let (mut remaining, mut right_count, mut count) = (logits.as_chunks::<{ RowOutput::COUNT }>().0, 0, 0);
        for Sample { query, row_targets, .. } in &self.samples {
            let logits = remaining.split_off(..row_targets.len()).unwrap_or_default();
            let (rows, column) = (query.mentions[0].1.clone(), RowOutput::Referent as usize);
            let is_referent = |row: usize| row_targets[row][column].0 == 1.0;
            count += usize::from(rows.clone().any(is_referent));
            right_count += usize::from(
                rows.max_by(|&a, &b| logits[a][column].total_cmp(&logits[b][column])).is_some_and(is_referent),
            );
        }
        right_count as f32 / count.max(1) as f32
    }
}

/// Returns the weighted binary cross-entropy of `tensor` times `scale`, as a tensor and a value. `logits` are its values.
fn attach_cross_entropy(tensor: &Tensor, logits: &[f32], targets: &[Target], scale: f32) -> Result<(Tensor, f32)> {
    let pairs = || logits.iter().zip(targets).map(|(&logit, &(target, weight))| (logit, target, scale * weight));
    let value = pairs().map(|(logit, target, weight)| weight * compute_binary_cross_entropy(logit, target)).sum();
    let gradient = pairs().map(|(logit, target, weight)| weight * (1.0 / (1.0 + (-logit).exp()) - target));
    Ok((attach_loss(tensor, value, gradient.collect())?, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mention_consumes_a_distinct_name_occurrence() {
        let mut words: Vec<_> =
            split_words("the table lamp between two tables").iter().map(|word| to_singular(word)).collect();
        assert_eq!(
            ["table lamp", "table", "lamp"].map(|name| consume_name_occurrence(&mut words, name)),
            [Some(2), Some(5), None]
        );
    }
}
