//! The speaker: two GRU cells with top-down attention over a proposal's neighbours.

use candle_core::{DType, Tensor};
use groundcap_kernels::points::NONE;
use groundcap_kernels::{Activation, Backend, Index, Linear, SearchPlan};

use super::config::SpeakerConfig;
use super::graph::GraphNetwork;
use super::gru::Gru;
use super::{Config, END, Graph, MASKED_LOGIT, PADDING, Proposals, START};
use crate::Result;
use crate::layers::{LinearWeights, Mlp};
use crate::var_builder::VarBuilder;

pub struct Speaker {
    backend: Backend,
    config: SpeakerConfig,
    /// The number of slots, if attention is unmasked.
    unmasked_slots: Option<usize>,
    graph: GraphNetwork,
    words: Tensor,
    top_down: Linear,
    cells: [Gru; 2],
    keys: Linear,
    query: Linear,
    attend: Linear,
    language: Linear,
    classifier: Mlp,
}

/// A proposal to describe.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub proposal: usize,
    /// The proposal whose edge features are added to the neighbours. Usually equal to `proposal`.
    pub edges_of: Option<usize>,
}

/// The decoder's context for a batch of proposals. Attention has one position for the proposal, one for each neighbour,
/// and a final position for the mean of all other slots.
pub struct CaptionContext {
    /// `[subjects, width]`.
    features: Tensor,
    /// `[subjects * positions, width]`. `keys` is their projection for the attention scores.
    values: Tensor,
    keys: Tensor,
    /// `[subjects, positions]`: a multiplier and a bias for each attention score.
    is_scored: Tensor,
    bias: Tensor,
    /// The subject index of each position.
    owners: Index,
}

type State = [Tensor; 2];

impl Speaker {
    pub(super) fn new(
        weights: &VarBuilder,
        model_config: &Config,
        config: SpeakerConfig,
        words: Tensor,
    ) -> Result<Self> {
        let (features, SpeakerConfig { width, hidden, .. }, word) =
            (weights.push_prefix("caption"), config, model_config.word_width);
        let unbiased = |name: &str, inputs, outputs| {
            LinearWeights::without_bias(&features.push_prefix(name), inputs, outputs)?.pack(&features)
        };
        let cell = |name: &str| Gru::new(&features.push_prefix(name), "", word, hidden);
        Ok(Self {
            backend: weights.backend,
            config,
            unmasked_slots: model_config.quirks.empty_slots.then_some(model_config.detector.slots),
            graph: GraphNetwork::new(&weights.push_prefix("graph"), model_config.proposal_width(), config)?,
            words,
            top_down: LinearWeights::load_packed_linear(
                &features.push_prefix("map_topdown"),
                word + hidden + width,
                word,
            )?,
            cells: [cell("recurrent_cell_1")?, cell("recurrent_cell_2")?],
            keys: unbiased("map_feat", width, hidden)?,
            query: unbiased("map_hidd", hidden, hidden)?,
            attend: unbiased("attend", hidden, 1)?,
            language: LinearWeights::load_packed_linear(&features.push_prefix("map_lang"), width + hidden, word)?,
            classifier: Mlp::new(
                &features.push_prefix("classifier"),
                &[hidden, hidden, model_config.vocabulary],
                Activation::None,
            )?,
        })
    }

    /// Returns the maximum caption length, in words.
    pub fn max_words(&self) -> usize {
        self.config.words
    }

    /// `proposals` must not be empty.
    pub fn build_graph(&self, proposals: &Proposals) -> Result<Graph> {
        self.graph.forward(proposals)
    }

    /// Returns one row per edge. `graph` must have an edge.
    pub fn compute_orientation_logits(&self, graph: &Graph) -> Result<Tensor> {
        self.graph.compute_orientation_logits(graph)
    }

    /// `subjects` must not be empty.
    pub fn build_context(&self, proposals: &Proposals, graph: &Graph, subjects: &[Subject]) -> Result<CaptionContext> {
        let (backend, count, position_count) = (self.backend, subjects.len(), self.config.neighbours + 1);
        // Each position's value is a weighted sum of terms. A term is a node's features plus its incoming edge's
        // features.
        let (mut nodes, mut edges, mut sums, mut term_weights) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut is_scored, mut bias) =
            (vec![0.0_f32; count * position_count], vec![MASKED_LOGIT; count * position_count]);
        for (first, &Subject { proposal, edges_of }) in (0..).step_by(position_count).zip(subjects) {
            let near = graph.nearest[proposal].iter().take(position_count - 2).copied();
            let local: Vec<u32> = [proposal as u32].into_iter().chain(near).collect();
            let mut add = |node: u32, position: usize, weight: f32| {
                let rank = graph.edges[graph.edges_from[proposal].clone()].iter().position(|edge| edge[1] == node);
                let edge = edges_of.zip(rank).and_then(|(owner, rank)| graph.edges_from[owner].clone().nth(rank));
                nodes.push(node);
                edges.push(edge.map_or(NONE, |edge| edge as u32));
                sums.push(position as u32);
                term_weights.push(weight);
            };
            for (position, &node) in (first..).zip(&local) {
                add(node, position, 1.0);
                (is_scored[position], bias[position]) = (1.0, 0.0);
            }
            // In a softmax, n slots with logit 0 are equivalent to one slot that has their mean value and logit ln(n).
            if let Some(far) =
                self.unmasked_slots.map(|slots| slots.saturating_sub(local.len())).filter(|&count| count > 0)
            {
                let scene = proposals.scenes.iter().filter(|rows| rows.contains(&proposal)).flat_map(Clone::clone);
                let others = scene.map(|node| node as u32).filter(|node| !local.contains(node));
                others.for_each(|node| add(node, first + position_count - 1, (far as f32).recip()));
                bias[first + position_count - 1] = (far as f32).ln();
            }
        }
        let mut terms = backend.index_select(&graph.nodes, &nodes.into())?;
        if edges.iter().any(|&edge| edge != NONE) {
            terms = backend.gather_add(&graph.edge_features, &edges.into(), &terms)?;
        }
        let terms = terms.broadcast_mul(&Tensor::from_vec(term_weights, (sums.len(), 1), backend.device())?)?;
        let values = backend.pool_sum(&terms, &sums.into(), count * position_count)?;
        Ok(CaptionContext {
            features: backend
                .index_select(&graph.nodes, &subjects.iter().map(|subject| subject.proposal as u32).collect())?,
            keys: self.keys.forward(&values, Activation::None)?,
            values,
            is_scored: Tensor::from_vec(is_scored, (count, position_count), backend.device())?,
            bias: Tensor::from_vec(bias, (count, position_count), backend.device())?,
            owners: (0..count * position_count).map(|position| (position / position_count) as u32).collect(),
        })
    }

    fn init_state(&self, rows: usize) -> Result<State> {
        let zeros = Tensor::zeros((rows, self.config.hidden), DType::F32, self.backend.device())?;
        Ok([zeros.clone(), zeros])
    }

    fn forward_step(&self, subjects: &CaptionContext, [first, second]: &State, words: &Index) -> Result<State> {
        let (backend, plain) = (self.backend, Activation::None);
        let output = Tensor::cat(&[&backend.index_select(&self.words, words)?, second, &subjects.features], 1)?;
        let first = self.cells[0].step(&self.top_down.forward(&output, plain)?, first)?;
        let hidden_scores =
            backend.gather_add(&self.query.forward(&first, plain)?, &subjects.owners, &subjects.keys)?.tanh()?;
        let scores = self.attend.forward(&hidden_scores, plain)?.reshape(subjects.bias.shape())?;
        let weights = backend.log_softmax(&((scores * &subjects.is_scored)? + &subjects.bias)?)?.exp()?;
        let attended = backend.pool_sum(
            &subjects.values.broadcast_mul(&weights.reshape(((), 1))?)?,
            &subjects.owners,
            first.dim(0)?,
        )?;
        let second =
            self.cells[1].step(&self.language.forward(&backend.concat_columns(&attended, &first)?, plain)?, second)?;
        Ok([first, second])
    }

    /// Teacher forcing: returns one row of logits per word, ordered by caption. No caption may be empty.
    pub fn compute_teacher_forced_logits(&self, subjects: &CaptionContext, captions: &[&[u32]]) -> Result<Tensor> {
        let (mut state, mut states) = (self.init_state(captions.len())?, Vec::new());
        for step in 0..captions.iter().map(|words| words.len()).max().unwrap_or(0) {
            let before =
                |words: &&[u32]| step.checked_sub(1).map_or(START, |at| words.get(at).copied().unwrap_or(PADDING));
            state = self.forward_step(subjects, &state, &captions.iter().map(before).collect())?;
            states.push(state[1].clone());
        }
        let rows = captions
            .iter()
            .enumerate()
            .flat_map(|(caption, words)| (0..words.len()).map(move |step| (step * captions.len() + caption) as u32));
        self.classifier.forward(&self.backend.index_select(&Tensor::cat(&states, 0)?, &rows.collect())?)
    }

    /// Decodes each subject greedily for up to `steps` words. The end token is omitted.
    pub fn decode_greedy(&self, subjects: &CaptionContext, steps: usize) -> Result<Vec<Vec<u32>>> {
        let count = subjects.features.dim(0)?;
        let (mut state, mut latest, mut captions) =
            (self.init_state(count)?, vec![START; count], vec![Vec::new(); count]);
        for _ in 0..steps {
            state = self.forward_step(subjects, &state, &latest.into())?;
            let best = self.backend.top_k_tokens(&self.classifier.forward(&state[1])?, 1, END)?;
            latest = best.iter().map(|top| top.best[0].0).collect();
            captions.iter_mut().zip(&latest).for_each(|(caption, &word)| caption.push(word));
            if captions.iter().all(|words| words.contains(&END)) {
                break;
            }
        }
        Ok(captions.into_iter().map(|words| words.into_iter().take_while(|&word| word != END).collect()).collect())
    }

    /// Returns the `beams` most probable captions of each object. `subjects` must repeat each object `beams` times
    /// consecutively. A caption ends with the end token unless it was truncated. Inference only.
    pub fn beam_search(&self, subjects: &CaptionContext, beams: usize) -> Result<Vec<Vec<Vec<u32>>>> {
        let (backend, rows, max_words) = (self.backend, subjects.features.dim(0)?, self.config.words);
        let make_one_hot_logits = |word: u32, rows: usize| -> Result<Tensor> {
            let logits = (0..self.words.dim(0)? as u32).map(|other| if other == word { 0.0 } else { -1e4_f32 });
            Ok(Tensor::from_iter(logits, backend.device())?.unsqueeze(0)?.repeat((rows, 1))?)
        };
        // `BeamSearch` special-cases its first and last steps, so they are forced to the start and end tokens.
        let mut search = backend.create_beam_search(SearchPlan {
            objects: rows / beams,
            beams,
            steps: max_words + 2,
            end_token: END,
        })?;
        search.extend(&make_one_hot_logits(START, rows / beams)?)?;
        let mut state = self.init_state(rows)?;
        for _ in 0..max_words {
            let Some(words) = &search.tokens else { break };
            let [first, second] = state.map(|state| backend.index_select(&state, &search.parents));
            state = self.forward_step(subjects, &[first?, second?], words)?;
            search.extend(&self.classifier.forward(&state[1])?)?;
        }
        search.extend(&make_one_hot_logits(END, rows)?)?;
        let strip_special_tokens = |words: Vec<u32>| words.into_iter().skip(1).take(max_words).collect();
        Ok(search
            .finish_without_length_normalisation()?
            .into_iter()
            .map(|pool| pool.into_iter().map(|hypothesis| strip_special_tokens(hypothesis.tokens)).collect())
            .collect())
    }
}
