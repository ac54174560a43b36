use serde_json::Value;

use super::*;
use crate::data::store::DescribedObject;

fn make_item(candidate: &str, references: &[&str]) -> Item {
    Item { candidate: candidate.into(), references: references.iter().map(|&reference| reference.into()).collect() }
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-8, "got {actual}, expected {expected}");
}

#[test]
fn scores_follow_their_definitions() {
    let items = [make_item("a b c d", &["a b c d"]), make_item("e f x h", &["e f g h i j"])];
    let scores = Scores::compute(&items, None).unwrap();
    assert_near(scores.bleu[1], (7.0 / 8.0 * 4.0 / 6.0_f64).sqrt() * (1.0 - 10.0 / 8.0_f64).exp());
    assert_near(scores.rouge_l, (1.0 + 2.44 * 0.75 * 0.5 / (0.5 + 1.44 * 0.75)) / 2.0);
    let second = 2.5 * (3.0 / 24.0_f64.sqrt() + 1.0 / 15.0_f64.sqrt()) * (-4.0 / 72.0_f64).exp();
    assert_near(scores.cider, (10.0 + second) / 2.0);
}

#[test]
fn invalid_items_are_rejected_with_their_index() {
    let get_error = |items: &[Item]| Scores::compute(items, None).unwrap_err().to_string();
    assert!(get_error(&[]).contains("no items"));
    assert!(get_error(&[make_item("a", &["a"]), make_item("a", &[])]).contains("item 2 has no references"));
    assert!(get_error(&[make_item("a", &[&"a ".repeat(300)])]).contains("more than 256 words"));
}

#[test]
fn reward_is_cider_with_the_end_token() {
    let described = |text: &str| DescribedObject { scan: 0, object: 0, references: vec![text.into()] };
    let rewards = CiderReward::new(&[described("a red chair"), described("a blue table")]);
    let items = [make_item("a red table eos", &["a red chair eos"]), make_item("a blue eos", &["a blue table eos"])];
    let mean = (rewards.compute_reward(0, "a red table") + rewards.compute_reward(1, "a blue")) / 2.0;
    assert_near(mean, Scores::compute(&items, None).unwrap().cider);
    assert_near(rewards.compute_reward(0, "a red chair"), 10.0);
}

fn load_golden() -> (Value, Vec<Item>) {
    let golden: Value = serde_json::from_str(include_str!("../../../../tests/golden/caption-metrics.json")).unwrap();
    let items = serde_json::from_value(golden["items"].clone()).unwrap();
    (golden, items)
}

fn assert_scores(scores: Scores, golden: &Value) {
    (0..4).for_each(|order| assert_near(scores.bleu[order], golden["bleu"][order].as_f64().unwrap()));
    assert_near(scores.cider, golden["cider"].as_f64().unwrap());
    assert_near(scores.rouge_l, golden["rouge_l"].as_f64().unwrap());
}

/// Yields the whole corpus and each subset, with its expected scores.
fn iter_item_sets<'a>(golden: &'a Value, items: &'a [Item]) -> impl Iterator<Item = (Vec<Item>, &'a Value)> {
    let subsets = golden["subsets"].as_object().unwrap().values().map(|subset| {
        let indices: Vec<usize> = serde_json::from_value(subset["indices"].clone()).unwrap();
        (indices.into_iter().map(|index| items[index].clone()).collect(), subset)
    });
    subsets.chain([(items.to_vec(), &golden["corpus"])])
}

#[test]
fn bleu_cider_and_rouge_match_the_coco_tools() {
    let (golden, items) = load_golden();
    iter_item_sets(&golden, &items)
        .for_each(|(set, expected)| assert_scores(Scores::compute(&set, None).unwrap(), expected));
    let cider = Cider::new(items.iter().map(|item| &item.references[..]));
    for (index, item) in items.iter().enumerate() {
        let (counts, cider, rouge_l) = item.compute_metrics(&cider);
        assert_scores(Scores { bleu: counts.compute_scores(), cider, rouge_l, meteor: None }, &golden["items"][index]);
    }
}

#[test]
#[ignore = "needs scripts/fetch-meteor"]
fn meteor_matches_the_coco_tools() {
    let ((golden, items), tables) = (load_golden(), MeteorTables::find().expect("run scripts/fetch-meteor first"));
    let normaliser = meteor::Normaliser::new(&tables).unwrap();
    for (sentence, normalised) in golden["meteor_normalized"].as_object().unwrap() {
        assert_eq!(normaliser.normalise(sentence), *normalised);
    }
    for (index, meteor) in meteor::compute_item_scores(&items, &tables).unwrap().into_iter().enumerate() {
        assert_near(meteor, golden["items"][index]["meteor"].as_f64().unwrap());
    }
    for (set, expected) in iter_item_sets(&golden, &items) {
        assert_near(
            Scores::compute(&set, Some(&tables)).unwrap().meteor.unwrap(),
            expected["meteor"].as_f64().unwrap(),
        );
    }
}
