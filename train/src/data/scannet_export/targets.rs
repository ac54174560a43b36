//! Selects the objects of a generated room for which sentences are exported.

use groundcap_scene::labels::{LabelledObject, Labels};

/// Filters for sentence targets; the default selects all objects. Unselected objects keep their points and labels.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Targets {
    /// Write sentences only about objects that are at least this long on every side
    #[arg(long, value_name = "METRES", requires = "raw", value_parser = parse_side)]
    shortest_side: Option<f64>,
    /// Write sentences only about objects that are unique by class, or by class and colour
    #[arg(long, requires = "raw")]
    told_by_colour: bool,
    /// Export only the descriptions to Nr3D, without the free-form commands
    #[arg(long, requires = "raw")]
    no_commands: bool,
}

/// Parses a side length from 0 to 1 m. Few objects exceed 1 m on every side.
fn parse_side(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|side| (0.0..=1.0).contains(side)).ok_or("expected 0 to 1 m, such as 0.3")
}

impl Targets {
    /// Keeps only the sentences about selected objects, and drops descriptions that several objects share.
    pub(super) fn filter_sentences(&self, mut labels: Labels) -> Labels {
        let all = labels.clone();
        let is_target = |object: &LabelledObject| {
            let mut distractors =
                all.objects.iter().filter(|other| other.class == object.class && other.id != object.id);
            let differs = |other: &LabelledObject| object.colour.is_some() && other.colour != object.colour;
            object.bounds.size.iter().all(|&side| side >= self.shortest_side.unwrap_or(0.0))
                && (!self.told_by_colour || distractors.all(differs))
        };
        let is_sole = |text: &String| all.objects.iter().filter(|other| other.descriptions.contains(text)).count() == 1;
        for object in &mut labels.objects {
            let is_target = is_target(object);
            object.descriptions.retain(|text| is_target && is_sole(text));
        }
        let is_kept =
            |target: Option<u32>| !self.no_commands && target.and_then(|id| all.find_object(id)).is_some_and(is_target);
        labels.commands.retain(|command| is_kept(command.target));
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_indistinguishable_objects_get_no_sentences() {
        let object = |id: u32, class: &str, side: f64| {
            let (size, descriptions) = ([1.0, side, 1.0], [format!("number {id}")]);
            serde_json::json!({"id": id, "class": class, "center": [0, 0, 0], "size": size, "descriptions": descriptions})
        };
        let objects = [object(0, "bed", 0.5), object(1, "door", 0.1), object(2, "box", 0.5), object(3, "box", 0.5)];
        let commands = [0, 1, 2].map(|target| serde_json::json!({"text": "go", "target": target}));
        let labels = serde_json::from_value(serde_json::json!({"objects": objects, "commands": commands})).unwrap();
        let labels =
            Targets { shortest_side: Some(0.4), told_by_colour: true, no_commands: false }.filter_sentences(labels);
        assert!(labels.objects.iter().map(|object| object.descriptions.len()).eq([1, 0, 0, 0]));
        assert!(labels.commands.iter().map(|command| command.target).eq([Some(0)]));
    }
}
