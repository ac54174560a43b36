//! Generates short template descriptions that are true of an object and distinguish it from its distractors.

use std::collections::BTreeSet;

use super::facts::{Facts, Truth};
use super::nouns::Noun;
use super::phrase::{Attribute, Condition, Location, Phrase, Relation, Superlative};
use super::speech::add_indefinite_article;
use crate::colour::COLOURS;
use crate::objects::Object;

const MAX_DESCRIPTIONS: usize = 3;
/// The maximum length of a description, in words.
const MAX_WORDS: usize = 14;

/// Relations, each with its wording and a cost. Lower costs are preferred.
const RELATIONS: &[(Relation, &str, f32)] = &[
    (Relation::On, "on the {}", -0.6),
    (Relation::Bearing, "with the {} on it", 0.1),
    (Relation::Above, "above the {}", -0.2),
    (Relation::Under, "under the {}", 0.0),
    (Relation::At, "at the {}", -0.2),
    (Relation::NextTo, "next to the {}", 0.1),
    (Relation::Near, "near the {}", 0.5),
    (Relation::Nearest, "closest to the {}", 1.3),
    (Relation::Farthest, "farthest from the {}", 2.8),
];

const LOCATIONS: &[(Location, &str, f32)] = &[
    (Location::Corner, "in the corner", 0.9),
    (Location::Middle, "in the middle of the room", 0.9),
    (Location::OnWall, "on the wall", 1.2),
    (Location::AtWall, "against the wall", 1.6),
    (Location::OnFloor, "on the floor", 2.5),
];

const SIZES: [(Superlative, &str); 2] = [(Superlative::Big, "largest"), (Superlative::Small, "smallest")];

struct Clause {
    condition: Condition,
    words: String,
    cost: f32,
}

fn list_clauses(facts: &Facts, subject: usize) -> Vec<Clause> {
    let count = |class| facts.objects.iter().filter(|other| other.class == class).count();
    let object = &facts.objects[subject];
    let places = LOCATIONS.iter().filter(|place| {
        facts.is_at_location(subject, place.0) == Truth::Yes && !(object.mounted && place.0 == Location::AtWall)
    });
    let mut clauses: Vec<_> = places
        .map(|&(place, words, cost)| Clause { condition: Condition::In(place), words: words.into(), cost })
        .collect();
    let is_anchor = |&(index, other): &(usize, &Object)| other.class != object.class && facts.is_named(index);
    for (index, other) in facts.objects.iter().enumerate().filter(is_anchor) {
        let links = RELATIONS.iter().filter(|&&(link, ..)| match link {
            Relation::Nearest | Relation::Farthest => count(object.class) > 1 && count(other.class) == 1,
            _ => facts.has_relation(subject, link, index) == Truth::Yes,
        });
        // Only the lowest-cost simple relation to each anchor is used.
        let (plain, compared): (Vec<_>, Vec<_>) =
            links.partition(|link| !matches!(link.0, Relation::Nearest | Relation::Farthest));
        for &&(link, words, cost) in plain.iter().take(1).chain(&compared) {
            let distance = if link == Relation::Farthest { 0.0 } else { facts.compute_gap(subject, index) * 0.6 };
            let minor = (1.1 - other.size.max()).max(0.0) + if other.support.is_some() { 0.4 } else { 0.0 };
            let cost = cost + distance + minor * if link == Relation::Bearing { 0.4 } else { 1.0 };
            let anchor_phrase = Phrase::from_noun(Noun::from_kind(other.kind));
            if let Some(name) = other.appearance.colour.filter(|_| count(other.class) > 1) {
                let condition = Condition::Linked(
                    link,
                    anchor_phrase.clone().with_condition(Condition::Is(Attribute::Colour(name))),
                );
                clauses.push(Clause {
                    condition,
                    words: words.replace("{}", &format!("{} {}", COLOURS[name], other.class)),
                    cost: cost + 1.5,
                });
            }
            clauses.push(Clause {
                condition: Condition::Linked(link, anchor_phrase),
                words: words.replace("{}", other.class),
                cost,
            });
        }
    }
    clauses
}

/// Returns up to three descriptions, best first. Those that match no other object rank above all others.
pub fn describe_object(facts: &Facts, subject: usize) -> Vec<String> {
    let object = &facts.objects[subject];
    let mut base = Phrase::from_noun(Noun::from_kind(object.kind));
    let mut head = object.class.to_string();
    if let Some(name) = object.appearance.colour {
        base = base.with_condition(Condition::Is(Attribute::Colour(name)));
        head = format!("{} {head}", COLOURS[name]);
    }
    let mut candidates = Vec::new();
    let mut consider = |phrase: Phrase, text: String, cost: f32| {
        let fits = phrase.find_matches(facts);
        if let Some(own) = fits.iter().find(|fit| fit.0 == subject) {
            let compares = matches!(
                phrase.conditions.last(),
                Some(Condition::Most(_) | Condition::Linked(Relation::Nearest | Relation::Farthest, _))
            );
            if own.1 == Truth::Yes && !(compares && fits.len() > 1) {
                candidates.push((fits.len(), cost, text));
            }
        }
    };
    let mut clauses = list_clauses(facts, subject);
    clauses.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let simple: Vec<_> = clauses.iter().filter(|clause| clause.cost < 1.25).take(5).collect();
    for (index, first) in simple.iter().enumerate() {
        for second in &simple[index + 1..] {
            let text = format!("{} {} and {}", add_indefinite_article(&head), first.words, second.words);
            let phrase = base.clone().with_condition(first.condition.clone()).with_condition(second.condition.clone());
            if text.split(' ').count() <= MAX_WORDS
                && !first.words.starts_with("with")
                && !second.words.starts_with("with")
                && !second.words.starts_with("closest")
            {
                consider(phrase, text, 3.0 + (first.cost + second.cost) * 0.2);
            }
        }
    }
    for Clause { condition, words, cost } in clauses {
        let definite = matches!(condition, Condition::Linked(Relation::Nearest | Relation::Farthest, _));
        let start = if definite { format!("the {head}") } else { add_indefinite_article(&head) };
        consider(base.clone().with_condition(condition), format!("{start} {words}"), cost);
    }
    if base.find_matches(facts).len() > 1 {
        for (superlative, word) in SIZES {
            consider(base.clone().with_condition(Condition::Most(superlative)), format!("the {word} {head}"), 2.0);
        }
    }
    consider(base.clone(), add_indefinite_article(&head), 4.0);
    consider(base, format!("{} in the room", add_indefinite_article(&head)), 5.0);
    candidates.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut texts: Vec<String> = Vec::new();
    let fewest = candidates[0].0;
    for (fitting, cost, text) in candidates {
        let requested = texts.len() < 2 || (texts.len() < MAX_DESCRIPTIONS && fitting == fewest && cost < 2.0);
        if requested && !texts.contains(&text) {
            texts.push(text);
        }
    }
    texts
}

/// Returns every adjective and clause of the descriptions' vocabulary that is not false of `subject`. A comparison is
/// listed together with the name under which it holds, since "the largest red chair" need not be the largest chair.
pub fn list_true_facts(facts: &Facts, subject: usize) -> Vec<String> {
    let colours = |index| {
        (0..COLOURS.len()).filter(move |&name| facts.has_attribute(index, Attribute::Colour(name)) != Truth::No)
    };
    // Yields the object's class name, alone and with each plausible colour.
    let namings = |index: usize| {
        let (bare, class) = (Phrase::from_noun(Noun::from_kind(facts.objects[index].kind)), facts.objects[index].class);
        let coloured = |name| {
            (bare.clone().with_condition(Condition::Is(Attribute::Colour(name))), format!("{} {class}", COLOURS[name]))
        };
        colours(index).map(coloured).chain([(bare.clone(), class.into())]).collect::<Vec<_>>()
    };
    let own = namings(subject);
    let wins = |comparison: Condition| {
        let wins_as = |name: &Phrase| {
            name.clone().with_condition(comparison.clone()).find_matches(facts).iter().any(|entry| entry.0 == subject)
        };
        own.iter().filter(move |(name, _)| wins_as(name)).map(|(_, words)| words).collect::<Vec<_>>()
    };
    let mut sayable: BTreeSet<String> = colours(subject).map(|name| COLOURS[name].into()).collect();
    sayable.insert("in the room".into());
    for (superlative, word) in SIZES {
        sayable.extend(wins(Condition::Most(superlative)).iter().map(|name| format!("{word} {name}")));
    }
    sayable.extend(
        LOCATIONS.iter().filter(|it| facts.is_at_location(subject, it.0) != Truth::No).map(|entry| entry.1.into()),
    );
    for other in (0..facts.objects.len()).filter(|&other| other != subject) {
        for ((anchor_phrase, name), &(link, words, _)) in
            namings(other).iter().flat_map(|it| RELATIONS.iter().map(move |link| (it, link)))
        {
            let clause = words.replace("{}", name);
            if matches!(link, Relation::Nearest | Relation::Farthest) {
                let names = wins(Condition::Linked(link, anchor_phrase.clone()));
                sayable.extend(names.iter().map(|name| format!("{name} {clause}")));
            } else if facts.has_relation(subject, link, other) != Truth::No {
                sayable.insert(clause);
            }
        }
    }
    sayable.into_iter().collect()
}
