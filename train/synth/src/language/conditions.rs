//! Samples the conditions that distinguish an object in a referring expression.

use super::commands::CommandSampler;
use super::facts::Truth;
use super::nouns::Noun;
use super::phrase::{Aside, Attribute, Condition, Location, Phrase, Relation, Superlative};
use crate::kinds::Kind;
use crate::space::V3;

/// The sampling weight of each relation, where it is true.
#[rustfmt::skip]
const RELATIONS: &[(f32, Relation)] = &[
    (5.0, Relation::Near), (5.0, Relation::NextTo), (2.4, Relation::Nearest), (1.5, Relation::Farthest), (0.2, Relation::FarFrom),
    (14.0, Relation::On), (14.0, Relation::Bearing), (9.0, Relation::Above), (8.0, Relation::Under), (9.0, Relation::At),
    (2.0, Relation::Seating), (25.0, Relation::AtEnd), (3.0, Relation::InFront), (2.5, Relation::Behind), (1.4, Relation::Facing),
    (3.0, Relation::LeftOf), (3.0, Relation::RightOf),
];

impl CommandSampler<'_> {
    /// Samples a condition that is true of `subject`, or a superlative that may be true.
    pub fn sample_condition(&self, subject: usize, may_nest: bool) -> Option<Condition> {
        let (rng, facts) = (self.rng, self.facts);
        let (object, has_distractors) = (&facts.objects[subject], self.count_class_members(subject) > 1);
        let places = [
            Location::Corner,
            Location::Corner,
            Location::Corner,
            Location::AtWall,
            Location::Middle,
            Location::OnWall,
            Location::OnFloor,
            Location::Alone,
            Location::ByOddment,
            rng.choose(&[Location::Kitchen, Location::Bathroom, Location::Bedroom]),
        ];
        let place = || {
            let worth_saying =
                |place: Location| place != Location::OnFloor || object.size.max() < 0.8 || object.kind == Kind::Rug;
            rng.choose_optional(
                &places
                    .into_iter()
                    .filter(|&place| facts.is_at_location(subject, place) == Truth::Yes && worth_saying(place))
                    .collect::<Vec<_>>(),
            )
        };
        match rng.uniform_integer(0, 99) {
            0..=18 => self.sample_attribute(subject).map(Condition::Is),
            19..=27 if has_distractors || rng.bernoulli(0.6) => {
                let superlatives = [
                    Superlative::Big,
                    Superlative::Big,
                    Superlative::Small,
                    Superlative::Small,
                    Superlative::Tall,
                    Superlative::Low,
                    Superlative::Long,
                ];
                let superlative = if object.mounted && rng.bernoulli(0.3) {
                    rng.choose(&[Superlative::Upper, Superlative::Lower])
                } else {
                    rng.choose(&superlatives)
                };
                let superlative = if self.count_class_members(subject) == 3 && rng.bernoulli(0.25) {
                    Superlative::Central
                } else {
                    superlative
                };
                (has_distractors || is_plausible(superlative, object.size)).then_some(Condition::Most(superlative))
            }
            28..=38 => place().map(Condition::In),
            39..=46 => {
                let pair = || self.sample_neighbour(subject).zip(self.sample_neighbour(subject));
                let (first, second) =
                    (0..12).find_map(|_| pair().filter(|&(a, b)| facts.is_between(subject, a, b) == Truth::Yes))?;
                if facts.objects[first].class == facts.objects[second].class {
                    let both = Phrase::from_noun(Noun::from_object(&facts.objects[first]));
                    return Some(Condition::Between(both.clone(), both));
                }
                Some(Condition::Between(
                    self.sample_anchor_phrase(first, false),
                    self.sample_anchor_phrase(second, false),
                ))
            }
            47..=49 if has_distractors => {
                let distractor =
                    self.sample_subject(|other| other != subject && facts.objects[other].class == object.class)?;
                match self.sample_condition(distractor, false)? {
                    Condition::Is(quality) if !matches!(quality, Attribute::Bare | Attribute::Cluttered) => {
                        Some(Condition::IsNot(quality))
                    }
                    Condition::In(place) if !matches!(place, Location::Alone | Location::ByOddment) => {
                        Some(Condition::NotIn(place))
                    }
                    Condition::Linked(
                        link @ (Relation::Near
                        | Relation::NextTo
                        | Relation::On
                        | Relation::Under
                        | Relation::At
                        | Relation::Bearing),
                        anchor_phrase,
                    ) => Some(Condition::NotLinked(link, anchor_phrase)),
                    _ => None,
                }
            }
            _ => self.sample_relation(subject, may_nest),
        }
    }

    /// Samples an `Aside`: a modifier that cannot be verified from the scan.
    pub fn sample_unverifiable_modifier(&self) -> Aside {
        #[rustfmt::skip]
        const OFTEN_MISSED: &[Kind] = &[
            Kind::Window, Kind::Door, Kind::Picture, Kind::Tv, Kind::Monitor, Kind::Mirror, Kind::Radiator, Kind::Clock,
            Kind::TableLamp, Kind::TrashCan, Kind::Backpack, Kind::Whiteboard, Kind::Towel, Kind::Shelf, Kind::Curtain,
            Kind::SmallPlant, Kind::Box, Kind::Printer, Kind::Laptop, Kind::Shoes, Kind::Rug, Kind::Cabinet,
        ];
        let missed = Noun::sample(self.rng, self.rng.choose(OFTEN_MISSED));
        let unseen = if Phrase::from_noun(missed).find_matches(self.facts).is_empty() { 4.0 } else { 0.0 };
        self.rng.choose_weighted(&[
            (2.0, Aside::Epithet),
            (3.5, Aside::Detail),
            (2.0, Aside::UnknownLandmark),
            (unseen, Aside::UnseenLandmark(missed)),
        ])
    }

    fn sample_attribute(&self, subject: usize) -> Option<Attribute> {
        let object = &self.facts.objects[subject];
        let shaped = if matches!(object.class, "table" | "ottoman" | "stool" | "trash can") { 4.0 } else { 0.0 };
        let mut qualities = vec![
            (2.5, Attribute::Wooden),
            (0.9, Attribute::Dark),
            (0.4, Attribute::Light),
            (shaped * 2.0, Attribute::Round),
            (shaped * 0.7, Attribute::Square),
            (shaped * 0.4, Attribute::Rectangular),
        ];
        qualities.extend(object.appearance.colour.map(|name| (8.0, Attribute::Colour(name))));
        qualities.extend(
            [Attribute::Metal, Attribute::Plastic, Attribute::Leather, Attribute::Padded, Attribute::Patterned]
                .map(|material| (0.8, material)),
        );
        if object.kind.is_table() {
            qualities.extend([(1.0, Attribute::Bare), (3.5, Attribute::Cluttered)]);
        }
        qualities.retain(|&(weight, quality)| {
            object.class != "person" && weight > 0.0 && self.facts.has_attribute(subject, quality) == Truth::Yes
        });
        (!qualities.is_empty()).then(|| self.rng.choose_weighted(&qualities))
    }

    /// Returns an object's sampling weight as an anchor, which is higher for large objects and those without
    /// distractors.
    fn compute_salience(&self, index: usize) -> f32 {
        let object = &self.facts.objects[index];
        let boost = if matches!(object.class, "door" | "window") { 1.6 } else { 1.0 };
        let min_size = if object.kind == Kind::Clutter { 0.5 } else { 0.0 };
        object.size.max().clamp(min_size, 1.3).powf(1.5) * boost / self.count_class_members(index) as f32
    }

    fn sample_neighbour(&self, subject: usize) -> Option<usize> {
        let objects = self.facts.objects;
        let near = (0..objects.len()).filter(|&other| {
            self.facts.is_named(other)
                && objects[other].class != objects[subject].class
                && self.facts.compute_gap(subject, other) < 1.5
                && objects[subject].support != Some(other)
                && objects[other].support != Some(subject)
        });
        let choices: Vec<_> = near.map(|other| (self.compute_salience(other), other)).collect();
        (!choices.is_empty()).then(|| self.rng.choose_weighted(&choices))
    }

    fn sample_relation(&self, subject: usize, may_nest: bool) -> Option<Condition> {
        let (facts, has_distractors) = (self.facts, self.count_class_members(subject) > 1);
        let mut choices = Vec::new();
        for other in (0..facts.objects.len()).filter(|&other| other != subject && facts.is_named(other)) {
            let (salience, gap) = (self.compute_salience(other), facts.compute_gap(subject, other));
            for &(weight, link) in RELATIONS {
                let weight = match link {
                    Relation::Nearest if gap < 3.0 => weight * salience * if has_distractors { 1.0 } else { 0.05 },
                    Relation::Nearest if has_distractors && facts.is_open_vocabulary => weight * salience * 0.5,
                    Relation::Farthest | Relation::FarFrom if has_distractors && gap > 1.5 => weight * salience * 0.6,
                    Relation::Nearest | Relation::Farthest | Relation::FarFrom => continue,
                    _ if facts.has_relation(subject, link, other) != Truth::Yes => continue,
                    Relation::AtEnd if !facts.objects[subject].kind.is_seat() => weight * 0.15,
                    Relation::On | Relation::Bearing | Relation::At | Relation::AtEnd => weight,
                    _ => weight * salience / (0.6 + gap),
                };
                choices.push((weight, (link, other)));
            }
        }
        let (link, other) = (!choices.is_empty()).then(|| self.rng.choose_weighted(&choices))?;
        let anchor_phrase = self.sample_anchor_phrase(other, may_nest);
        // An anchor of the subject's own class requires a distinguishing condition.
        anchor_phrase
            .find_matches(facts)
            .iter()
            .all(|fit| fit.0 != subject)
            .then_some(Condition::Linked(link, anchor_phrase))
    }

    /// Samples a phrase for an anchor, usually with a condition if it has distractors.
    fn sample_anchor_phrase(&self, index: usize, may_nest: bool) -> Phrase {
        let (rng, has_distractors) = (self.rng, self.count_class_members(index) > 1);
        let bare = Phrase::from_noun(Noun::sample_for_object(rng, &self.facts.objects[index]));
        let condition = match rng.uniform(0.0, 1.0) {
            draw if has_distractors && may_nest && draw < 0.3 => {
                self.sample_condition(index, false).filter(|condition| {
                    !matches!(
                        condition,
                        Condition::Between(..)
                            | Condition::Linked(Relation::Farthest | Relation::FarFrom, _)
                            | Condition::NotLinked(..)
                            | Condition::NotIn(_)
                            | Condition::IsNot(_)
                    )
                })
            }
            draw if draw < if has_distractors { 0.4 } else { 0.14 } => self.sample_attribute(index).map(Condition::Is),
            _ => None,
        };
        let matches_anchor = |phrase: &Phrase| phrase.find_matches(self.facts).contains(&(index, Truth::Yes));
        let narrowed = condition.map(|condition| bare.clone().with_condition(condition));
        narrowed
            .into_iter()
            .chain([bare])
            .find(matches_anchor)
            .unwrap_or_else(|| Phrase::from_noun(Noun::from_object(&self.facts.objects[index])))
    }
}

/// Whether `superlative` is plausible for an object of `size` that has no distractor to compare with.
fn is_plausible(superlative: Superlative, size: V3) -> bool {
    match superlative {
        Superlative::Big => size.max() > 1.4,
        Superlative::Small => size.max() < 0.7,
        Superlative::Tall => size.z > 1.5,
        Superlative::Long => size.x > 1.7 && size.x > 2.0 * size.y,
        Superlative::Low => size.z < 0.55 && size.x > 0.7,
        Superlative::Upper | Superlative::Lower | Superlative::Central => false,
    }
}
