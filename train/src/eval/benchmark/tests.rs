use std::convert::Infallible;

use groundcap_scene::{Cloud, Detection as ModelDetection, OrientedBox, Profile, Thresholds};
use serde_json::{Value, json};

use super::*;
use crate::eval::metrics::{Item, Scores};
use crate::testing::{DownloadsFixture, LABELS, SENTENCES, make_cube};

/// Grounds a text to the first object whose label it contains. Its table box is undersized, and it does not detect the
/// refrigerator.
struct FakeGrounder(Profile);

const TABLE: usize = 4;

fn make_detection(object: usize, score: f32) -> ModelDetection {
    let bounds =
        if object == TABLE { OrientedBox { size: [1.0, 1.0, 0.5], ..make_cube(object) } } else { make_cube(object) };
    ModelDetection { bounds, label: LABELS[object].into(), score, query: object, ..Default::default() }
}

impl Grounder for FakeGrounder {
    type Scene = ();
    type Error = Infallible;

    fn profile(&self) -> &Profile {
        &self.0
    }

    fn encode(&self, _: &Cloud) -> Result<(), Infallible> {
        Ok(())
    }

    fn ground(&self, _: &[&()], text: &str) -> Result<Vec<Vec<ModelDetection>>, Infallible> {
        Ok(vec![
            (0..=TABLE)
                .filter(|&object| text.contains(LABELS[object]))
                .map(|object| make_detection(object, 0.5))
                .collect(),
        ])
    }

    fn list_objects(&self, (): &()) -> Result<Vec<ModelDetection>, Infallible> {
        Ok(vec![make_detection(1, 0.9), make_detection(1, 0.8), make_detection(2, 0.7), make_detection(TABLE, 0.6)])
    }

    fn describe(&self, (): &(), objects: &[ModelDetection]) -> Result<Vec<String>, Infallible> {
        Ok(objects.iter().map(|object| format!("a {} .", object.label)).collect())
    }
}

fn predict_with_fake_grounder(store: &Store, options: &EvalOptions) -> Vec<Prediction> {
    let thresholds = Thresholds::uncalibrated(0.0, 0.0);
    let profile = Profile {
        name: "".into(),
        device: "".into(),
        voxel_size: 0.05,
        classes: Vec::new(),
        thresholds,
        max_list_length: None,
    };
    predict_scans(&FakeGrounder(profile), store, options, || ()).unwrap()
}

fn make_report(options: EvalOptions) -> Report {
    let downloads = DownloadsFixture::new();
    let store = downloads.prepare_store();
    Report::new(&store, &options, &predict_with_fake_grounder(&store, &options), None).unwrap()
}

fn make_scanrefer_options() -> EvalOptions {
    EvalOptions::new(Dataset::ScanRefer, Some(14))
}

#[test]
fn grounding_subsets_match_the_papers() {
    let accuracy = |count, acc25, acc50| Accuracy { count, acc25, acc50 };
    let metrics = make_report(make_scanrefer_options()).grounding.unwrap();
    // The table's IoU of exactly 0.5 does not exceed the threshold, and the refrigerator and the floor both have the
    // class "others".
    assert_eq!(metrics.overall, accuracy(5, 0.6, 0.2));
    assert_eq!((metrics.unique, metrics.multiple), (accuracy(2, 1.0, 0.0), accuracy(3, 1.0 / 3.0, 1.0 / 3.0)));
    assert_eq!(metrics.look_alike, accuracy(2, 0.5, 0.5));

    let metrics = make_report(EvalOptions::new(Dataset::Nr3d, None)).grounding.unwrap();
    assert_eq!((metrics.hard, metrics.easy), (accuracy(1, 1.0, 1.0), accuracy(1, 0.0, 0.0)));
    assert_eq!((metrics.view_dependent, metrics.view_independent), (metrics.hard, metrics.easy));
}

#[test]
fn a_missed_object_is_scored_with_an_empty_caption() {
    let expected = |table: &str| {
        let item = |(object, caption): (usize, &str)| Item {
            candidate: caption.into(),
            references: SENTENCES
                .iter()
                .filter(|sentence| sentence.0 == object)
                .map(|sentence| format!("sos {} eos", sentence.1))
                .collect(),
        };
        let captions = [(1, "sos a chair . eos"), (2, "sos a chair . eos"), (TABLE, table), (5, "sos eos")];
        Scores::compute(&captions.map(item), None).unwrap()
    };
    let (at25, at50) = (expected("sos a table . eos"), expected("sos eos"));
    assert_eq!(make_report(make_scanrefer_options()).captions, Some(Captions { objects: 4, at25, at50 }));
}

#[test]
fn duplicate_detection_lowers_precision() {
    let report = make_report(make_scanrefer_options());
    let metrics = report.detection.as_ref().unwrap();
    let chairs = (1.0 + 2.0 / 3.0) / 4.0;
    assert!((metrics.map25 - (chairs + 1.0) / 3.0).abs() + (metrics.map50 - chairs / 3.0).abs() < 1e-12, "{metrics:?}");
    assert_eq!(detection::compute_average_precision([false, true, true, false].into_iter(), 2), 2.0 / 3.0);
    assert!(report.to_string().contains("| Acc@0.25  | 100.00 |    33.33 |   60.00 |      50.00 |"), "{report}");
}

#[test]
fn the_test_split_gives_submissions_and_no_scores() {
    let (downloads, options) = (
        DownloadsFixture::new(),
        EvalOptions { split: Split::Test, captions_every_box: true, ..make_scanrefer_options() },
    );
    let store = downloads.prepare_store();
    let predictions = predict_with_fake_grounder(&store, &options);
    assert_eq!(Report::new(&store, &options, &predictions, None).unwrap().grounding, None);

    let corners = [[3, 1, 1], [3, 0, 1], [2, 0, 1], [2, 1, 1], [3, 1, 0], [3, 0, 0], [2, 0, 0], [2, 1, 0]];
    let corners = corners.map(|corner| corner.map(f64::from));
    let entries: Value =
        serde_json::from_slice(&submission::serialize_grounding(&store, &options, &predictions).unwrap()).unwrap();
    let first = json!({
        "scene_id": "test", "object_id": "1", "ann_id": "0", "bbox": corners, "unique_multiple": 1, "others": 0,
    });
    assert_eq!((&entries[0], &entries[2]["unique_multiple"], &entries[4]["others"]), (&first, &json!(0), &json!(1)));

    let scans: Value = serde_json::from_slice(&submission::serialize_captions(&store, &predictions).unwrap()).unwrap();
    let one_hot = Vec::from_iter((0..18).map(|class| f64::from(class == 2)));
    let second = json!({"caption": "sos a chair . eos", "box": corners, "sem_prob": one_hot, "obj_prob": [0.0, 0.8]});
    assert_eq!(scans["test"][1], second);
}

#[test]
fn caption_submission_includes_scans_without_sentences() {
    let downloads = DownloadsFixture::new();
    downloads.write("scannetv2_test.txt", "test\nextra");
    let mesh = downloads.path("scans_test/extra/extra_vh_clean_2.ply");
    std::fs::create_dir(mesh.with_file_name("")).unwrap();
    std::fs::copy(downloads.path("scans_test/test/test_vh_clean_2.ply"), mesh).unwrap();
    let store = downloads.prepare_store();
    let options = EvalOptions {
        split: Split::Test,
        grounding: false,
        detection: false,
        captions_every_box: true,
        ..make_scanrefer_options()
    };
    let file = submission::serialize_captions(&store, &predict_with_fake_grounder(&store, &options)).unwrap();
    let scans: serde_json::Map<_, _> = serde_json::from_slice(&file).unwrap();
    assert!(scans.contains_key("extra") && scans.contains_key("test"));
}

#[test]
fn miss_page_escapes_html() {
    let downloads = DownloadsFixture::new();
    let store = downloads.prepare_store();
    let page = misses::render_page(
        &store,
        &make_scanrefer_options(),
        &predict_with_fake_grounder(&store, &make_scanrefer_options()),
    )
    .unwrap();
    assert!(page.contains("2 of 5 answers missed") && page.contains("chair 1, score 0.50"));
    assert!(page.contains("two &lt;b&gt;others&lt;/b&gt; &amp; ."));
}
