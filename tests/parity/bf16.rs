//! Error bounds of the fastest backend, which uses bf16 matmuls where available, against the golden values.

use candle_core::{Device, Tensor};
use groundcap_kernels::Backend;
use groundcap_kernels::testing::get_fastest_backend;
use groundcap_model::text::{ROBERTA_BASE, TextEncoder};
use groundcap_model::{Mode, Sequence};

use crate::golden::{Golden, read_parameter_table, select_rows, to_flat_vec, to_word_maps};
use crate::grounding::get_word_scores;
use crate::loss::Case;

/// RMS feature error, relative to the RMS value.
const FEATURE_BOUND: f64 = 0.04;
/// Fraction of the golden queries that other seeds may replace.
const LOST_QUERY_BOUND: f64 = 0.1;
/// RMS error of box centres and sizes, in metres.
const BOX_BOUND: f64 = 0.05;
const SCORE_BOUND: f64 = 0.05;
/// Relative error of the loss.
const LOSS_BOUND: f64 = 0.02;
/// RMS error of all tensors' gradient norms, relative to their RMS value.
const GRADIENT_NORM_BOUND: f64 = 0.2;

fn compute_rms(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    (values.len() as f64).recip().sqrt() * values.map(|value| value * value).sum::<f64>().sqrt()
}

fn compute_rms_error(actual: &Tensor, golden: &Tensor) -> f64 {
    compute_rms(
        to_flat_vec::<f64>(actual).into_iter().zip(to_flat_vec::<f64>(golden)).map(|(actual, golden)| actual - golden),
    )
}

fn compute_relative_error(actual: &Tensor, golden: &Tensor) -> f64 {
    compute_rms_error(actual, golden) / compute_rms(to_flat_vec(golden).into_iter())
}

/// `errors` holds (name, error, bound) tuples.
fn assert_within_tolerance(backend: Backend, errors: &[(String, f64, f64)]) {
    errors.iter().for_each(|(name, error, bound)| println!("{backend}: {name}: {error:.4}, bound {bound}"));
    assert!(errors.iter().all(|(_, error, bound)| error <= bound));
}

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn grounding_error_is_within_bounds() -> anyhow::Result<()> {
    let _guard = crate::lock_network_tests();
    let text_encoder = TextEncoder::load(ROBERTA_BASE, get_fastest_backend()?)?;
    check_grounding(|golden, case| {
        Ok(Some(Sequence::from_token_ids(&text_encoder, &[&golden.get_ids(&format!("{case}.text.ids"))])?))
    })
}

#[test]
#[ignore = "needs the golden files"]
fn grounding_error_from_stored_text_features_is_within_bounds() -> anyhow::Result<()> {
    let _guard = crate::lock_network_tests();
    check_grounding(|golden, case| golden.read_text_features(case, get_fastest_backend()?))
}

/// Checks each sentence for which `get_text` returns features.
fn check_grounding(get_text: impl Fn(&Golden, &str) -> anyhow::Result<Option<Sequence>>) -> anyhow::Result<()> {
    let (golden, backend) = (Golden::open("grounding"), get_fastest_backend()?);
    let features = |name: &str, actual: &Tensor| {
        (name.to_owned(), compute_relative_error(actual, golden.get(name)), FEATURE_BOUND)
    };
    let network = golden.generate_parameters().build_network(backend, Mode::Inference)?;
    let encoded = network.encode(&[&golden.read_input()])?;
    let mut errors = vec![features("seeds.features", &encoded.seeds.features.tokens)];
    for case in golden.read_sentences().keys() {
        let qualify = |name: &str| format!("{case}.{name}");
        let Some(text) = get_text(&golden, case)? else { continue };
        let grounded = network.ground(&encoded, &text)?;
        let (scores, seeds) = (get_word_scores(&grounded), golden.get_ids(&qualify("kps.index")));
        errors.push(features(&qualify("text.embedding"), &scores.text_embedding));

        let find_row = |seed: &u32| grounded.get_query_seeds().unwrap()[0].iter().position(|actual| actual == seed);
        let shared = seeds.iter().enumerate().filter_map(|(row, seed)| Some((row, find_row(seed)?)));
        let (golden_rows, actual_rows): (Vec<usize>, Vec<usize>) = shared.unzip();
        errors.push((qualify("queries"), 1.0 - actual_rows.len() as f64 / seeds.len() as f64, LOST_QUERY_BOUND));
        let semantic =
            scores.download(0)?.compute_scores(&to_word_maps(golden.get(&qualify("maps"))).compute_referring_weights());
        for (name, actual, bound) in [
            (qualify("layer5.boxes"), scores.get_last_head().boxes.get(0)?, BOX_BOUND),
            (qualify("score.semantic"), Tensor::new(semantic, &Device::Cpu)?, SCORE_BOUND),
        ] {
            let error =
                compute_rms_error(&select_rows(&actual, &actual_rows), &select_rows(golden.get(&name), &golden_rows));
            errors.push((name, error, bound));
        }
    }
    assert!(errors.len() > 1, "no sentence was compared");
    assert_within_tolerance(backend, &errors);
    Ok(())
}

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn training_step_error_is_within_bounds() -> anyhow::Result<()> {
    let _guard = crate::lock_network_tests();
    let (case, backend) = (Case::new("dc"), get_fastest_backend()?);
    let step = case.run_step(backend)?;
    let (mut actual, mut golden) = (Vec::new(), Vec::new());
    for (row, norm) in read_parameter_table()
        .iter()
        .zip(to_flat_vec::<f64>(case.get("grad_norm_all")))
        .filter(|(_, norm)| *norm >= 0.0)
    {
        let gradient = to_flat_vec::<f64>(step.gradients.get(step.parameters.get(&row.name)?).unwrap());
        actual.push(gradient.iter().map(|value| value * value).sum::<f64>().sqrt());
        golden.push(norm);
    }
    let norms = compute_relative_error(&Tensor::new(actual, &Device::Cpu)?, &Tensor::new(golden, &Device::Cpu)?);
    let loss = compute_relative_error(&step.losses.total, case.get("loss.total"));
    assert_within_tolerance(
        backend,
        &[("loss".into(), loss, LOSS_BOUND), ("gradient norms".into(), norms, GRADIENT_NORM_BOUND)],
    );
    Ok(())
}
