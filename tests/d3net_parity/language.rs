//! Parity of the relational graph, the speaker, the listener and REINFORCE.

use anyhow::Result;
use groundcap_model::Mode;
use groundcap_model::d3net::{END, ListenerOutput, Network, Subject, Text};
use groundcap_train::data::store::DescribedObject;
use groundcap_train::losses::Baseline;
use groundcap_train::tasks::d3net::{
    Reinforce, ReinforceConfig, Rollout, Target, compute_caption_loss, compute_listener_losses,
    compute_orientation_loss,
};

use crate::golden::{Golden, assert_close, gather_rows, to_flat_vec};
use crate::slots::{Slots, read_boxes, read_descriptions};
use crate::{TRAINING, get_f32_backend};

/// Number of descriptions per scene.
const TEXTS_PER_SCENE: usize = 4;

pub fn check_graph_and_speaker_loss(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let (slots, parameters) = (Slots::from_golden(&golden), golden.generate_parameters());
    let (speaker, proposals) = (parameters.build_d3net(backend, TRAINING)?.speaker.unwrap(), &slots.proposals);
    let graph = speaker.build_graph(proposals)?;
    assert_close("the nodes", &to_flat_vec(&graph.nodes), &slots.gather_proposals(golden.get("graph.nodes")));
    let (mut ends, mut features, mut logits, mut rotations) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (assigned, has_rotation) =
        (golden.get_indices("orientation.assignment"), golden.get_floats("in.gt_rotation_mask"));
    let matrices = golden.get_floats("in.gt_rotations");
    for (scene, rows) in proposals.scenes.iter().enumerate() {
        let edges = golden.get("graph.edge_index").get(scene)?.t()?.narrow(0, 0, 10 * rows.len())?;
        ends.extend(to_flat_vec::<u32>(&edges).into_iter().map(|rank| rank + rows.start as u32));
        features.extend(to_flat_vec::<f32>(&golden.get("graph.edge_features").get(scene)?.narrow(0, 0, rows.len())?));
        logits.extend(to_flat_vec::<f32>(&golden.get("graph.orientation_logits").get(scene)?.narrow(
            0,
            0,
            edges.dim(0)?,
        )?));
        // The authors' code again uses a proposal's rank as its slot index.
        let objects = assigned[scene * slots.count..][..rows.len()].iter().map(|object| scene * 128 + object);
        rotations.extend(objects.map(|object| (has_rotation[object] == 1.0).then(|| matrices.as_chunks().0[object])));
    }
    assert_eq!(graph.edges.as_flattened(), ends);
    assert_close("the edges' features", &to_flat_vec(&graph.edge_features), &features);
    assert_close("the orientations' logits", &to_flat_vec(&speaker.compute_orientation_logits(&graph)?), &logits);
    let orientation = compute_orientation_loss(backend, &speaker, &graph, &rotations)?.unwrap();
    golden.check_tensor("orientation.loss", &orientation);

    let (targets, captions, good) =
        (golden.get_indices("xe.target"), read_descriptions(&golden), golden.get_floats("xe.good"));
    let subjects: Vec<Subject> =
        targets.iter().enumerate().map(|(row, &slot)| slots.create_subject(row / TEXTS_PER_SCENE, slot)).collect();
    for (row, bounds) in read_boxes(&golden, "in.ref_corners").iter().enumerate() {
        let (proposal, iou) = proposals.find_best_match(row / TEXTS_PER_SCENE, bounds).unwrap();
        assert_eq!(proposal, subjects[row].proposal);
        assert_close("a target's IoU", &[iou as f32], &golden.get_floats("xe.target_iou")[row..=row]);
    }
    let (subjects, captions) = (
        speaker.build_context(proposals, &graph, &subjects)?,
        Vec::from_iter(captions.iter().map(|caption| &caption[..])),
    );
    let steps = golden.get("xe.logits").dim(1)?;
    let rows = captions.iter().enumerate().flat_map(|(row, words)| row * steps..row * steps + words.len());
    let expected = gather_rows(golden.get("xe.logits"), 2, rows);
    assert_close(
        "the words' logits",
        &to_flat_vec(&speaker.compute_teacher_forced_logits(&subjects, &captions)?),
        &expected,
    );
    let words: f32 = captions.iter().zip(&good).map(|(words, good)| good * words.len() as f32).sum();
    let loss = compute_caption_loss(
        backend,
        &speaker,
        &subjects,
        &captions,
        &Vec::from_iter(good.iter().map(|weight| weight / words)),
    )?;
    golden.check_tensor("xe.loss", &loss);
    let gradients = (loss + (orientation * 0.1)?)?.backward()?;
    golden.check_norms("xe.grad_norm.", &parameters, &gradients);
    slots.check_gradient(&golden, "xe.grad_features", &gradients);
    Ok(())
}

pub fn check_dense_captions(golden: Golden) -> Result<()> {
    let (slots, speaker) = (
        Slots::from_golden(&golden),
        golden.generate_parameters().build_d3net(get_f32_backend(), Mode::Inference)?.speaker.unwrap(),
    );
    let all_proposals: Vec<Subject> =
        (0..slots.proposals.objects.len()).map(|proposal| Subject { proposal, edges_of: None }).collect();
    let subjects = speaker.build_context(&slots.proposals, &speaker.build_graph(&slots.proposals)?, &all_proposals)?;
    let first = speaker.compute_teacher_forced_logits(&subjects, &vec![&[END][..]; all_proposals.len()])?;
    assert_close("the first logits", &to_flat_vec(&first), &slots.gather_proposals(golden.get("dense.first_logits")));
    let [tokens, margins] = ["dense.tokens", "dense.margin"].map(|name| slots.gather_proposals(golden.get(name)));
    let steps = speaker.max_words() + 1;
    for (actual, (tokens, margins)) in
        speaker.decode_greedy(&subjects, steps)?.iter().zip(tokens.chunks(steps).zip(margins.chunks(steps)))
    {
        let stable_length = margins.iter().take_while(|&&margin| margin >= 1e-4).count();
        let expected = tokens[..stable_length].iter().map(|&token| token as u32).take_while(|&token| token != END);
        assert_eq!(actual[..stable_length.min(actual.len())], expected.collect::<Vec<_>>());
    }
    Ok(())
}

/// Checks the listener's scores and losses under `prefix`, and returns its output and the summed loss.
fn run_listener(
    golden: &Golden,
    prefix: &str,
    slots: &Slots,
    network: Network,
    use_copy_paste: bool,
) -> Result<(ListenerOutput, candle_core::Tensor)> {
    let texts: Vec<Text> =
        read_descriptions(golden).iter().enumerate().map(|(row, ids)| Text::new(row / TEXTS_PER_SCENE, ids)).collect();
    let output = network.listener.unwrap().forward(&slots.proposals, &texts, use_copy_paste)?;
    assert_close(
        "the scores",
        &to_flat_vec(&output.scores),
        &slots.reorder_scores(golden.get(&format!("{prefix}.scores"))),
    );
    let targets = read_targets(golden, slots, "listener.label", "in.ref_class");
    let [location, class] =
        compute_listener_losses(get_f32_backend(), &output, &targets)?.map(|losses| losses.mean_all().unwrap());
    golden.check_tensor(&format!("{prefix}.loc_loss"), &location);
    golden.check_tensor(&format!("{prefix}.class_loss"), &class);
    Ok((output, (location + class)?))
}

fn read_targets(golden: &Golden, slots: &Slots, labels: &str, classes: &str) -> Vec<Target> {
    let pairs = golden.get_indices(labels).into_iter().zip(golden.get_indices(classes)).enumerate();
    pairs.map(|(row, (slot, class))| Target { slot: slots.map_slot(row / TEXTS_PER_SCENE, slot), class }).collect()
}

pub fn check_listener(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let (slots, parameters) = (Slots::from_golden(&golden), golden.generate_parameters());
    let (output, _) =
        run_listener(&golden, "listener", &slots, parameters.build_d3net(backend, Mode::Inference)?, false)?;
    golden.check_tensor("listener.class_logits", &output.class_logits);
    let gradients = run_listener(&golden, "listener_train", &slots, parameters.build_d3net(backend, TRAINING)?, true)?
        .1
        .backward()?;
    golden.check_norms("listener_train.grad_norm.", &parameters, &gradients);
    slots.check_gradient(&golden, "listener_train.grad_features", &gradients);
    for statistic in ["running_mean", "running_var"] {
        golden.check_tensor(
            &format!("listener_train.{statistic}"),
            parameters.get(&format!("listener.match.match.1.{statistic}"))?,
        );
    }
    Ok(())
}

pub fn check_reinforce(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let (slots, parameters, vocabulary) =
        (Slots::from_golden(&golden), golden.generate_parameters(), &golden.read_vocabulary());
    let (fixed, speaker) = (
        parameters.build_d3net(backend, Mode::Inference)?,
        parameters.build_d3net(backend, TRAINING)?.speaker.unwrap(),
    );
    let (objects, texts) = (golden.get_indices("in.ref_gt_index"), read_descriptions(&golden));
    let described = |row: usize| {
        let same = (0..texts.len())
            .filter(|&other| other / TEXTS_PER_SCENE == row / TEXTS_PER_SCENE && objects[other] == objects[row]);
        DescribedObject {
            scan: row / TEXTS_PER_SCENE,
            object: objects[row],
            references: same.map(|text| vocabulary.decode(&texts[text])).collect(),
        }
    };
    let described: Vec<DescribedObject> = (0..texts.len()).map(described).collect();
    // The authors' listener targets a different slot than the described one, so the targets come from the golden file.
    let rollout = |(row, target): (usize, Target)| Rollout {
        scene: row / TEXTS_PER_SCENE,
        subject: slots.create_subject(row / TEXTS_PER_SCENE, golden.get_indices("rl.target")[row]),
        target,
        is_well_matched: golden.get_ids("rl.good")[row] == 1,
        described: (golden.get_ids("rl.annotated")[row] == 1).then_some(&described[row]),
    };
    let rollouts: Vec<_> =
        read_targets(&golden, &slots, "rl1.label", "rl1.class_label").into_iter().enumerate().map(rollout).collect();
    let run = |samples: usize| {
        let config = ReinforceConfig {
            beams: 3,
            samples,
            location: 0.1,
            class: 0.1,
            baseline: Baseline::Greedy,
            extra_scans: 0.0,
        };
        let (inference_speaker, listener) = (fixed.speaker.as_ref().unwrap(), fixed.listener.as_ref());
        let reinforce = Reinforce { backend, inference_speaker, speaker: &speaker, listener, vocabulary, config };
        let outcome = reinforce.run(&slots.proposals, &speaker.build_graph(&slots.proposals)?, &rollouts, false)?;
        let baselines = golden.get_floats(&format!("rl{samples}.baseline_cider")).into_iter().step_by(samples);
        let ciders: Vec<f32> =
            golden.get_floats(&format!("rl{samples}.sampled_cider")).into_iter().chain(baselines).collect();
        assert_close("the CIDEr rewards", &outcome.ciders, &ciders);
        anyhow::Ok(outcome)
    };
    let stored = |kind: &str| {
        let (tokens, lengths) =
            (golden.get_ids(&format!("rl.{kind}_tokens")), golden.get_indices(&format!("rl.{kind}_len")));
        tokens
            .chunks(speaker.max_words())
            .zip(lengths)
            .map(|(words, length)| words[..length].to_vec())
            .collect::<Vec<_>>()
    };
    assert_eq!(run(3)?.captions, [stored("beam"), stored("greedy")].concat());
    let outcome = run(1)?;
    for (name, actual) in
        ["rl1.sampled_loc_loss", "rl1.sampled_class_loss"].into_iter().zip(outcome.listener_losses.unwrap())
    {
        assert_close(name, &to_flat_vec(&actual), &to_flat_vec(&golden.get(name).mean_all()?));
    }
    golden.check_tensor("rl1.policy_loss", &outcome.policy_loss);
    let gradients = outcome.policy_loss.backward()?;
    golden.check_norms("rl1.grad_norm.", &parameters, &gradients);
    slots.check_gradient(&golden, "rl1.grad_features", &gradients);
    Ok(())
}
