//! The decoder's table of synonyms, hypernyms and similar names.

use std::collections::HashMap;

use super::words::to_name_key;

/// Generic nouns that match any label.
const GENERIC_NAMES: &str = "thing|object|item|something|stuff";

/// A group of synonyms, whose meaning is a set of senses.
#[derive(Default)]
struct Entry {
    /// The ids of the entry's exact, approximate and uncertain senses.
    senses: [Vec<usize>; 3],
    is_generic: bool,
}

pub(crate) struct Thesaurus {
    entries: Vec<Entry>,
    /// Entry indices by name key. An entry whose primary name has the key comes first.
    entries_by_name: HashMap<String, Vec<usize>>,
}

/// How a name in a text relates to a label.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct NameRelation {
    /// The fraction of the label's senses that the name covers: 1 for a synonym or a hypernym.
    pub coverage: f32,
    pub is_loose: bool,
    pub is_doubtful: bool,
}

impl Thesaurus {
    /// Each of `lines` is `names;senses;loose senses;doubtful senses`, with `|` between the items of a field.
    pub fn parse(lines: &[String]) -> Result<Self, String> {
        let (mut thesaurus, mut sense_ids) =
            (Self { entries: Vec::new(), entries_by_name: HashMap::new() }, HashMap::new());
        let mut first_names = Vec::new();
        for line in lines {
            let [names, exact, loose, doubtful] = line.split(';').collect::<Vec<_>>()[..] else {
                return Err(format!("the thesaurus entry {line:.80?} must have 4 fields, separated by semicolons"));
            };
            let senses = [exact, loose, doubtful].map(|field| {
                let mut intern = |sense| {
                    let next_id = sense_ids.len();
                    *sense_ids.entry(sense).or_insert(next_id)
                };
                field.split('|').map(str::trim).filter(|sense| !sense.is_empty()).map(&mut intern).collect()
            });
            first_names.push(to_name_key(names.split('|').next().unwrap_or_default()));
            thesaurus.add_entry(names, Entry { senses, is_generic: false });
        }
        for (name, entries) in &mut thesaurus.entries_by_name {
            entries.sort_by_key(|&entry| first_names[entry] != *name);
        }
        thesaurus.add_entry(GENERIC_NAMES, Entry { is_generic: true, ..Entry::default() });
        Ok(thesaurus)
    }

    fn add_entry(&mut self, names: &str, entry: Entry) {
        for name in names.split('|') {
            self.entries_by_name.entry(to_name_key(name)).or_default().push(self.entries.len());
        }
        self.entries.push(entry);
    }

    /// Returns the indices of the entries that have the name `key`, starting with its primary sense.
    pub(super) fn find_entries(&self, key: &str) -> &[usize] {
        self.entries_by_name.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn classify_name_relation(&self, name_entry: usize, label_entry: Option<usize>) -> NameRelation {
        let Entry { senses, is_generic } = &self.entries[name_entry];
        let label_senses = label_entry.map_or(&[][..], |entry| &self.entries[entry].senses[0]);
        let [exact, loose, doubtful] =
            senses.each_ref().map(|senses| label_senses.iter().filter(|sense| senses.contains(sense)).count());
        let coverage = if *is_generic { 1.0 } else { exact as f32 / label_senses.len().max(1) as f32 };
        NameRelation { coverage, is_loose: loose > 0, is_doubtful: doubtful > 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coverage_distinguishes_synonyms_and_hypernyms_from_hyponyms() {
        let lines = ["armchair|recliner;Armchair;;", "chair|seat;Armchair|Chair;Stool;", "stool;Stool;;"];
        let thesaurus = Thesaurus::parse(&lines.map(String::from)).unwrap();
        let relate = |name, label| {
            thesaurus.classify_name_relation(thesaurus.find_entries(name)[0], Some(thesaurus.find_entries(label)[0]))
        };
        let pairs = [("recliner", "armchair"), ("seat", "armchair"), ("armchair", "chair"), ("thing", "stool")];
        assert_eq!(pairs.map(|(name, label)| relate(name, label).coverage), [1.0, 1.0, 0.5, 1.0]);
        assert_eq!(relate("chair", "stool"), NameRelation { is_loose: true, ..NameRelation::default() });
        assert!(Thesaurus::parse(&["chair;Chair".into()]).is_err_and(|message| message.contains("4 fields")));
    }
}
