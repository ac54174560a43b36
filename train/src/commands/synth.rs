//! `groundcap-train synth`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use groundcap_formats::{OutputFile, read_labels};
use groundcap_model::Settings;
use groundcap_synth::{Catalogue, DEFAULT_COMMAND_COUNT, Difficulty, Room, RoomOptions, Split};
use groundcap_train::data::{dataset, scannet_export};
use indicatif::ProgressBar;
use rayon::prelude::*;

#[derive(clap::Args)]
pub struct Synth {
    /// The directory to write room-SEED.ply and room-SEED.json to. No existing file is replaced
    #[arg(long, value_name = "DIR", required_unless_present = "save_assets")]
    out: Option<PathBuf>,
    #[arg(long, default_value_t = 100)]
    rooms: u32,
    /// The seed of the first room, incremented for each subsequent room
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// The maximum number of commands per room. Commands are much faster to generate than rooms
    #[arg(long, value_name = "N", default_value_t = DEFAULT_COMMAND_COUNT, conflicts_with = "raw")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(..=1000))]
    commands: usize,
    /// Use the meshes and phrasings that are held out from training
    #[arg(long)]
    held_out: bool,
    /// The directory with the archives of Debian's sweethome3d-furniture, or a file written by --save-assets
    #[arg(long, value_name = "PATH", default_value = Catalogue::DEFAULT_DIRECTORY)]
    furniture: PathBuf,
    /// Also use the models that scripts/fetch-poly-haven has downloaded to this directory
    #[arg(long, value_name = "DIR")]
    poly_haven: Option<PathBuf>,
    /// Write all meshes to one compact file for --furniture, instead of generating rooms
    #[arg(long, value_name = "FILE", conflicts_with_all = ["out", "shapes_only", "raw"])]
    save_assets: Option<PathBuf>,
    /// Use only procedural shapes, which require no meshes
    #[arg(long, conflicts_with_all = ["furniture", "poly_haven"])]
    shapes_only: bool,
    /// Generate uncluttered rooms with nearly complete scans, for demonstrations and tests
    #[arg(long)]
    easy: bool,
    /// Write the layouts of ScanNet, ScanRefer and Nr3D, for prepare. --held-out then applies to the validation rooms
    #[arg(long)]
    raw: bool,
    /// The number of validation rooms after the training rooms [default: a quarter of the training rooms]
    #[arg(long, value_name = "N", requires = "raw")]
    val_rooms: Option<u32>,
    #[command(flatten)]
    targets: scannet_export::Targets,
}

impl Synth {
    pub fn run(&self, settings: &Settings) -> Result<()> {
        settings.set_up_host();
        let mut catalogue = if self.shapes_only { Catalogue::procedural() } else { Catalogue::load(&self.furniture)? };
        if let Some(directory) = &self.poly_haven {
            catalogue.add_poly_haven(directory)?;
        }
        if let Some(path) = &self.save_assets {
            return Ok(OutputFile::create(path, &[&self.furniture])?.write(&catalogue.serialize()?)?);
        }
        let output_directory = self.out.as_ref().context("--out or --save-assets is required")?;
        let difficulty = if self.easy { Difficulty::Easy } else { Difficulty::Realistic };
        if self.raw {
            let [train, val] =
                [self.rooms, self.val_rooms.unwrap_or(self.rooms.div_ceil(4))].map(|count| count as usize);
            let Self { seed, held_out, targets, .. } = *self;
            let rooms = scannet_export::Rooms { seed: seed.into(), train, val, held_out, difficulty, targets };
            return Ok(scannet_export::write(output_directory, &catalogue, &rooms).map(drop)?);
        }
        std::fs::create_dir_all(output_directory)
            .with_context(|| format!("cannot create {}", output_directory.display()))?;
        let split = if self.held_out { Split::HeldOut } else { Split::Train };
        let options = RoomOptions { split, difficulty, max_commands: self.commands };
        let progress = ProgressBar::new(self.rooms.into());
        let generate_room = |index: u32| {
            let seed = u64::from(self.seed) + u64::from(index);
            let room = groundcap_synth::generate_with_options(&catalogue, seed, options);
            progress.inc(1);
            write_room(output_directory, seed, &room).map(usize::from)
        };
        let renamed_count = (0..self.rooms).into_par_iter().map(generate_room).sum::<Result<usize>>()?;
        progress.finish_and_clear();
        if renamed_count > 0 {
            eprintln!(
                "warning: {} has other files named room-SEED; kept them, and wrote room-SEED-N for {renamed_count} of {} seeds",
                output_directory.display(),
                self.rooms
            );
        }
        Ok(())
    }
}

/// Writes `room` as `room-SEED`, or as the first `room-SEED-N` that is unused or already holds this room. Returns
/// whether the name has a suffix.
fn write_room(directory: &Path, seed: u64, room: &Room) -> Result<bool> {
    let mut name = format!("room-{seed:05}");
    let mut suffix = 0;
    loop {
        let [scan_path, labels_path] = ["ply", "json"].map(|extension| directory.join(format!("{name}.{extension}")));
        let [has_scan, has_labels] = [&scan_path, &labels_path].map(|path| path.symlink_metadata().is_ok());
        if (!has_scan && !has_labels) || read_labels(&labels_path).is_ok_and(|labels| labels == room.labels) {
            if !has_scan {
                dataset::write(directory, &name, &room.cloud, &room.labels)?;
            }
            return Ok(suffix > 0);
        }
        suffix += 1;
        name = format!("room-{seed:05}-{suffix}");
    }
}
