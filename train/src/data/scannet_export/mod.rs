//! Exports generated rooms in the file formats of ScanNet, ScanRefer and Nr3D, which cannot be redistributed.

mod scan;
mod sentences;
mod targets;

use std::fs;
use std::path::Path;

use groundcap_scene::labels::Labels;
use groundcap_synth::{Catalogue, DEFAULT_COMMAND_COUNT, Difficulty, RoomOptions, Split as AssetSplit};
use indicatif::ProgressBar;
use rayon::prelude::*;

use crate::data::prepare::Sources;
use crate::data::store::{DataError, Split};
use crate::{Error, Result};
pub use targets::Targets;

/// The NYU40 id and name of the generator's classes. Unlisted classes map to "otherprop".
const NYU40: &str = "wall 1 wall,floor 2 floor,cabinet 3 cabinet,bed 4 bed,chair 5 chair,sofa 6 sofa,table 7 table,\
                     door 8 door,window 9 window,bookshelf 10 bookshelf,picture 11 picture,counter 12 counter,\
                     desk 14 desk,shelf 15 shelves,curtain 16 curtain,pillow 18 pillow,mirror 19 mirror,\
                     refrigerator 24 refridgerator,tv 25 television,towel 27 towel,shower_curtain 28 shower_curtain,\
                     box 29 box,toilet 33 toilet,sink 34 sink,lamp 35 lamp,bathtub 36 bathtub";
const TABLE_HEADER: &str = "id\traw_category\tcategory\tcount\tnyu40id\teigen13id\tnyuClass\tnyu40class\teigen13class\t\
                            ModelNet40\tModelNet10\tShapeNetCore55\tsynsetoffset\twnsynsetid\twnsynsetkey\tmpcat40\t\
                            mpcat40index\r\n";

#[derive(Clone, Copy, Debug)]
pub struct Rooms {
    /// The seed of the first room, incremented for each subsequent room.
    pub seed: u64,
    pub train: usize,
    pub val: usize,
    /// Whether the validation rooms use the meshes and phrasings that are held out from training.
    pub held_out: bool,
    pub difficulty: Difficulty,
    pub targets: Targets,
}

struct ExportedRoom {
    id: String,
    split: Split,
    labels: Labels,
}

/// Writes `scannet/`, `scanrefer/` and `nr3d/` in `out`, and returns what `prepare` needs to read them.
pub fn write(out: &Path, catalogue: &Catalogue, rooms: &Rooms) -> Result<Sources> {
    let (scannet, scanrefer, nr3d) = (out.join("scannet"), out.join("scanrefer"), out.join("nr3d/nr3d.csv"));
    mark_as_generated(out, &[&scannet, &scanrefer, &nr3d])?;
    let progress = ProgressBar::new((rooms.train + rooms.val) as u64);
    let write_room = |index: usize| {
        let (seed, split) = (rooms.seed + index as u64, if index < rooms.train { Split::Train } else { Split::Val });
        let asset_split = if rooms.held_out && split == Split::Val { AssetSplit::HeldOut } else { AssetSplit::Train };
        let options =
            RoomOptions { split: asset_split, difficulty: rooms.difficulty, max_commands: DEFAULT_COMMAND_COUNT };
        let (room, id) =
            (groundcap_synth::generate_with_options(catalogue, seed, options), format!("scene{seed:04}_00"));
        for (suffix, bytes) in scan::build_files(&id, &room, seed) {
            write_file(&scannet.join(format!("scans/{id}/{id}{suffix}")), bytes)?;
        }
        progress.inc(1);
        Ok(ExportedRoom { id, split, labels: rooms.targets.filter_sentences(room.labels) })
    };
    let exported: Vec<ExportedRoom> =
        (0..rooms.train + rooms.val).into_par_iter().map(write_room).collect::<Result<_>>()?;
    progress.finish_and_clear();

    for split in [Split::Train, Split::Val] {
        let rooms = || exported.iter().filter(|room| room.split == split);
        let list: String = rooms().map(|room| format!("{}\n", room.id)).collect();
        write_file(&scannet.join(format!("scannetv2_{split}.txt")), &list)?;
        write_file(&scanrefer.join(format!("ScanRefer_filtered_{split}.txt")), &list)?;
        let records: Vec<_> = rooms().flat_map(sentences::make_scanrefer_records).collect();
        let records = serde_json::to_vec_pretty(&records)?;
        write_file(&scanrefer.join(format!("ScanRefer_filtered_{split}.json")), records)?;
    }
    write_file(&scannet.join("scannetv2-labels.combined.tsv"), format_label_table(&exported))?;
    write_file(&nr3d, sentences::format_nr3d_table(&exported).map_err(Error::with_path(&nr3d))?)?;
    Ok(Sources { scannet, scanrefer: Some(scanrefer), nr3d: Some(nr3d), extras: Default::default() })
}

/// Marks `out` as generated. Fails if it may hold the real downloads, whose files have the same names.
fn mark_as_generated(out: &Path, outputs: &[&Path]) -> Result<()> {
    let marker = out.join("GENERATED.txt");
    match outputs.iter().find(|output| output.exists()) {
        Some(output) if !marker.exists() => Err(DataError::NotGenerated(output.into()).into()),
        _ => write_file(
            &marker,
            "These rooms and sentences come from `groundcap-train synth --raw`, not from ScanNet.\n",
        ),
    }
}

fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory).map_err(Error::with_path(directory))?;
    Ok(groundcap_fs::write_file(path, bytes)?)
}

fn format_label_table(rooms: &[ExportedRoom]) -> String {
    let row = |(id, label): (usize, &&str)| {
        let count = rooms.iter().flat_map(|room| &room.labels.objects).filter(|object| object.class == *label).count();
        let listed = NYU40.split(',').find_map(|entry| entry.strip_prefix(&format!("{} ", label.replace(' ', "_"))));
        let (nyu40, name) = listed.and_then(|entry| entry.split_once(' ')).unwrap_or(("40", "otherprop"));
        format!("{id}\t{label}\t{label}\t{count}\t{nyu40}\t\t\t{}{}\r\n", name.replace('_', " "), "\t".repeat(9))
    };
    let rows = (1..).zip(scan::SURFACES.iter().chain(groundcap_synth::CLASSES)).map(row);
    [TABLE_HEADER.into()].into_iter().chain(rows).collect()
}
