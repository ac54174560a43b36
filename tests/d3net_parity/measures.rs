//! Parity of box-to-object matching and mAP.

use anyhow::Result;
use groundcap_model::d3net::{Proposal, suppress_duplicates};
use groundcap_scene::OrientedBox;
use groundcap_train::data::store::Object;
use groundcap_train::eval::benchmark::d3net::match_boxes;
use groundcap_train::eval::benchmark::{Detection, PredictedObject};

use crate::golden::{Golden, assert_close};
use crate::slots::{Slots, read_boxes};

/// Returns the ground-truth objects of each scene.
fn read_objects(golden: &Golden) -> Vec<Vec<Object>> {
    let (bounds, classes, mask) =
        (read_boxes(golden, "in.gt_corners"), golden.get_indices("in.gt_class"), golden.get_floats("in.gt_mask"));
    let object = |row: usize| Object {
        id: row as u32,
        repeated_as: Vec::new(),
        label: String::new(),
        category: String::new(),
        nyu40: 0,
        class: Some(classes[row]),
        bounds: bounds[row],
        rotation: None,
    };
    let rows = Vec::from_iter(0..mask.len());
    rows.chunks(128).map(|rows| rows.iter().copied().filter(|&row| mask[row] == 1.0).map(object).collect()).collect()
}

pub fn check_box_matching(golden: Golden) -> Result<()> {
    let mut overlaps = Vec::new();
    let (found, mut expected) = (read_boxes(&golden, "in.corners"), golden.get_indices("match.slot").into_iter());
    for (found, objects) in found.chunks(Slots::from_golden(&golden).count).zip(read_objects(&golden)) {
        let objects: Vec<OrientedBox> = objects.iter().map(|object| object.bounds).collect();
        for (slot, object) in match_boxes(found, &objects, true)?.into_iter().flatten().zip(&objects) {
            // Empty slots are interchangeable, so compare boxes instead of slot indices.
            assert_eq!(found[slot], found[expected.next().unwrap()]);
            overlaps.push(found[slot].compute_hull_iou(object) as f32);
        }
    }
    assert_close("the matches' IoU", &overlaps, &golden.get_floats("match.iou"));
    Ok(())
}

#[test]
fn exact_giou_prefers_the_best_fitting_box() -> Result<()> {
    let cube = |x: f64, side: f64| OrientedBox::axis_aligned([x, 0.0, 0.0], [side; 3]);
    let (found, objects) = ([cube(0.0, 2.0), cube(0.2, 1.0), cube(9.0, 1.0)], [cube(0.0, 1.0), cube(8.0, 1.0)]);
    assert_eq!(match_boxes(&found, &objects, false)?, [Some(1), Some(2)]);
    assert_eq!(match_boxes(&found[2..], &objects, false)?, [None, Some(0)]);
    assert_eq!(match_boxes(&[], &objects, false)?, [None, None]);
    Ok(())
}

pub fn check_mean_average_precision(golden: Golden) -> Result<()> {
    let (slots, objects) = (Slots::from_golden(&golden), read_objects(&golden));
    let (mut is_kept, mut found) = (vec![0.0; slots.proposals.objects.len()], Vec::new());
    for rows in &slots.proposals.scenes {
        let actual = suppress_duplicates(&slots.proposals.objects[rows.clone()]).into_iter().map(|row| {
            is_kept[rows.start + row] = 1.0;
            let Proposal { bounds, class, score } = slots.proposals.objects[rows.start + row];
            PredictedObject { bounds, class, score, caption: String::new() }
        });
        found.push(actual.collect::<Vec<_>>());
    }
    assert_eq!(is_kept, slots.gather_proposals(golden.get("map.nms_keep")));
    let actual = Detection::from_scans(
        &objects.iter().zip(&found).map(|(objects, found)| (&objects[..], &found[..])).collect::<Vec<_>>(),
    );
    assert_close(
        "AP@0.25",
        &Vec::from_iter(actual.classes.iter().map(|class| class.ap25 as f32)),
        &golden.get_floats("map.ap_25"),
    );
    assert_close(
        "AP@0.5",
        &Vec::from_iter(actual.classes.iter().map(|class| class.ap50 as f32)),
        &golden.get_floats("map.ap_50"),
    );
    assert_close(
        "mAP",
        &[actual.map25 as f32, actual.map50 as f32],
        &[golden.get_floats("map.map_25"), golden.get_floats("map.map_50")].concat(),
    );
    Ok(())
}
