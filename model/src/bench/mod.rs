//! Benchmarks a model on one untiled scan of 50,000 points, with no caching between runs. Tokenisation is excluded.

mod formula;
mod list;
mod report;

use std::fmt;
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use groundcap_kernels::Backend;
use groundcap_scene::Cloud;

pub use formula::{generate_formula_parameters, generate_formula_tensor};
pub use list::bench_list_model;
pub use report::Report;

use crate::gctr::config::QueryConfig;
use crate::gctr::key_points::{ClassPrompt, top_k_indices};
use crate::gctr::network::{CommandScores, Encoded, Scores};
use crate::starter::Part;
use crate::text::TextEncoder;
use crate::{Config, Error, Input, Mode, Network, Result, Sequence, VarMap, starter};

const POINTS: usize = 50_000;
const DESCRIBED_OBJECTS: usize = 32;
const SCANREFER_VOCABULARY: usize = 3433;
const SALT: u64 = 6;

const SENTENCE: &str =
    "there is a dark brown wooden chair . it is next to the bookshelf and to the left of the table . . not mentioned";
/// RoBERTa token ids of `SENTENCE` and of the paper's class prompt, because a random encoder has no tokenizer.
const SENTENCE_IDS: [u32; 29] = [
    0, 8585, 16, 10, 2933, 6219, 11678, 3428, 479, 24, 16, 220, 7, 5, 2799, 700, 13491, 8, 7, 5, 314, 9, 5, 2103, 479,
    479, 45, 2801, 2,
];
const PROMPT_IDS: [u32; 46] = [
    0, 438, 17531, 594, 479, 3267, 479, 3428, 479, 26711, 479, 2103, 479, 1883, 479, 2931, 479, 2799, 700, 13491, 479,
    2170, 479, 3231, 479, 8429, 479, 23416, 479, 25572, 479, 9310, 23416, 479, 11471, 479, 12045, 479, 11824, 30326,
    479, 643, 479, 45, 2801, 2,
];
const SEPARATOR_ID: u32 = 479;
/// Token index of "chair" in `SENTENCE_IDS`.
const MAIN_TOKEN: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// Computes the text-independent scene encoding from the points.
    Encode,
    /// Computes the top-scoring box from 29 token ids and an encoded scene.
    Command,
    /// `Encode` followed by `Command`.
    Cold,
    /// Generates the captions of 32 objects from the points, with beam search run for all steps.
    Describe,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Encode, Self::Command, Self::Cold, Self::Describe];
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Generates the paper network's parameters for the benchmarks.
pub fn generate_paper_parameters() -> Result<VarMap> {
    generate_formula_parameters(&Config::paper(Some(SCANREFER_VOCABULARY)), SALT)
}

/// Builds the paper's class prompt from `PROMPT_IDS`, without a tokenizer.
pub fn build_paper_prompt() -> ClassPrompt {
    let separators = (0..PROMPT_IDS.len()).filter(|&position| PROMPT_IDS[position] == SEPARATOR_ID);
    let bounds: Vec<usize> = [0].into_iter().chain(separators).chain([PROMPT_IDS.len() - 1]).collect();
    ClassPrompt {
        ids: PROMPT_IDS.into(),
        positions: bounds.array_windows().map(|&[separator, next]| separator + 1..next).collect(),
    }
}

/// Adds the times of `stages` on `POINTS` points of `cloud` to `report`.
fn run_stages(
    mut report: Report,
    cloud: &Cloud,
    stages: &[Stage],
    time_grounding: impl Fn(&Cloud) -> Result<[Duration; 3]>,
    time_captioning: impl Fn(&Cloud) -> Result<[Duration; 1]>,
) -> Result<Report> {
    let cloud = crate::gctr::input::sample_points(cloud, POINTS)?;
    if stages.iter().any(|&stage| stage != Stage::Describe) {
        report.measure([Stage::Encode, Stage::Command, Stage::Cold], || time_grounding(&cloud))?;
    }
    if stages.contains(&Stage::Describe) {
        report.measure([Stage::Describe], || time_captioning(&cloud))?;
    }
    report.milliseconds.retain(|key, _| stages.iter().any(|stage| key.starts_with(&stage.to_string())));
    Ok(report)
}

pub struct Bench {
    config: Config,
    backend: Backend,
    parameters: usize,
    network: Network,
    text_encoder: TextEncoder,
    sentence: Vec<u32>,
    /// For detected queries, `prompt.positions` is empty.
    prompt: ClassPrompt,
}

impl Bench {
    /// Uses the paper's network with formula weights and a random text encoder, so no files are required.
    pub fn paper(backend: Backend) -> Result<Self> {
        let parameters = generate_paper_parameters()?;
        Self::from_parts(
            parameters,
            backend,
            TextEncoder::create_random_roberta(backend)?,
            SENTENCE_IDS.into(),
            build_paper_prompt(),
        )
    }

    pub fn new(parameters: VarMap, backend: Backend) -> Result<Self> {
        let config = parameters.config()?;
        let text_encoder = config.load_text_encoder(backend)?;
        let prompt = match config.queries {
            QueryConfig::KeyPoints(_) => ClassPrompt::new(&config.classes, &text_encoder)?,
            QueryConfig::Detected(_) => {
                ClassPrompt { ids: text_encoder.tokenize(starter::PROMPT)?.ids, positions: Vec::new() }
            }
        };
        let sentence = text_encoder.tokenize(SENTENCE)?.ids;
        Self::from_parts(parameters, backend, text_encoder, sentence, prompt)
    }

    fn from_parts(
        parameters: VarMap,
        backend: Backend,
        text_encoder: TextEncoder,
        sentence: Vec<u32>,
        prompt: ClassPrompt,
    ) -> Result<Self> {
        Ok(Self {
            config: parameters.config()?.clone(),
            backend,
            parameters: parameters.parameter_count() + text_encoder.parameter_count(),
            network: parameters.build_network(backend, Mode::Inference)?,
            text_encoder,
            sentence,
            prompt,
        })
    }

    pub fn run(&self, cloud: &Cloud, stages: &[Stage], repeats: NonZeroUsize) -> Result<Report> {
        let report = Report::new(&self.config.name, self.parameters, self.backend, repeats);
        run_stages(report, cloud, stages, |cloud| self.time_grounding(cloud), |cloud| self.time_captioning(cloud))
    }

    /// A model without a fixed point count always receives a voxel-downsampled cloud, so downsampling is timed too.
    fn encode(&self, cloud: &Cloud) -> Result<(Input, Encoded)> {
        let backbone = &self.config.backbone;
        let input = match backbone.points {
            Some(_) => Input::new(cloud, backbone)?,
            None => Input::new(&cloud.voxel_downsample(backbone.levels[0].cell), backbone)?,
        };
        let encoded = self.network.encode(&[&input])?;
        Ok((input, encoded))
    }

    fn time_grounding(&self, cloud: &Cloud) -> Result<[Duration; 3]> {
        let start = Instant::now();
        let (_, encoded) = self.encode(cloud)?;
        self.backend.device().synchronize()?;
        let encoding = start.elapsed();
        let text = Sequence::from_command(&self.text_encoder, &self.sentence)?;
        let scores = match self.network.answer(&encoded, &text)? {
            CommandScores::Words(table) => {
                let weights: Vec<f32> = (0..self.sentence.len()).map(|token| f32::from(token == MAIN_TOKEN)).collect();
                table.compute_scores(&weights)
            }
            CommandScores::Referent(parts) => parts.iter().map(|row| row[Part::Referent as usize]).collect(),
        };
        black_box(top_k_indices(&scores, 1));
        let total = start.elapsed();
        if !scores.iter().all(|score| score.is_finite()) {
            return Err(Error::NotFinite("scores".into()));
        }
        Ok([encoding, total - encoding, total])
    }

    fn time_captioning(&self, cloud: &Cloud) -> Result<[Duration; 1]> {
        let Some(captioner) = &self.network.captioner else {
            return Err(Error::malformed(
                crate::gctr::config::FILE,
                "captioner is not set, but the describe stage requires it",
            ));
        };
        let start = Instant::now();
        let (input, encoded) = self.encode(cloud)?;
        let grounded =
            self.network.ground(&encoded, &Sequence::from_token_ids(&self.text_encoder, &[&self.prompt.ids])?)?;
        let selected = match &grounded.scores {
            Scores::Words(scores) => self.prompt.select_objects(scores, &input.positions)?.kept,
            Scores::Referent(scores) => top_k_indices(&scores.get_referent_probabilities(0)?, DESCRIBED_OBJECTS)
                .into_iter()
                .map(|query| query as usize)
                .collect(),
        };
        // Pad with other queries if the scene has fewer than `DESCRIBED_OBJECTS` objects.
        let queries = selected.into_iter().chain((0..grounded.get_query_seeds()?[0].len()).cycle());
        let caption_queries: Vec<_> = queries.take(DESCRIBED_OBJECTS).map(|query| (0, query)).collect();
        black_box(captioner.beam_search(&captioner.prepare_inputs(&encoded.seeds, &grounded, &caption_queries)?)?);
        Ok([start.elapsed()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paper_bench_runs_without_files_and_reports_requested_stages() {
        let positions = (0..900_u16).map(|point| [point % 30, point / 30, 0].map(|step| f32::from(step) / 10.0));
        let cloud = Cloud { positions: positions.collect(), colours: None };
        let bench = Bench::paper(Backend::list_cpu_backends()[0]).unwrap();
        let report = bench.run(&cloud, &[Stage::Command, Stage::Describe], NonZeroUsize::MIN).unwrap();
        assert!(report.milliseconds.keys().eq(["command_ms", "describe_ms"]));
        assert_eq!(report.parameters, 149_417_975);
        assert!(matches!(bench.run(&Cloud::default(), &Stage::ALL, NonZeroUsize::MIN), Err(Error::EmptyCloud)));
    }
}
