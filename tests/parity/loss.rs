//! Parity of one training step: losses, gradients and running statistics.

use anyhow::Result;
use candle_core::backprop::GradStore;
use candle_core::{DType, IndexOp, Tensor};
use groundcap_kernels::Backend;
use groundcap_model::gctr::captioner::PADDING;
use groundcap_model::gctr::network::{Encoded, Grounded, SeedOrigin};
use groundcap_model::var_map::Role;
use groundcap_model::{Mode, Network, Sequence, VarMap};
use groundcap_train::tasks::gctr::{Losses, SCANREFER_WEIGHTS, Sample, Target, compute_losses};

use crate::caption::compute_log_probs;
use crate::golden::{Golden, align_queries, read_parameter_table, select_rows, to_flat_vec, to_word_maps};
use crate::grounding::get_word_scores;
use crate::{ROBERTA, get_f32_backend};

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn step_on_referring_samples_matches_golden() -> Result<()> {
    let _guard = crate::lock_network_tests();
    Case::new("vg").check_step().map(drop)
}

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn step_on_caption_samples_matches_golden_and_reaches_every_trained_tensor() -> Result<()> {
    let _guard = crate::lock_network_tests();
    let (parameters, gradients) = Case::new("dc").check_step()?;
    let trained = read_parameter_table().into_iter().filter(|row| row.role == "trained").map(|row| row.name);
    let mut trained: Vec<String> = trained.collect();
    trained.sort();
    assert!(
        parameters.iter().filter(|(_, parameter)| parameter.role == Role::Trained).map(|(name, _)| name).eq(&trained)
    );
    for name in trained {
        assert!(gradients.get(parameters.get(&name)?).is_some(), "{name} has no gradient");
    }
    Ok(())
}

pub struct Step {
    pub parameters: VarMap,
    batch: [Sample; 2],
    network: Network,
    encoded: Encoded,
    grounded: Grounded,
    pub losses: Losses,
    pub gradients: GradStore,
}

pub struct Case {
    golden: Golden,
    /// The golden file that contains the first sample's room.
    first: Golden,
    name: &'static str,
}

impl Case {
    pub fn new(name: &'static str) -> Self {
        Self { golden: Golden::open("loss"), first: Golden::open("grounding"), name }
    }

    fn qualify_name(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    pub fn get(&self, name: &str) -> &Tensor {
        self.golden.get(&self.qualify_name(name))
    }

    fn has_captions(&self) -> bool {
        !self.golden.list_suffixes(&self.qualify_name("target.caption_ids")).is_empty()
    }

    fn build_sample(&self, index: usize, room: &Golden, tokens: usize) -> Result<Sample> {
        let count = to_flat_vec::<u32>(self.get("target.count"))[index] as usize;
        let target = |row: usize| {
            let caption = self.has_captions().then(|| self.get("target.caption_ids").i((index, row))).transpose()?;
            Ok(Target {
                bounds: to_flat_vec::<f32>(&self.get("target.boxes").i((index, row))?).try_into().unwrap(),
                maps: to_word_maps(&self.get("target.maps").i((index, row))?),
                caption: caption.iter().flat_map(to_flat_vec::<u32>).filter(|&word| word != PADDING).collect(),
            })
        };
        let objects = to_flat_vec::<i64>(&self.get("target.object").i((index, ..count))?);
        let instances = to_flat_vec::<i64>(room.get("input.instance"));
        let target_of_point =
            instances.iter().map(|instance| objects.iter().position(|object| object == instance)).collect();
        let targets = (0..count).map(target).collect::<Result<_>>()?;
        Ok(Sample { targets, target_of_point, tokens, superpoints: None })
    }

    pub fn run_step(&self, backend: Backend) -> Result<Step> {
        let parameters = self.golden.generate_parameters().into_device(backend)?;
        // The golden weights scale down the backbone's residual branches, which would amplify rounding error under
        // batch statistics.
        for (_, parameter) in parameters.iter().filter(|(name, _)| name.ends_with("norm3.norm.weight")) {
            parameter.value.set(&(parameter.value.detach() * 0.125)?)?;
        }
        let samples: Vec<serde_json::Value> =
            serde_json::from_str(self.golden.get_metadata(&format!("{} samples", self.name)))?;
        let texts = samples.iter().map(|sample| Ok(ROBERTA.tokenize(sample["text"].as_str().unwrap())?.ids));
        let texts: Vec<Vec<u32>> = texts.collect::<Result<_>>()?;
        let batch =
            [self.build_sample(0, &self.first, texts[0].len())?, self.build_sample(1, &self.golden, texts[1].len())?];

        let network = parameters.build_network(backend, Mode::Training { dropout_seed: None, frozen: &[] })?;
        let encoded = network.encode(&[&self.first.read_input(), &self.golden.read_input()])?;
        let grounded = network.ground(&encoded, &Sequence::from_token_ids(&ROBERTA, &[&texts[0], &texts[1]])?)?;
        let losses = compute_losses(&network, &encoded.seeds, &grounded, &batch, SCANREFER_WEIGHTS)?;
        let gradients = groundcap_kernels::backward(&losses.total)?;
        Ok(Step { parameters, batch, network, encoded, grounded, losses, gradients })
    }

    fn check_step(&self) -> Result<(VarMap, GradStore)> {
        let Step { parameters, batch, network, encoded, grounded, losses, gradients } =
            self.run_step(get_f32_backend())?;
        let rows = self.check_outputs(&encoded, &grounded)?;
        self.check_losses(&losses, &rows)?;
        if self.has_captions() {
            self.check_captions(&network, &encoded, &grounded, &batch)?;
        }
        self.check_gradients(&parameters, &gradients)?;
        for layer in self.golden.list_suffixes(&self.qualify_name("bn_after.")) {
            let statistics = ["running_mean", "running_var"]
                .map(|statistic| parameters.get(&format!("{layer}.{statistic}")).unwrap());
            self.golden.check_values(
                &self.qualify_name(&format!("bn_after.{layer}")),
                statistics.map(|statistic| to_flat_vec::<f32>(statistic)).concat(),
            );
        }
        let is_input = |name: &str| {
            [".target", ".text.ids", ".text.mask", ".caption.match"].iter().any(|part| name.contains(part))
        };
        self.golden.assert_all_match(self.name, |name| name.starts_with(self.name) && !is_input(name));
        Ok((parameters, gradients))
    }

    /// Checks the forward outputs, and returns our row of each golden query for each sample.
    fn check_outputs(&self, encoded: &Encoded, grounded: &Grounded) -> Result<Vec<Vec<usize>>> {
        let (golden, scores) = (&self.golden, get_word_scores(grounded));
        let Some(SeedOrigin::Sampled(sample_indices)) = &encoded.seeds.origin else {
            panic!("the paper's seeds are sampled")
        };
        golden.check_indices(&self.qualify_name("seeds.index"), &sample_indices.concat());
        golden.check_tensor(&self.qualify_name("seeds.features"), &encoded.seeds.features.tokens);
        golden.check_tensor(&self.qualify_name("kps.logits"), &scores.key_point_logits);
        golden.check_tensor(&self.qualify_name("text.embedding"), &scores.text_embedding);
        golden.check_sets(&self.qualify_name("kps.index"), &grounded.get_query_seeds().unwrap().concat());

        let seeds = self.get("kps.index").to_dtype(DType::U32)?.to_vec2()?;
        let rows: Vec<_> = seeds
            .iter()
            .zip(&grounded.get_query_seeds().unwrap())
            .map(|(golden, actual)| align_queries(golden, actual))
            .collect();
        let align_rows = |tensor: &Tensor| -> Vec<f32> {
            rows.iter()
                .enumerate()
                .flat_map(|(sample, rows)| to_flat_vec(&select_rows(&tensor.get(sample).unwrap(), rows)))
                .collect()
        };
        golden.check_values(&self.qualify_name("boxes"), scores.heads.iter().flat_map(|head| align_rows(&head.boxes)));
        golden
            .check_values(&self.qualify_name("layer5.token_logits"), align_rows(&scores.get_last_head().token_logits));
        golden.check_values(&self.qualify_name("layer5.embedding"), align_rows(&scores.get_last_head().embedding));
        Ok(rows)
    }

    fn check_losses(&self, losses: &Losses, rows: &[Vec<usize>]) -> Result<()> {
        let (golden, heads, max_targets) = (&self.golden, losses.heads.iter(), self.get("match").dim(2)?);
        let matches = losses.matches.iter().flat_map(|head| head.iter().zip(rows)).flat_map(|(matches, rows)| {
            let golden_rows = matches.iter().map(|actual| rows.iter().position(|row| row == actual).unwrap() as i32);
            golden_rows.chain(std::iter::repeat(-1)).take(max_targets)
        });
        golden.check_values(&self.qualify_name("match"), matches);
        golden.check_values(&self.qualify_name("kps.labels"), losses.key_point_labels.iter().copied());
        golden.check_values(&self.qualify_name("loss.position"), heads.clone().map(|terms| terms.position));
        golden.check_values(&self.qualify_name("loss.l1"), heads.clone().map(|terms| terms.l1));
        golden.check_values(&self.qualify_name("loss.giou"), heads.clone().map(|terms| terms.giou));
        golden.check_values(&self.qualify_name("loss.semantic"), heads.map(|terms| terms.semantic));
        golden.check_values(&self.qualify_name("loss.kps"), [losses.key_points]);
        golden.check_tensor(&self.qualify_name("loss.total"), &losses.total);
        if self.has_captions() {
            golden.check_values(
                &self.qualify_name("loss.caption"),
                [losses.caption.as_ref().unwrap().to_scalar::<f32>().unwrap()],
            );
        }
        Ok(())
    }

    /// The golden captions are ordered by sample, then by golden query row.
    fn check_captions(
        &self,
        network: &Network,
        encoded: &Encoded,
        grounded: &Grounded,
        batch: &[Sample],
    ) -> Result<()> {
        let mut selected = Vec::new();
        for (index, sample) in batch.iter().enumerate() {
            let rows = align_queries(
                &to_flat_vec(&self.get("kps.index").get(index)?),
                &grounded.get_query_seeds().unwrap()[index],
            );
            let matches = sample.targets.iter().zip(to_flat_vec::<i64>(&self.get("caption.match").get(index)?));
            let mut queries: Vec<i64> =
                matches.filter(|(target, _)| !target.caption.is_empty()).map(|(_, query)| query).collect();
            queries.sort_unstable();
            selected.extend(queries.into_iter().map(|query| (index, rows[query as usize])));
        }
        let (captioner, targets) =
            (network.captioner.as_ref().unwrap(), self.get("caption.target_ids").to_dtype(DType::U32)?);
        let targets = targets.to_device(get_f32_backend().device())?;
        let logits = captioner
            .forward_teacher_forced(&captioner.prepare_inputs(&encoded.seeds, grounded, &selected)?, &targets)?;
        self.golden.check_tensor(&self.qualify_name("caption.log_prob"), &compute_log_probs(&logits, &targets)?);
        Ok(())
    }

    fn check_gradients(&self, parameters: &VarMap, gradients: &GradStore) -> Result<()> {
        let gradient = |name: &str| Some(to_flat_vec::<f64>(gradients.get(parameters.get(name).ok()?)?));
        // The golden file stores -1 for tensors that the authors do not train. Here a fixed tensor has a gradient,
        // which is unused.
        let is_trained = |name: &str| {
            parameters.iter().any(|(other_name, parameter)| other_name == name && parameter.role == Role::Trained)
        };
        let norm = |name: &str| {
            gradient(name)
                .filter(|_| is_trained(name))
                .map_or(-1.0, |values| values.iter().map(|x| x * x).sum::<f64>().sqrt())
        };
        let tolerance = |norm: f64| if norm < 1e-6 { 1e-3 } else { 5e-3 * norm };
        self.golden.check_within_tolerance(
            &self.qualify_name("grad_norm_all"),
            read_parameter_table().iter().map(|row| norm(&row.name)),
            tolerance,
        );
        for name in self.golden.list_suffixes(&self.qualify_name("grad_norm.")) {
            self.golden.check_within_tolerance(
                &self.qualify_name(&format!("grad_norm.{name}")),
                [norm(name)],
                tolerance,
            );
            let first = format!("grad_first.{name}");
            let maximum = self.get(&first).abs()?.max_all()?.to_scalar::<f32>()?;
            let actual = gradient(name).unwrap().into_iter().take(self.get(&first).elem_count());
            // The lower bound applies to a golden row that is all zero.
            let tolerance = (2e-2 * f64::from(maximum)).max(1e-9);
            self.golden.check_within_tolerance(&self.qualify_name(&first), actual, |_| tolerance);
        }
        Ok(())
    }
}
