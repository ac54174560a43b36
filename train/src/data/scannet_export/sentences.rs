//! A generated room's descriptions and commands, as records of ScanRefer and rows of Nr3D.

use std::io;

use groundcap_scene::labels::{LabelledObject, Labels};
use serde::Serialize;

use super::ExportedRoom;
use super::scan::SURFACES;

const NR3D_COLUMNS: &str = "assignmentid,stimulus_id,utterance,correct_guess,speaker_id,listener_id,scan_id,\
                            instance_type,target_id,tokens,dataset,mentions_target_class,uses_object_lang,\
                            uses_spatial_lang,uses_color_lang,uses_shape_lang";

#[derive(Serialize)]
pub struct ScanReferRecord {
    scene_id: String,
    object_id: String,
    object_name: String,
    ann_id: String,
    description: String,
    token: Vec<String>,
}

fn to_scannet_id(object: &LabelledObject) -> usize {
    SURFACES.len() + object.id as usize
}

/// Yields each description with its object and its index among that object's descriptions.
fn iter_descriptions(labels: &Labels) -> impl Iterator<Item = (&LabelledObject, usize, &str)> {
    labels.objects.iter().flat_map(|object| {
        object.descriptions.iter().enumerate().map(move |(index, text)| (object, index, text.as_str()))
    })
}

pub fn make_scanrefer_records(room: &ExportedRoom) -> impl Iterator<Item = ScanReferRecord> {
    iter_descriptions(&room.labels).map(|(object, index, text)| {
        let clause = format!("{} is {text}", if index % 2 == 0 { "this" } else { "there" });
        ScanReferRecord {
            scene_id: room.id.clone(),
            object_id: to_scannet_id(object).to_string(),
            object_name: object.class.replace(' ', "_"),
            ann_id: index.to_string(),
            description: format!("{clause}."),
            token: clause.split(' ').chain(["."]).map(String::from).collect(),
        }
    })
}

/// Yields each utterance with its target and Nr3D's `correct_guess`. One command per room is ambiguous.
fn iter_utterances(labels: &Labels) -> impl Iterator<Item = (&LabelledObject, String, bool)> {
    let definite = |text: &str| format!("The {}.", text.split_once(' ').map_or(text, |(_, rest)| rest));
    let single = labels.commands.iter().filter(|command| command.also.is_empty() && !command.anchors.is_empty());
    let commands = single.chain(labels.commands.iter().find(|command| !command.also.is_empty()));
    let commands = commands.filter_map(|command| {
        Some((labels.find_object(command.target?)?, command.text.clone(), command.also.is_empty()))
    });
    iter_descriptions(labels).map(move |(object, _, text)| (object, definite(text), true)).chain(commands)
}

pub fn format_nr3d_table(rooms: &[ExportedRoom]) -> io::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(NR3D_COLUMNS.split(','))?;
    let rows = rooms.iter().flat_map(|room| iter_utterances(&room.labels).map(move |utterance| (room, utterance)));
    for (assignment, (room, (object, utterance, is_guessed))) in rows.enumerate() {
        let (scan, class, target) = (&room.id, &object.class, to_scannet_id(object));
        let others = room.labels.objects.iter().filter(|other| other.class == *class && other.id != object.id);
        let others: Vec<String> = others.map(|other| format!("-{}", to_scannet_id(other))).collect();
        let stimulus = format!("{scan}-{}-{}-{target}{}", class.replace(' ', "_"), others.len() + 1, others.concat());
        let words: Vec<String> = utterance.split(' ').map(|word| word.trim_matches('.').to_lowercase()).collect();
        let quoted = |word: &String| if word.contains('\'') { format!("\"{word}\"") } else { format!("'{word}'") };
        let tokens = format!("[{}]", words.iter().map(quoted).collect::<Vec<_>>().join(", "));
        let flag = |holds: bool| if holds { "True" } else { "False" };
        let has_colour = words.iter().any(|word| groundcap_synth::COLOURS.contains(&word.as_str()));
        let uses = [utterance.contains(class), true, true, has_colour, false].map(flag);
        table.serialize((
            assignment,
            stimulus,
            &utterance,
            flag(is_guessed),
            0,
            1,
            scan,
            class,
            target,
            tokens,
            "nr3d",
            uses,
        ))?;
    }
    table.into_inner().map_err(csv::IntoInnerError::into_error)
}
