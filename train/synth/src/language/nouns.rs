//! The nouns for each kind of object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::wording::{Choices, iter_entries};
use crate::kinds::{CLASSES, Kind};
use crate::objects::Object;
use crate::rng::SharedRng;

/// A set of synonyms.
#[derive(Default)]
pub struct Noun {
    /// The sampling weight. Zero for a functional description, such as "somewhere to sit".
    weight: f32,
    pub exact: Vec<Kind>,
    /// The kinds that the noun matches if the room has no exact match.
    pub loose: Vec<Kind>,
    /// The kinds for which the noun is ambiguous.
    pub doubtful: Vec<Kind>,
    pub names: Choices,
    /// For a noun of `things.txt`, whose only kind is `Clutter`: the classes that it names exactly, and loosely.
    pub open_classes: [Vec<&'static str>; 2],
}

/// The nouns of one line of `things.txt`.
struct Topic {
    hypernym: Noun,
    concepts: Vec<Noun>,
}

static TOPICS: LazyLock<Vec<Topic>> =
    LazyLock::new(|| iter_entries(include_str!("../../data/things.txt")).map(Topic::parse).collect());

/// The topic and the noun of each class in `things.txt`. A class is named by its first synonym.
static OPEN_CLASSES: LazyLock<BTreeMap<&str, (&Topic, &Noun)>> = LazyLock::new(|| {
    let concepts = TOPICS.iter().flat_map(|topic| topic.concepts.iter().map(move |noun| (topic, noun)));
    concepts.map(|entry| (entry.1.get_class(), entry)).collect()
});

impl Topic {
    fn parse(line: &'static str) -> Self {
        let (hypernyms, groups) = line.split_once(':').expect("each line of things.txt starts with its hypernyms");
        let get_class = |names: &'static str| Choices::parse(names).trained[0];
        let build_noun = |names, open_classes| Noun {
            weight: 1.0,
            exact: vec![Kind::Clutter],
            names: Choices::parse(names),
            open_classes,
            ..Noun::default()
        };
        let parse_group = |group: &'static str| {
            group.split('~').map(move |names| {
                let similar = group.split('~').filter(|&other| other != names).map(get_class);
                build_noun(names, [vec![get_class(names)], similar.collect()])
            })
        };
        let concepts: Vec<Noun> = groups.split(',').flat_map(parse_group).collect();
        Self { hypernym: build_noun(hypernyms, [concepts.iter().map(Noun::get_class).collect(), Vec::new()]), concepts }
    }
}

/// Samples a class of `things.txt`, from the topic of `sibling` if `sibling` is also a class of that file.
pub fn sample_open_class(rng: &SharedRng, sibling: Option<&str>) -> &'static str {
    let topic = sibling.and_then(|class| OPEN_CLASSES.get(class)).map(|entry| entry.0);
    let concepts = &topic.unwrap_or_else(|| &TOPICS[rng.uniform_integer(0, TOPICS.len() - 1)]).concepts;
    concepts[rng.uniform_integer(0, concepts.len() - 1)].get_class()
}

/// Samples a label that an external detector could assign to `object`: a synonym of its class or of its kind.
pub fn sample_label(rng: &SharedRng, object: &Object) -> &'static str {
    let is_specific = |noun: &&Noun| {
        noun.exact.contains(&object.kind) && noun.exact.iter().all(|kind| kind.class() == Some(object.class))
    };
    let nouns: Vec<_> = NOUNS.iter().filter(is_specific).map(|noun| (noun.weight, noun)).collect();
    let noun = if nouns.is_empty() { Noun::from_object(object) } else { rng.choose_weighted(&nouns) };
    rng.choose_between(0.5, noun.names.trained[0], rng.choose(&noun.names.trained))
}

/// Returns one line per noun, `names; exact senses; loose senses; doubtful senses`, without the held-out names.
pub fn build_thesaurus() -> Vec<String> {
    let format_noun = |noun: &Noun| {
        let mut names = noun.names.trained.clone();
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(*name));
        let format_kinds = |kinds: &Vec<Kind>| kinds.iter().map(|kind| format!("{kind:?}")).collect::<Vec<_>>();
        let senses = match &noun.open_classes {
            [exact, loose] if noun.is_open() => [exact.join("|"), loose.join("|"), String::new()],
            _ => [&noun.exact, &noun.loose, &noun.doubtful].map(|kinds| format_kinds(kinds).join("|")),
        };
        format!("{};{}", names.join("|"), senses.join(";"))
    };
    let open_nouns = TOPICS.iter().flat_map(|topic| topic.concepts.iter().chain([&topic.hypernym]));
    NOUNS.iter().chain(open_nouns).map(format_noun).collect()
}

pub static NOUNS: LazyLock<Vec<Noun>> =
    LazyLock::new(|| iter_entries(include_str!("../../data/nouns.txt")).map(Noun::parse).collect());

/// One noun per class, whose name is the class name.
static CLASS_NOUNS: LazyLock<Vec<Noun>> = LazyLock::new(|| {
    let kinds = |class| Kind::LABELLED.iter().copied().filter(|kind| kind.class() == Some(class)).collect();
    CLASSES
        .iter()
        .map(|&class| Noun { weight: 1.0, exact: kinds(class), names: Choices::parse(class), ..Noun::default() })
        .collect()
});

impl Noun {
    fn parse(line: &'static str) -> Self {
        let fields: Vec<_> = line.split(';').map(str::trim).collect();
        let kind = |name| Kind::parse(name).expect("nouns.txt names only kinds");
        let [exact, loose, doubtful] = [1, 2, 3].map(|field| fields[field].split_whitespace().map(kind).collect());
        let weight = fields[0].parse().expect("each line of nouns.txt starts with a weight");
        Self { weight, exact, loose, doubtful, names: Choices::parse(fields[4]), ..Self::default() }
    }

    pub fn is_purpose(&self) -> bool {
        self.weight == 0.0
    }

    pub fn from_kind(kind: Kind) -> &'static Self {
        CLASS_NOUNS.iter().find(|noun| noun.exact.contains(&kind)).expect("every labelled kind has a class")
    }

    pub fn is_open(&self) -> bool {
        !self.open_classes[0].is_empty()
    }

    /// Returns the class of the first kind that this noun matches exactly.
    pub fn get_class(&self) -> &'static str {
        self.exact[0].class().unwrap_or_else(|| self.open_classes[0][0])
    }

    pub fn from_open_class(class: &str) -> &'static Self {
        OPEN_CLASSES[class].1
    }

    pub fn from_object(object: &Object) -> &'static Self {
        if object.kind == Kind::Clutter { Self::from_open_class(object.class) } else { Self::from_kind(object.kind) }
    }

    /// Returns whether this noun is an exact, a loose and a doubtful match for `object`.
    pub fn match_object(&self, object: &Object) -> [bool; 3] {
        match &self.open_classes {
            [exact, loose] if object.kind == Kind::Clutter => {
                [exact.contains(&object.class), loose.contains(&object.class), false]
            }
            _ => [&self.exact, &self.loose, &self.doubtful].map(|kinds| kinds.contains(&object.kind)),
        }
    }

    /// Samples a noun for `object` with [`Noun::sample`]. For an open class, samples its noun, its hypernym or the noun
    /// of a similar class.
    pub fn sample_for_object(rng: &SharedRng, object: &Object) -> &'static Self {
        if object.kind != Kind::Clutter {
            return Self::sample(rng, object.kind);
        }
        let (topic, noun) = OPEN_CLASSES[object.class];
        let similar = rng.choose_optional(&noun.open_classes[1]).map_or(noun, Self::from_open_class);
        rng.choose_weighted(&[(10.0, noun), (0.7, &topic.hypernym), (2.0, similar)])
    }

    /// Samples a noun for `kind`, which is a loose match with low probability.
    pub fn sample(rng: &SharedRng, kind: Kind) -> &'static Self {
        let weight = |noun: &Noun| noun.weight * if noun.exact.contains(&kind) { 1.0 } else { 0.12 };
        let named = NOUNS.iter().filter(|noun| noun.exact.contains(&kind) || noun.loose.contains(&kind));
        rng.choose_weighted(&named.map(|noun| (weight(noun), noun)).collect::<Vec<_>>())
    }

    pub fn sample_purpose(rng: &SharedRng, kind: Kind) -> Option<&'static Self> {
        rng.choose_optional(
            &NOUNS.iter().filter(|noun| noun.is_purpose() && noun.exact.contains(&kind)).collect::<Vec<_>>(),
        )
    }
}
