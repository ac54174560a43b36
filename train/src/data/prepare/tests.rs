use std::fs;

use groundcap_synth::Catalogue;
use rand::SeedableRng;

use super::*;
use crate::data::scannet_export::{self, Rooms};
use crate::data::store::{CLASSES, NO_OBJECT, Store, compute_bounding_box};
use crate::testing::{DownloadsFixture, get_shared_path, make_cube};

const VAL_GROUPS: &str = "scans/val/val.aggregation.json";

fn assert_error_contains(error: Error, causes: &[&str]) {
    let message = error.to_string();
    causes.iter().for_each(|cause| assert!(message.contains(cause), "no {cause:?} in {message}"));
}

#[test]
fn exported_rooms_round_trip_through_prepare() {
    let (directory, catalogue) = (tempfile::tempdir().unwrap(), Catalogue::procedural());
    let rooms = Rooms {
        seed: 3,
        train: 1,
        val: 1,
        held_out: false,
        difficulty: Default::default(),
        targets: Default::default(),
    };
    let sources = scannet_export::write(directory.path(), &catalogue, &rooms).unwrap();
    run(&sources, &directory.path().join("store")).unwrap();
    let store = Store::open(&directory.path().join("store")).unwrap();

    let room = groundcap_synth::generate(&catalogue, 4, groundcap_synth::Split::Train);
    let (points, objects) = (store.load_points(1).unwrap(), &store.scans()[1].objects);
    let errors = points.positions().as_flattened().iter().zip(room.cloud.positions.as_flattened());
    assert!(errors.into_iter().all(|(read, generated)| (read - generated).abs() < 1e-4));
    assert_eq!(points.colours(), room.cloud.colours.unwrap());
    for generated in &room.labels.objects {
        let ([start, end], index) =
            (generated.points.unwrap(), objects.iter().position(|object| object.id == generated.id + 2).unwrap());
        assert_eq!(objects[index].label, generated.class);
        assert!(
            points
                .objects()
                .iter()
                .enumerate()
                .all(|(at, &owner)| (start..end).contains(&at) == (owner == index as u16))
        );
        assert_eq!(Some(objects[index].bounds), compute_bounding_box(points.positions()[start..end].iter().copied()));
    }
    assert!(points.objects().contains(&NO_OBJECT));
    for dataset in [Dataset::ScanRefer, Dataset::Nr3d] {
        let sentences = store.list_sentences(dataset, Split::Val).unwrap();
        assert!(!sentences.is_empty());
        assert!(
            sentences
                .iter()
                .all(|sentence| sentence.scan == 1 && sentence.object_name == objects[sentence.object.unwrap()].label)
        );
    }
}

#[test]
fn generated_rooms_never_replace_real_downloads() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("scannet")).unwrap();
    let rooms = Rooms {
        seed: 0,
        train: 1,
        val: 0,
        held_out: false,
        difficulty: Default::default(),
        targets: Default::default(),
    };
    assert_error_contains(
        scannet_export::write(directory.path(), &Catalogue::procedural(), &rooms).unwrap_err(),
        &["may be real data"],
    );
}

#[test]
fn store_contains_objects_sentences_and_vocabulary() {
    let downloads = DownloadsFixture::new();
    let store = downloads.prepare_store();
    assert_eq!(CLASSES[..], groundcap_model::Config::paper(None).classes);
    assert_eq!([Split::Test, Split::Train, Split::Val].map(|split| store.list_scans(split)), [[0], [1], [2]]);
    let classes: Vec<_> = store.scans()[2].objects.iter().map(|object| object.class).collect();
    assert_eq!(classes, [None, Some(2), Some(2), Some(2), Some(4), Some(12), Some(2)]);
    assert_eq!(store.list_categories(), ["chair", "floor", "refrigerator", "table"]);

    let points = store.load_points(2).unwrap();
    assert_eq!((&points.objects()[..5], &points.segments()[..5]), (&[0, 0, 1, 1, 2][..], &[0, 0, 1, 1, 2][..]));
    let sample = |count| points.sample(count, &mut rand_pcg::Pcg64Mcg::seed_from_u64(1));
    assert_eq!(
        (sample(14).compute_boxes(7)[4], sample(200).compute_boxes(7)[4]),
        (Some(make_cube(4)), Some(make_cube(4)))
    );
    assert_eq!(sample(1).compute_boxes(7).iter().flatten().count(), 1);

    let tokens = |split| {
        Vec::from_iter(store.list_sentences(Dataset::Nr3d, split).unwrap().iter().map(|sentence| &sentence.tokens))
    };
    assert_eq!(tokens(Split::Train), ["it ' s the nearest chair"]);
    assert_eq!(tokens(Split::Val), ["facing the table , the \" first \" chair", "the office chair"]);
    assert_eq!(store.list_described_objects(Dataset::Nr3d, Split::Val).unwrap().len(), 3);
    let words = Vec::from(store.build_vocabulary(Dataset::ScanRefer).unwrap());
    assert_eq!(words[..7], ["pad_", "unk", "sos", "eos", ".", "the", "a"]);
}

#[test]
fn a_repeated_group_is_the_same_object() {
    let downloads = DownloadsFixture::new();
    downloads.replace_in_file(VAL_GROUPS, "[20]", "[10]");
    let store = downloads.prepare_store();
    let objects = store
        .list_sentences(Dataset::ScanRefer, Split::Val)
        .unwrap()
        .into_iter()
        .map(|sentence| sentence.object.unwrap());
    assert_eq!(objects.collect::<Vec<_>>(), [1, 1, 3, 3, 4]);
    assert_eq!(store.scans()[2].objects[3].bounds, make_cube(4));
}

#[test]
fn second_run_rewrites_only_changed_scans() {
    let downloads = DownloadsFixture::new();
    let first = downloads.prepare().unwrap();
    assert_eq!((first.kept, downloads.prepare().unwrap().kept), (0, 3));
    assert_eq!(first.hash, DownloadsFixture::new().prepare().unwrap().hash);

    let file = downloads.path("store/scans/val.safetensors");
    let mut bytes = fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&file, bytes).unwrap();
    let damaged = Store::open(&downloads.path("store")).unwrap().load_points(2);
    assert_error_contains(damaged.err().unwrap(), &["val.safetensors is missing, damaged"]);
    let repaired = downloads.prepare().unwrap();
    assert_eq!((repaired.kept, &repaired.hash), (2, &first.hash));

    downloads.replace_in_file("scans/val/val.txt", "= 1 0 0 0", "= 1 0 0 0.5");
    let moved = downloads.prepare().unwrap();
    assert!(moved.kept == 2 && moved.hash != first.hash);
}

#[test]
fn failed_run_leaves_the_earlier_store_intact() {
    let downloads = DownloadsFixture::new();
    let first = downloads.prepare().unwrap();
    downloads.replace_in_file("nr3d.csv", "val,2", "val,two");
    downloads.replace_in_file("scans/val/val.txt", "= 1 0 0 0", "= 1 0 0 0.5");
    assert!(downloads.prepare().is_err());
    let read_store = || {
        let store = Store::open(&downloads.path("store")).unwrap();
        (store.hash().to_owned(), store.load_points(2).unwrap().positions()[0][0])
    };
    assert_eq!(read_store(), (first.hash, 0.0));

    downloads.replace_in_file("nr3d.csv", "val,two", "val,2");
    let second = downloads.prepare().unwrap();
    assert_eq!((second.kept, read_store()), (3, (second.hash, 0.5)));
    assert_eq!(fs::read_dir(downloads.path("store/scans")).unwrap().count(), 3);
}

#[test]
fn modified_or_newer_index_is_rejected() {
    for (old, new, cause) in [("brown", "green", "damaged"), ("version\":1", "version\":2", "format version 2")] {
        let downloads = DownloadsFixture::new();
        downloads.prepare().unwrap();
        downloads.replace_in_file("store/groundcap-store.jsonl", old, new);
        assert_error_contains(Store::open(&downloads.path("store")).err().unwrap(), &[cause]);
    }
}

#[test]
fn one_run_reports_every_invalid_file() {
    let downloads = DownloadsFixture::new();
    downloads.write("scannetv2_train.txt", "train\nabsent");
    downloads.write("scans/train/train_vh_clean_2.ply", "");
    downloads.write("scans/train/train.txt", "sceneType = Office");
    fs::remove_file(downloads.path("scans_test/test/test_vh_clean_2.ply")).unwrap();
    downloads.replace_in_file("ScanRefer_filtered_val.json", "\"object_id\":\"2\"", "\"object_id\":\"9\"");
    fs::remove_file(downloads.path("nr3d.csv")).unwrap();
    let causes = [
        "nr3d.csv: No such file",
        "scans/absent: it is missing",
        "train_vh_clean_2.ply: the file is empty",
        "train.txt: it has no axisAlignment",
        "test_vh_clean_2.ply: No such file",
        "val.json: record 2: val has no object \"9\"",
    ];
    assert_error_contains(downloads.prepare().unwrap_err(), &causes);
    assert_error_contains(Store::open(&downloads.path("store")).err().unwrap(), &["not a prepared store"]);
}

#[test]
fn each_input_error_names_its_cause() {
    let long = "very ".repeat(200);
    for (file, old, new, cause) in [
        ("scannetv2_val.txt", "val", "train", "train is also in the train split"),
        ("scannetv2_val.txt", "val", "../val", "not the id of a scan"),
        ("scannetv2-labels.combined.tsv", "nyu40id", "nyu", "no column \"nyu40id\""),
        ("scans/val/val.txt", "0 0 0 1", "0 0 1", "not 16 numbers"),
        ("scans/val/val_vh_clean_2.0.010000.segs.json", "0,0,", "0,", "for 13 vertices, but the mesh has 14"),
        (VAL_GROUPS, "[20]", "[21]", "references segment 21"),
        (VAL_GROUPS, "table", "throne", "the label \"throne\""),
        (VAL_GROUPS, "\"objectId\":2", "\"objectId\":1", "several objects have the id 1"),
        ("ScanRefer_filtered_train.json", "\"train\"", "\"val\"", "val is in ScanNet's val split"),
        ("nr3d.csv", "val,2", "other,2", "line 5: \"other\" is in none of the splits"),
        ("nr3d.csv", "val,2", "val,two", "line 5, column target_id: invalid digit"),
        ("nr3d.csv", "False", "Maybe", "line 2: \"maybe\" is neither"),
        ("nr3d.csv", "A chair", "", "the sentence is empty"),
        ("nr3d.csv", "A ", &format!("A {long}"), "202 words"),
    ] {
        let downloads = DownloadsFixture::new();
        downloads.replace_in_file(file, old, new);
        assert_error_contains(downloads.prepare().unwrap_err(), &[cause]);
    }
}

#[test]
fn csv_errors_have_the_line_number_with_any_line_ending() {
    for (line_ending, blank_lines, expected) in [("\r\n", 0, "line 2:"), ("\r", 0, "line 2:"), ("\n", 2, "line 4:")] {
        let downloads = DownloadsFixture::new();
        let lines = ["scan_id,target_id,instance_type,utterance,correct_guess", "train,1,chair,a chair,Maybe"];
        downloads.write("nr3d.csv", lines.join(&line_ending.repeat(1 + blank_lines)));
        assert_error_contains(downloads.prepare().unwrap_err(), &[expected]);
    }
}

#[test]
#[ignore = "needs GROUNDCAP_SHARED"]
fn real_files_are_read() {
    let downloads = DownloadsFixture::new();
    let copy =
        |from: &str, to: &str| fs::copy(get_shared_path("data/language").join(from), downloads.path(to)).unwrap();
    copy(labels::FILE, labels::FILE);
    copy("scene0000_00.txt", "scans/val/val.txt");
    let [x, y, z] = downloads.prepare_store().load_points(2).unwrap().positions()[1];
    assert!((x + 4.113303).abs() + (y + 2.251829).abs() + (z - 0.93565).abs() < 1e-5);
    let table = LabelTable::read(&downloads.path("")).unwrap();
    let row = table.get("wardrobe cabinet").unwrap();
    assert_eq!((row.category.as_str(), table.get("couch").unwrap().nyu40id), ("wardrobe", 6));

    let sample = get_shared_path("data/language/locate3d_val_scannet_sample.json");
    let records = sentences::read_scanrefer(&sample, Split::Val).unwrap().records;
    assert_eq!(records.len(), 2500);
    for sentence in records.iter().map(|record| &record.sentence) {
        assert!(sentence.object_id.parse::<u32>().is_ok() && sentence.tokens.split(' ').all(|word| !word.is_empty()));
    }
    let other_table = sentences::read_nr3d(&get_shared_path("data/language/vigil3d_scannet.csv"));
    assert!(other_table.err().unwrap().0.contains("no column \"scan_id\""));
}
