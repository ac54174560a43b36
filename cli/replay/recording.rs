//! `--out`: records the engine's outputs and its map to a bag.

use anyhow::Result;
use groundcap_engine::Output;
use groundcap_formats::OutputFile;
use groundcap_formats::bag::BagWriter;
use groundcap_scene::messages::{PointCloud2, Text};

use super::player::Player;

const LATCHED: bool = true;

pub struct Recording(BagWriter);

impl Recording {
    pub fn new(file: OutputFile) -> Result<Self> {
        Ok(Self(BagWriter::new(file)?))
    }

    pub fn add(&mut self, time: u64, output: &Output, player: &Player) -> Result<()> {
        let Self(bag) = self;
        match output {
            Output::Objects(objects) => {
                if let Some(map) = player.get_map() {
                    let cloud = PointCloud2::from_scan(map.header().clone(), &map.to_scan());
                    bag.write("/groundcap/map", LATCHED, time, &cloud)?;
                }
                bag.write("/groundcap/objects", LATCHED, time, objects)?;
            }
            Output::Markers(markers) => bag.write("/groundcap/markers", LATCHED, time, markers)?,
            Output::Answer(answer) => bag.write("/groundcap/answer", !LATCHED, time, answer)?,
            Output::Reply(reply) => bag.write("/groundcap/reply", !LATCHED, time, &Text { data: reply.clone() })?,
            Output::Goal(goal) => bag.write("/groundcap/goal_pose", !LATCHED, time, goal)?,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.0.finish()?)
    }
}
