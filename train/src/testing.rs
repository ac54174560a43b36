//! Fixtures that the tests of several modules share.

use std::fs;
use std::path::{Path, PathBuf};

use groundcap_scene::{Cloud, OrientedBox};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::data::prepare::{self, Sources};
use crate::data::store::Store;

/// Each object is a 1 m cube, offset by 2 m along x from the previous one.
pub const LABELS: [&str; 7] = ["floor", "chair", "chair", "chair", "table", "refrigerator", "office chair"];
/// The target index and the tokens of each sentence about a scan.
pub const SENTENCES: [(usize, &str); 5] = [
    (1, "the chair on the left ."),
    (2, "a chair between two <b>others</b> & ."),
    (4, "a brown table ."),
    (4, "the table by the refrigerator ."),
    (5, "a tall white refrigerator ."),
];
const TABLE: &str = "raw_category\tcategory\tnyu40id\nfloor\tfloor\t2\nchair\tchair\t5\noffice chair\tchair\t5\n\
                     table\ttable\t7\nrefrigerator\trefrigerator\t24\n";
const NR3D: &str = "scan_id,target_id,instance_type,utterance,correct_guess\n\
                    train,1,chair,It's the nearest chair,False\n\
                    val,1,chair,\"Facing the table, the \"\"first\"\"\nchair\",True\n\
                    val,2,chair,A chair,False\n\
                    val,6,office chair,The office chair,True\n";

pub fn get_shared_path(name: &str) -> PathBuf {
    let shared = std::env::var_os("GROUNDCAP_SHARED").unwrap_or("../shared".into());
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(shared).join(name)
}

pub fn make_cube(object: usize) -> OrientedBox {
    OrientedBox::axis_aligned([2.0 * object as f64 + 0.5, 0.5, 0.5], [1.0; 3])
}

/// Raw downloads with three identical scans: "train", "val" and "test".
pub struct DownloadsFixture {
    directory: TempDir,
    pub sources: Sources,
}

impl DownloadsFixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().to_owned();
        let sources = Sources {
            nr3d: Some(root.join("nr3d.csv")),
            scanrefer: Some(root.clone()),
            scannet: root,
            extras: Default::default(),
        };
        let downloads = Self { directory, sources };
        downloads.write("scannetv2-labels.combined.tsv", TABLE);
        downloads.write("nr3d.csv", NR3D);
        ["train", "val", "test"].into_iter().for_each(|id| downloads.write_scan(id));
        downloads
    }

    fn write_scan(&self, id: &str) {
        let stem = format!("{}/{id}/{id}", if id == "test" { "scans_test" } else { "scans" });
        let record = |(index, &(object, text)): (usize, &(usize, &str))| {
            json!({"scene_id": id, "object_id": object.to_string(), "object_name": LABELS[object],
                   "ann_id": index.to_string(), "token": text.split(' ').collect::<Vec<_>>()})
        };
        self.write(&format!("scannetv2_{id}.txt"), id);
        self.write(
            &format!("ScanRefer_filtered_{id}.json"),
            Value::from_iter(SENTENCES.iter().enumerate().map(record)),
        );
        self.write(&format!("{stem}.txt"), "axisAlignment = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1");
        let group = |(object, label)| json!({"objectId": object, "label": label, "segments": [10 * object]});
        let groups = Value::from_iter((0..).zip(LABELS).map(group));
        self.write(&format!("{stem}.aggregation.json"), json!({"segGroups": groups}));
        let segments = Value::from_iter((0..2 * LABELS.len()).map(|vertex| vertex / 2 * 10));
        self.write(&format!("{stem}_vh_clean_2.0.010000.segs.json"), json!({"segIndices": segments}));
        let corners =
            (0..2 * LABELS.len()).map(|vertex| [vertex, vertex % 2, vertex % 2].map(|coordinate| coordinate as f32));
        let cloud = Cloud { positions: corners.collect(), colours: Some(vec![[9; 3]; 2 * LABELS.len()]) };
        groundcap_formats::write_ply(self.path(&format!("{stem}_vh_clean_2.ply")), &cloud).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    /// Replaces the first `old` in a file.
    pub fn replace_in_file(&self, name: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old), "{name} has no {old}");
        self.write(name, text.replacen(old, new, 1));
    }

    pub fn prepare(&self) -> crate::Result<prepare::Summary> {
        prepare::run(&self.sources, &self.path("store"))
    }

    pub fn prepare_store(&self) -> Store {
        self.prepare().unwrap();
        Store::open(&self.path("store")).unwrap()
    }
}
