//! Benchmarks one training step of the paper's network: forward pass, losses, backward pass and AdamW.

use std::num::NonZeroUsize;
use std::time::Instant;

use groundcap_kernels::Backend;
use groundcap_model::bench::{Report, build_paper_prompt, generate_paper_parameters};
use groundcap_model::gctr::captioner::END;
use groundcap_model::gctr::key_points::ClassPrompt;
use groundcap_model::text::{TextEncoder, WORD_SLOTS};
use groundcap_model::var_map::Role;
use groundcap_model::{Input, Mode, Sequence};
use groundcap_scene::Cloud;

use super::{SCANREFER_WEIGHTS, Sample, Target, compute_losses};
use crate::trainer::optimiser::{Optimiser, OptimiserConfig, compute_gradients};
use crate::{Error, Result};

const TARGETS: usize = 8;
const TARGET_SIZE: f32 = 0.8;
const MAX_CAPTION_WORDS: u32 = 20;
const LEARNING_RATE: f32 = 2e-6;
const ADAMW: OptimiserConfig = OptimiserConfig {
    muon: false,
    betas: [0.9, 0.999],
    weight_decay: 5e-4,
    decay_vectors: true,
    max_grad_norm: f32::INFINITY,
};

/// The batch is 50,000 points of `cloud` and their mirror image, with the class prompt and synthetic targets. Dropout
/// is on, except in the frozen text encoder, which has random weights and runs in every step.
pub fn bench(cloud: &Cloud, backend: Backend, repeats: NonZeroUsize) -> Result<Report> {
    let (parameters, prompt) = (generate_paper_parameters()?.into_device(backend)?, build_paper_prompt());
    let text_encoder = TextEncoder::create_random_roberta(backend)?;
    let scan = Input::new(cloud, &parameters.config()?.backbone)?;
    let mirror = Input { positions: scan.positions.iter().map(|&[x, y, z]| [-x, y, z]).collect(), ..scan.clone() };
    let batch = [&scan, &mirror].map(|input| make_synthetic_sample(&input.positions, &prompt));
    let mut optimiser = Optimiser::new(ADAMW, backend);

    let count = parameters.parameter_count() + text_encoder.parameter_count();
    let (mut report, mut step) = (Report::new(&parameters.config()?.name, count, backend, repeats), 0);
    report.measure(["train_step"], || {
        let start = Instant::now();
        step += 1;
        let gradients = {
            let network =
                parameters.build_network(backend, Mode::Training { dropout_seed: Some(step), frozen: &[] })?;
            let encoded = network.encode(&[&scan, &mirror])?;
            let grounded =
                network.ground(&encoded, &Sequence::from_token_ids(&text_encoder, &[&prompt.ids, &prompt.ids])?)?;
            let loss = compute_losses(&network, &encoded.seeds, &grounded, &batch, SCANREFER_WEIGHTS)?.total;
            compute_gradients(&loss, parameters.iter().filter(|(_, parameter)| parameter.role == Role::Trained))?
        };
        // The optimiser skips a non-finite step, which would understate the time.
        if !optimiser.step(&parameters, &gradients, |_| LEARNING_RATE)?.is_finite() {
            return Err(Error::Batch("the gradient norm is not finite"));
        }
        drop(gradients);
        backend.device().synchronize()?;
        Ok([start.elapsed()])
    })?;
    Ok(report)
}

/// Returns cubes around the first points as targets, each with a class of the prompt and a caption.
fn make_synthetic_sample(points: &[[f32; 3]], prompt: &ClassPrompt) -> Sample {
    let target = |index: usize| {
        let ([x, y, z], mut maps) = (points[index], [(); 5].map(|()| vec![0.0; WORD_SLOTS]));
        maps[0][prompt.positions[index].start] = 1.0;
        let caption =
            (END + 1 + index as u32 * MAX_CAPTION_WORDS..).take(MAX_CAPTION_WORDS as usize).chain([END]).collect();
        Target { bounds: [x, y, z, TARGET_SIZE, TARGET_SIZE, TARGET_SIZE], maps: maps.into(), caption }
    };
    let target_of = |point: &[f32; 3]| {
        points[..TARGETS]
            .iter()
            .position(|centre| (0..3).all(|axis| (point[axis] - centre[axis]).abs() <= TARGET_SIZE / 2.0))
    };
    Sample {
        targets: (0..TARGETS).map(target).collect(),
        target_of_point: points.iter().map(target_of).collect(),
        tokens: prompt.ids.len(),
        superpoints: None,
    }
}
