//! Parity tests that need no network: point operators, weights, input normalisation and text.

use groundcap_kernels::Points;
use groundcap_model::bench::{build_paper_prompt, generate_formula_tensor};
use groundcap_model::gctr::backbone::Pyramid;
use groundcap_model::gctr::key_points::ClassPrompt;
use groundcap_model::text::{TextError, parse_paper_sentence};
use groundcap_model::{Config, Input};
use groundcap_scene::Cloud;

use crate::golden::{Golden, read_parameter_table, to_flat_vec, to_word_maps};
use crate::{ROBERTA, get_f32_backend};

const BALL_RADIUS: f32 = 0.2;

#[test]
#[ignore = "needs the golden files"]
fn point_operators_match() -> anyhow::Result<()> {
    let golden = Golden::open("grounding");
    let (backend, points) = (get_f32_backend(), |name: &str| Points::new(&[golden.get_points(name)]));
    let picks = backend.sample_farthest_points(&points("ops.fps.points"), golden.get("ops.fps.index").elem_count())?.1;
    golden.check_indices("ops.fps.index", picks.to_host()?);
    let nearest = backend.find_nearest_neighbours(&points("ops.knn.points"), golden.get("ops.knn.index").dims()[1])?;
    golden.check_sets("ops.knn.index", nearest.indices().to_host()?);
    let pairs = backend.ball_query(&points("ops.ball.points"), &points("ops.ball.centres"), BALL_RADIUS)?;
    golden.check_indices("ops.ball.index", pairs.to_host()?);

    let backbone = Config::paper(None).backbone;
    let levels = Pyramid::new(&backbone, backend, &Points::new(&[golden.read_input().positions]))?.into_levels()?;
    for (index, level) in levels.iter().enumerate() {
        golden.check_sets(&format!("level{index}.knn"), level.nearest.indices().to_host()?);
        if index > 0 {
            golden.check_indices(&format!("level{index}.cell_of_parent"), level.cell_of_parent.to_host()?);
            golden.check_values(&format!("level{index}.xyz"), level.points.positions()?.concat());
        }
    }
    let pairs = backend.ball_query(&levels[backbone.output_level()].points, &points("seeds.xyz"), BALL_RADIUS)?;
    golden.check_sets("seeds.ball", pairs.to_host()?);
    golden.assert_all_match("point operators", |name| name.ends_with(".knn") || name.ends_with(".cell_of_parent"));
    Ok(())
}

#[test]
#[ignore = "needs the golden files"]
fn formula_weights_match_golden_and_cover_parameter_table() {
    let (golden, table) = (Golden::open("grounding"), read_parameter_table());
    let (parameters, sums) = (golden.generate_parameters(), golden.get("weights.sums").to_vec2::<f64>().unwrap());
    let used = table.iter().zip(sums).filter(|(row, _)| !["unused", "counter", "tied"].contains(&row.role.as_str()));
    assert_eq!(parameters.iter().count(), used.clone().count());
    for (row, sums) in used {
        let actual = to_flat_vec::<f64>(parameters.get(&row.name).unwrap());
        let actual = [actual.iter().sum::<f64>(), actual.iter().map(|value| value.abs()).sum()];
        assert!(actual.iter().zip(&sums).all(|(actual, sum)| (actual - sum).abs() <= 1e-7 * sums[1]), "{}", row.name);
    }
    for row in table.iter().filter(|row| golden.list_suffixes("weights.").contains(&row.name.as_str())) {
        let name = format!("weights.{}", row.name);
        let actual = to_flat_vec::<f32>(&generate_formula_tensor(&row.name, &row.shape, golden.read_salt()).unwrap());
        golden.check_values(&name, actual.into_iter().take(golden.get(&name).elem_count()));
    }
    golden.assert_all_match("weights", |name| name.starts_with("weights.") && name != "weights.sums");
}

#[test]
#[ignore = "needs the golden files"]
fn colour_normalisation_matches_golden() {
    let golden = Golden::open("grounding");
    let colours = to_flat_vec::<u8>(golden.get("input.rgb")).as_chunks().0.to_vec();
    let cloud = Cloud { positions: golden.read_input().positions, colours: Some(colours) };
    let mut backbone = Config::paper(None).backbone;
    backbone.points = None;
    let input = Input::new(&cloud, &backbone).unwrap();
    let rows = input.positions.iter().zip(input.colours.unwrap()).flat_map(|(&position, colour)| [position, colour]);
    golden.check_values("input.points", rows.flatten());
    golden.assert_all_match("input", |_| false);
}

#[test]
#[ignore = "needs the golden files and roberta-base"]
fn parsed_sentences_match_golden_text_and_main_words() {
    let golden = Golden::open("grounding");
    for (case, text) in golden.read_sentences() {
        let sentence = parse_paper_sentence(text.strip_suffix(" . not mentioned").unwrap());
        assert_eq!(sentence.text, text);
        let maps = sentence.compute_word_maps(&ROBERTA.tokenize(text).unwrap()).unwrap();
        assert_eq!(maps.main, to_word_maps(golden.get(&format!("{case}.maps"))).main);
    }
}

#[test]
#[ignore = "needs roberta-base"]
fn tokenizer_treats_special_tokens_as_text() {
    let (tokenised, fixed) = (ClassPrompt::new(&Config::paper(None).classes, &ROBERTA).unwrap(), build_paper_prompt());
    assert_eq!((tokenised.ids, tokenised.positions), (fixed.ids, fixed.positions));
    let ids = ROBERTA.tokenize("a <pad> </s> <mask>").unwrap().ids;
    assert!(ids[1..ids.len() - 1].iter().all(|id| (4..50_264).contains(id)), "{ids:?}");
    assert!(matches!(ROBERTA.tokenize(&"chair ".repeat(600)), Err(TextError::TooLong { limit: 512, .. })));
    assert_eq!(ROBERTA.parameter_count(), 124_645_632);
}
