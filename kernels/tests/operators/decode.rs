use candle_core::{Device, Result, Tensor};
use groundcap_kernels::testing::list_test_backends;
use groundcap_kernels::{Attention, Hypothesis, SearchPlan};
use rand::RngExt;

use crate::attention::compute_reference_attention;
use crate::check::{F32_TOLERANCE, Random, assert_close, assert_error_contains, softmax, to_device};

#[test]
fn cached_attention_matches_reference_after_reorder() -> Result<()> {
    for (backend, (heads, width)) in
        list_test_backends()?.into_iter().flat_map(|backend| [(backend, (2, 128)), (backend, (3, 18))])
    {
        let (mut rng, mut cache) = (Random::new(1), backend.create_kv_cache(39, 19, width)?);
        cache.reorder(&vec![0, 1].into())?;
        let mut history = rng.sample_tensor((2, 0, 3 * width))?;
        for step in 0..19 {
            let rows = history.dim(0)?;
            let qkv = rng.sample_tensor((rows, 1, 3 * width))?;
            history = if step == 0 { qkv.clone() } else { Tensor::cat(&[&history, &qkv], 1)? };
            let [k, v] = [history.narrow(2, width, width)?, history.narrow(2, 2 * width, width)?];
            let expected = compute_reference_attention(
                &qkv.narrow(2, 0, width)?,
                &k,
                &v,
                &Attention { heads, ..Attention::default() },
                None,
            )?;
            assert_close(
                "a step",
                &backend.cached_attention(&to_device(backend, &qkv)?, &mut cache, heads)?,
                &expected,
                F32_TOLERANCE,
            )?;
            let parents: Vec<u32> = (0..3 + 2 * step).map(|_| rng.0.random_range(0..rows as u32)).collect();
            cache.reorder(&parents.clone().into())?;
            history = history.contiguous()?.index_select(&Tensor::new(parents, &Device::Cpu)?, 0)?;
        }
        assert_error_contains(
            backend.cached_attention(&rng.sample_tensor((39, 3 * width))?, &mut cache, heads),
            "full",
        );
        assert_error_contains(
            backend.cached_attention(&rng.sample_tensor((2, 3 * width))?, &mut cache, heads),
            "must have 39 rows",
        );
        assert_error_contains(cache.reorder(&vec![39].into()), "out of range");
        assert_error_contains(cache.reorder(&vec![0; 40].into()), "exceeds the cache capacity");
    }
    Ok(())
}

#[test]
fn top_k_tokens_match_full_sort() -> Result<()> {
    let mut rng = Random::new(2);
    for (backend, vocabulary_size) in list_test_backends()?
        .into_iter()
        .flat_map(|backend| [4, 21, 3433].map(|vocabulary_size| (backend, vocabulary_size)))
    {
        let logits = ((rng.sample_quantised_tensor((30, vocabulary_size))? - 2.0)? * 4.0)?;
        let expected = softmax(&logits, 1)?.log()?.to_vec2::<f32>()?;
        let actual = backend.top_k_tokens(&to_device(backend, &logits)?, 5, 3)?;
        assert_eq!(actual.len(), 30);
        for (actual, expected) in actual.iter().zip(expected) {
            let mut order: Vec<u32> = (0..vocabulary_size as u32).collect();
            order.sort_by(|&a, &b| expected[b as usize].total_cmp(&expected[a as usize]));
            assert_eq!(actual.best.iter().map(|best| best.0).collect::<Vec<_>>(), order[..vocabulary_size.min(5)]);
            for &(token, value) in actual.best.iter().chain(&[(3, actual.extra_log_prob)]) {
                assert!((value - expected[token as usize]).abs() < 1e-4);
            }
        }
        assert_error_contains(backend.top_k_tokens(&logits, 5, vocabulary_size as u32), "out of range");
    }
    Ok(())
}

/// Reference beam search for one object. `next_log_probs` maps a token prefix to next-token log-probabilities.
fn run_reference_beam_search(plan: SearchPlan, next_log_probs: impl Fn(&[u32]) -> Vec<f32>) -> Vec<Hypothesis> {
    let (mut beams, mut finished) = (vec![Hypothesis { tokens: Vec::new(), score: 0.0 }], Vec::new());
    for step in 0..plan.steps {
        let mut candidates = Vec::new();
        for Hypothesis { tokens, score } in &beams {
            let allowed = (0..)
                .zip(next_log_probs(tokens))
                .filter(|&(token, _)| step + 1 < plan.steps || token == plan.end_token);
            candidates.extend(allowed.map(|(token, log_prob)| Hypothesis {
                tokens: [tokens, &[token][..]].concat(),
                score: score + log_prob,
            }));
        }
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        candidates.truncate(plan.beams);
        let total: f32 = candidates.iter().map(|candidate| candidate.score.exp()).sum();
        for candidate in &mut candidates {
            if step == 0 {
                candidate.score -= total.ln();
            } else if candidate.tokens[step] == plan.end_token {
                finished.push(Hypothesis { score: candidate.score / (step + 1) as f32, ..candidate.clone() });
                candidate.score = f32::NEG_INFINITY;
            }
        }
        beams = candidates;
    }
    finished.sort_by(|a, b| b.score.total_cmp(&a.score));
    finished.truncate(plan.beams);
    finished
}

#[test]
fn beam_search_with_repeated_step_matches_reference() -> Result<()> {
    let mut rng = Random::new(3);
    for (backend, beams) in
        list_test_backends()?.into_iter().flat_map(|backend| [(backend, 1), (backend, 5), (backend, 7)])
    {
        let plan = SearchPlan { objects: 3, beams, steps: 9, end_token: 3 };
        // The first logits depend on the object; later ones depend on the previous token and the step.
        let tables = [rng.sample_tensor((3, 12))?, (rng.sample_tensor((12, 12))? * 3.0)?, rng.sample_tensor((9, 12))?];
        let [first, token_table, step_table] = tables.each_ref().map(|table| to_device(backend, table));
        let (mut search, token_table, step_table) = (backend.create_beam_search(plan)?, token_table?, step_table?);
        search.extend(&first?)?;
        backend.repeat_step(plan.steps - 1, || {
            let token_logits = backend.index_select(&token_table, search.tokens.as_ref().expect("a step was taken"))?;
            search.extend(&backend.add(&token_logits, &backend.index_select(&step_table, &search.positions)?)?)
        })?;
        assert_error_contains(search.extend(&token_table), "rows and cover the tokens");
        for (object, actual) in search.finish()?.into_iter().enumerate() {
            let log_probs = |tokens: &[u32]| {
                let logits = match tokens.last() {
                    None => tables[0].get(object)?,
                    Some(&token) => (tables[1].get(token as usize)? + tables[2].get(tokens.len())?)?,
                };
                softmax(&logits, 0)?.log()?.to_vec1()
            };
            let expected = run_reference_beam_search(plan, |tokens| log_probs(tokens).expect("the words are in range"));
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(&expected) {
                assert!(actual.tokens == expected.tokens && (actual.score - expected.score).abs() < 1e-5, "{actual:?}");
            }
        }
    }
    Ok(())
}
