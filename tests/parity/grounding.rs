//! Parity of grounding, from points and a sentence to boxes and scores.

use groundcap_kernels::Backend;
use groundcap_kernels::testing::list_test_backends;
use groundcap_model::gctr::key_points::WordScores;
use groundcap_model::gctr::network::{CommandScores, Encoded, Grounded, Scores, SeedOrigin};
use groundcap_model::text::{ROBERTA_BASE, TextEncoder};
use groundcap_model::{Mode, Network, Sequence, Trace, VarMap};

use crate::get_f32_backend;
use crate::golden::{Golden, align_queries, select_rows, to_word_maps};

pub fn get_word_scores(grounded: &Grounded) -> &WordScores {
    let Scores::Words(scores) = &grounded.scores else { panic!("the paper's queries are scored against words") };
    scores
}

pub fn argsort_descending(scores: &[f32]) -> Vec<u32> {
    let mut order: Vec<u32> = (0..scores.len() as u32).collect();
    order.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
    order
}

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn grounding_matches_on_every_f32_backend() {
    let _guard = crate::lock_network_tests();
    let golden = Golden::open("grounding");
    let parameters = golden.generate_parameters();
    for backend in list_test_backends().unwrap().into_iter().filter(Backend::is_f32) {
        check_grounding(&golden, &parameters, backend, &TextEncoder::load(ROBERTA_BASE, backend).unwrap());
    }
}

#[test]
#[ignore = "needs the golden files"]
fn grounding_from_stored_text_features_matches() -> anyhow::Result<()> {
    check_from_stored_text_features(&Golden::open("grounding"), |name| name == "s0.score.semantic")
}

#[test]
fn grounding_matches_committed_values() -> anyhow::Result<()> {
    check_from_stored_text_features(&Golden::open_committed("grounding"), |name| {
        !name.starts_with("input.") && name != "s0.maps"
    })
}

/// Fails unless every tensor that satisfies `is_required` is compared.
fn check_from_stored_text_features(golden: &Golden, is_required: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let _guard = crate::lock_network_tests();
    let (trace, backend) = (Trace::recording(), get_f32_backend());
    let network = golden.generate_parameters().build_traced_network(backend, Mode::Inference, trace.clone())?;
    let encoded = check_scene(golden, &network, &trace);
    for case in golden.read_sentences().into_keys() {
        let Some(text) = golden.read_text_features(case, backend)? else { continue };
        check_sentence(golden, case, &network, &encoded, &text, &trace);

        // On a GPU the first call captures a CUDA graph, and the second replays it.
        let weights = to_word_maps(golden.get(&format!("{case}.maps"))).compute_referring_weights();
        let mut expected = get_word_scores(&network.ground(&encoded, &text)?).download(0)?.compute_scores(&weights);
        expected.sort_by(f32::total_cmp);
        let padded = text.tokens.pad_with_same(1, 0, 3)?;
        let [_, replayed] =
            [padded.zeros_like()?, padded].map(|tokens| network.answer(&encoded, &Sequence { tokens, ..text.clone() }));
        let CommandScores::Words(table) = replayed? else { anyhow::bail!("expected the scores of key points") };
        let mut actual = table.compute_scores(&weights);
        actual.sort_by(f32::total_cmp);
        assert!(actual.iter().zip(&expected).all(|(actual, expected)| (actual - expected).abs() < 1e-4));
    }
    golden.assert_all_match(&format!("stored text features on {backend}"), is_required);
    Ok(())
}

fn check_scene(golden: &Golden, network: &Network, trace: &Trace) -> Encoded {
    let encoded = network.encode(&[&golden.read_input()]).unwrap();
    for name in
        golden.list_suffixes("").into_iter().filter(|name| name.starts_with("level") || *name == "seeds.position")
    {
        trace.get(name).inspect(|actual| golden.check_tensor(name, actual));
    }
    let Some(SeedOrigin::Sampled(sample_indices)) = &encoded.seeds.origin else {
        panic!("the paper's seeds are sampled")
    };
    golden.check_indices("seeds.index", &sample_indices[0]);
    golden.check_values("seeds.xyz", encoded.seeds.positions[0].concat());
    golden.check_tensor("seeds.features", &encoded.seeds.features.tokens);
    encoded
}

pub fn check_grounding(golden: &Golden, parameters: &VarMap, backend: Backend, text_encoder: &TextEncoder) {
    let trace = Trace::recording();
    let network = parameters.build_traced_network(backend, Mode::Inference, trace.clone()).unwrap();
    let encoded = check_scene(golden, &network, &trace);
    for (case, text) in golden.read_sentences() {
        let ids = text_encoder.tokenize(text).unwrap().ids;
        golden.check_indices(&format!("{case}.text.ids"), &ids);
        check_sentence(
            golden,
            case,
            &network,
            &encoded,
            &Sequence::from_token_ids(text_encoder, &[&ids]).unwrap(),
            &trace,
        );
    }

    // Inference decodes the output level only at the rows that seeds use, and computes token outputs only for the last
    // head. The seed features test the former, and the loss tests cover the latter.
    let config = parameters.config().unwrap();
    let decoded = format!("level{}.decoded", config.backbone.output_level());
    let is_stage = |name: &str| [".embed", "pooled", ".features", ".decoded"].iter().any(|end| name.ends_with(end));
    let is_skipped = |name: &str| {
        let is_early =
            !name.contains(".text.") && !name.contains(&format!("layer{}", config.transformer.decoder_layers - 1));
        name == decoded
            || name.ends_with(".maps")
            || (is_early && (name.ends_with("token_logits") || name.ends_with("embedding")))
    };
    let is_sentence_tensor =
        |name: &str| golden.read_sentences().keys().any(|case| name.starts_with(&format!("{case}.")));
    golden.assert_all_match(&format!("grounding on {backend}"), |name| {
        (is_stage(name) || is_sentence_tensor(name)) && !is_skipped(name)
    });
}

fn check_sentence(golden: &Golden, case: &str, network: &Network, encoded: &Encoded, text: &Sequence, trace: &Trace) {
    let qualify = |name: &str| format!("{case}.{name}");
    let grounded = network.ground(encoded, text).unwrap();
    let scores = get_word_scores(&grounded);
    golden.check_sets(&qualify("kps.index"), &grounded.get_query_seeds().unwrap()[0]);
    let rows = align_queries(&golden.get_ids(&qualify("kps.index")), &grounded.get_query_seeds().unwrap()[0]);
    let last =
        (0..).map(|layer| format!("layer{layer}")).take_while(|layer| trace.get(&format!("{layer}.boxes")).is_some());
    let last = last.last().unwrap();

    for name in golden.list_suffixes(&qualify("")) {
        let actual = match (name, name.strip_prefix(&last)) {
            ("text.roberta", _) => Some(text.tokens.clone()),
            ("text.embedding", _) => Some(scores.text_embedding.clone()),
            ("kps.logits", _) => Some(scores.key_point_logits.clone()),
            (_, Some(".token_logits")) => Some(scores.get_last_head().token_logits.clone()),
            (_, Some(".embedding")) => Some(scores.get_last_head().embedding.clone()),
            _ => trace.get(name),
        };
        let is_by_query = name.starts_with("layer") || name.starts_with("proposal");
        if let Some(actual) = actual {
            golden.check_tensor(
                &qualify(name),
                &if is_by_query { select_rows(&actual.get(0).unwrap(), &rows) } else { actual },
            );
        }
    }
    let weights = to_word_maps(golden.get(&qualify("maps"))).compute_referring_weights();
    let semantic = scores.download(0).unwrap().compute_scores(&weights);
    for (kind, actual) in [("semantic", semantic), ("position", scores.compute_position_scores(0, &weights).unwrap())] {
        let actual: Vec<f32> = rows.iter().map(|&row| actual[row]).collect();
        let top = qualify(&format!("top10.{kind}"));
        golden.check_indices(&top, &argsort_descending(&actual)[..golden.get(&top).elem_count()]);
        golden.check_values(&qualify(&format!("score.{kind}")), actual);
    }
}
