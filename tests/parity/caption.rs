//! Parity of object selection and captions.

use candle_core::{D, DType, Tensor};
use groundcap_kernels::points;
use groundcap_model::gctr::captioner::{END, PADDING};
use groundcap_model::gctr::key_points::ClassPrompt;
use groundcap_model::var_map::{Init, Role, TensorRequest};
use groundcap_model::{Mode, Sequence, Trace};

use crate::golden::{Golden, align_queries, select_rows, to_flat_vec};
use crate::grounding::get_word_scores;
use crate::{ROBERTA, get_f32_backend};

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn selection_and_captions_match_golden() -> anyhow::Result<()> {
    check_selection_and_captions(Golden::open)
}

#[test]
#[ignore = "needs roberta-base"]
fn selection_and_captions_match_committed_values() -> anyhow::Result<()> {
    check_selection_and_captions(Golden::open_committed)
}

fn check_selection_and_captions(open: fn(&str) -> Golden) -> anyhow::Result<()> {
    let _guard = crate::lock_network_tests();
    let (golden, input, trace) = (open("caption"), open("grounding").read_input(), Trace::recording());
    let parameters = golden.generate_parameters();
    let network = parameters.build_traced_network(get_f32_backend(), Mode::Inference, trace.clone())?;
    let prompt = ClassPrompt::new(&parameters.config()?.classes, &ROBERTA)?;
    let encoded = network.encode(&[&input])?;
    let grounded = network.ground(&encoded, &Sequence::from_token_ids(&ROBERTA, &[&prompt.ids])?)?;
    let (scores, rows) = (
        get_word_scores(&grounded),
        align_queries(&golden.get_ids("kps.index"), &grounded.get_query_seeds().unwrap()[0]),
    );
    golden.check_indices("prompt.ids", &prompt.ids);
    golden.check_tensor("prompt.embedding", &scores.text_embedding);
    golden.check_tensor("kps.logits", &scores.key_point_logits);
    golden.check_sets("kps.index", &grounded.get_query_seeds().unwrap()[0]);
    golden.check_tensor("layer5.hidden", &select_rows(&grounded.hidden.get(0)?, &rows));
    golden.check_tensor("layer5.boxes", &select_rows(&scores.get_last_head().boxes.get(0)?, &rows));
    golden.check_tensor("layer5.embedding", &select_rows(&scores.get_last_head().embedding.get(0)?, &rows));

    let selection = prompt.select_objects(scores, &input.positions)?;
    golden.check_values("select.class_logits", rows.iter().flat_map(|&row| selection.class_logits[row].clone()));
    golden.check_values("select.objectness", rows.iter().map(|&row| selection.objectness[row]));
    golden.check_values("select.kept", rows.iter().map(|row| selection.kept.contains(row)));

    let selected: Vec<_> = golden.get_ids("caption.queries").iter().map(|&query| (0, rows[query as usize])).collect();
    let (captioner, seeds) = (network.captioner.as_ref().unwrap(), &encoded.seeds.positions[0]);
    let caption_inputs = captioner.prepare_inputs(&encoded.seeds, &grounded, &selected)?;
    let centres: Vec<_> =
        selected.iter().map(|&(_, row)| seeds[grounded.get_query_seeds().unwrap()[0][row] as usize]).collect();
    let context = points::query_nearest_neighbours(seeds, &centres, golden.get("caption.context_index").dim(1)?);
    golden.check_sets("caption.context_index", &context);
    for name in ["caption.prefix", "caption.context_table"] {
        golden.check_tensor(name, &trace.get(name).unwrap());
    }

    let steps = golden.get("greedy.ids").dim(1)?;
    let padded = |words: &Vec<u32>| words.clone().into_iter().chain(std::iter::repeat(END)).take(steps);
    let hypotheses = captioner.beam_search(&caption_inputs)?;
    golden.check_values("greedy.ids", captioner.decode_greedy(&caption_inputs)?.iter().flat_map(padded));
    golden.check_values("beam.best_ids", hypotheses.iter().flat_map(|beams| padded(&beams[0].tokens)));
    golden.check_values("beam.ids", hypotheses.iter().flatten().flat_map(|caption| padded(&caption.tokens)));
    golden.check_values("beam.scores", hypotheses.iter().flatten().map(|caption| caption.score));

    let targets = golden.get("forced.ids").to_dtype(DType::U32)?.to_device(get_f32_backend().device())?;
    check_teacher_forcing(&golden, &captioner.forward_teacher_forced(&caption_inputs, &targets)?, &targets)?;
    let shape = golden.get("sinusoid_table").dims();
    let table = TensorRequest { name: "wpe", shape, init: Init::Sinusoid, role: Role::Fixed }
        .init_tensor(&mut rand_pcg::Pcg64Mcg::new(0))?;
    golden.check_tensor("sinusoid_table", &table);

    // Selection stops counting points at `MIN_POINTS`, and exposes only its final result, which depends on both steps.
    let inputs_and_steps = ["caption.queries", "forced.ids", "select.points_inside", "select.nms_keep"];
    golden.assert_all_match("captions", |name| !inputs_and_steps.contains(&name));
    Ok(())
}

fn check_teacher_forcing(golden: &Golden, logits: &Tensor, targets: &Tensor) -> anyhow::Result<()> {
    golden.check_tensor("forced.log_prob", &compute_log_probs(logits, targets)?);
    let logits = logits.broadcast_mul(&targets.ne(PADDING)?.to_dtype(DType::F32)?.unsqueeze(2)?)?;
    let (queries, positions, words) = golden.get("forced.logits").dims3()?;
    golden.check_tensor("forced.logits", &logits.narrow(0, 0, queries)?.narrow(1, 0, positions)?);
    let sparse =
        to_flat_vec::<f32>(&logits).chunks(words).flat_map(|row| row.iter().copied().step_by(16)).collect::<Vec<_>>();
    golden.check_values("forced.logits_every_16th_word", sparse);
    Ok(())
}

/// Returns the log-probability of each target token, and 0 for padding.
pub fn compute_log_probs(logits: &Tensor, targets: &Tensor) -> candle_core::Result<Tensor> {
    let log_probs =
        get_f32_backend().log_softmax(&logits.detach())?.gather(&targets.unsqueeze(2)?, 2)?.squeeze(D::Minus1)?;
    log_probs * targets.ne(PADDING)?.to_dtype(DType::F32)?
}
