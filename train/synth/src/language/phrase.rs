//! The semantics of a referring expression, and the objects that match it.

use super::facts::{Facts, Truth};
use super::nouns::Noun;

/// A unary predicate of an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribute {
    Colour(usize),
    Wooden,
    Dark,
    Light,
    Round,
    Square,
    Rectangular,
    /// The object supports no items.
    Bare,
    /// The object supports unlabelled items.
    Cluttered,
    Metal,
    Plastic,
    Leather,
    Padded,
    Patterned,
}

/// A predicate of an object relative to its distractors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Superlative {
    Big,
    Small,
    Tall,
    Low,
    Long,
    Upper,
    Lower,
    /// Central among the other objects of its class.
    Central,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    Corner,
    AtWall,
    Middle,
    OnWall,
    OnFloor,
    Alone,
    Kitchen,
    Bathroom,
    Bedroom,
    /// Next to a large unlabelled item.
    ByOddment,
}

/// A relation to one anchor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Near,
    NextTo,
    Nearest,
    Farthest,
    FarFrom,
    On,
    /// The object supports the anchor.
    Bearing,
    Above,
    Under,
    /// The object is a seat at the anchor, which is a table.
    At,
    /// The object is a table, and the anchor is a seat at it.
    Seating,
    AtEnd,
    InFront,
    Behind,
    Facing,
    /// From the viewpoint of a person facing an anchor whose back is against a wall.
    LeftOf,
    RightOf,
}

/// A modifier that cannot be verified from the scan, and therefore excludes no object.
#[derive(Clone, Copy)]
pub enum Aside {
    /// A word such as "old" or "nice".
    Epithet,
    /// A small part of the object, or its purpose.
    Detail,
    /// An anchor that has no class.
    UnknownLandmark,
    /// An anchor of a kind that scans often omit, and that is absent from this scan.
    UnseenLandmark(&'static Noun),
}

#[derive(Clone)]
pub enum Condition {
    Is(Attribute),
    IsNot(Attribute),
    Most(Superlative),
    In(Location),
    NotIn(Location),
    Linked(Relation, Phrase),
    NotLinked(Relation, Phrase),
    Between(Phrase, Phrase),
    Aside(Aside),
}

/// A noun with conditions, which filter its matches in order.
#[derive(Clone)]
pub struct Phrase {
    pub noun: &'static Noun,
    pub conditions: Vec<Condition>,
}

/// The indices of the objects that may match, each with its truth value.
pub type Matches = Vec<(usize, Truth)>;

impl Phrase {
    pub fn from_noun(noun: &'static Noun) -> Self {
        Self { noun, conditions: Vec::new() }
    }

    pub fn with_condition(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Returns the matching objects. Loose matches of the noun count only if the room has no exact match; otherwise
    /// they make an empty result doubtful.
    pub fn find_matches(&self, facts: &Facts) -> Matches {
        let members = |tier: usize| -> Matches {
            (0..facts.objects.len())
                .filter(|&index| self.noun.match_object(&facts.objects[index])[tier])
                .map(|index| (index, Truth::Yes))
                .collect()
        };
        let narrow = |fits: Matches| {
            self.conditions.iter().fold(fits, |fits, condition| condition.apply_to_matches(facts, fits))
        };
        let doubted = |fits: Matches| fits.into_iter().map(|(index, _)| (index, Truth::Doubtful)).collect::<Matches>();
        let exact = members(0);
        let has_exact = !exact.is_empty();
        let mut fits = narrow(exact);
        if fits.is_empty() {
            fits = narrow(members(1));
            let compares = self.conditions.iter().any(|condition| {
                matches!(condition, Condition::Most(_) | Condition::Linked(Relation::Nearest | Relation::Farthest, _))
            });
            if has_exact && compares {
                fits = doubted(fits);
            }
        }
        if fits.is_empty() { doubted(narrow(members(2))) } else { fits }
    }

    /// Returns the candidates of the phrase's last comparison, such as "largest" or "next to".
    pub fn find_candidates(&self, facts: &Facts) -> Matches {
        use Relation::*;
        let is_comparison = |condition: &Condition| {
            matches!(
                condition,
                Condition::Most(_) | Condition::Linked(Near | NextTo | LeftOf | RightOf | Nearest | Farthest, _)
            )
        };
        let mut phrase = self.clone();
        if let Some(index) = phrase.conditions.iter().rposition(is_comparison) {
            phrase.conditions.remove(index);
        }
        phrase.find_matches(facts)
    }

    /// Returns the matching objects, or `None` if any match is doubtful.
    pub fn resolve_targets(&self, facts: &Facts) -> Option<Vec<usize>> {
        self.find_matches(facts).into_iter().map(|(index, truth)| (truth == Truth::Yes).then_some(index)).collect()
    }

    /// Returns the anchor objects of this phrase when it refers to `subject`.
    pub fn find_anchors(&self, facts: &Facts, subject: Option<usize>) -> Vec<usize> {
        let mut anchors = Vec::new();
        for condition in &self.conditions {
            let (anchor_candidates, link) = match condition {
                Condition::Linked(link, anchor_phrase) => (vec![anchor_phrase], Some(*link)),
                Condition::NotLinked(_, anchor_phrase) => (vec![anchor_phrase], None),
                Condition::Between(first, second) => (vec![first, second], None),
                _ => continue,
            };
            for anchor_phrase in anchor_candidates {
                let rank = |other: usize| {
                    let holds =
                        subject.zip(link).map(|(subject, link)| facts.has_relation(subject, link, other).negate());
                    (holds, subject.map(|subject| facts.compute_distance(subject, other).to_bits()))
                };
                let others = anchor_phrase
                    .find_matches(facts)
                    .into_iter()
                    .map(|fit| fit.0)
                    .filter(|other| Some(*other) != subject && !anchors.contains(other));
                if let Some(anchor) = others.min_by_key(|&other| rank(other)) {
                    anchors.push(anchor);
                    anchors.extend(anchor_phrase.find_anchors(facts, Some(anchor)));
                }
            }
        }
        anchors
    }
}

fn filter_matches(fits: Matches, test: impl Fn(usize) -> Truth) -> Matches {
    fits.into_iter().map(|(index, truth)| (index, truth.min(test(index)))).filter(|fit| fit.1 != Truth::No).collect()
}

/// Keeps the object with the minimum `score`. Those within `tie` of it also match, and those within `margin` are
/// doubtful.
fn filter_by_min_score(fits: Matches, [tie, margin]: [f32; 2], score: impl Fn(usize) -> f32) -> Matches {
    let least = |surely: bool| {
        fits.iter().filter(|fit| !surely || fit.1 == Truth::Yes).map(|fit| score(fit.0)).fold(f32::MAX, f32::min)
    };
    let (min_possible, min_certain) = (least(false), least(true));
    filter_matches(fits, |index| {
        Truth::from_flags(score(index) <= min_possible + tie, score(index) - margin <= min_certain)
    })
}

impl Condition {
    fn apply_to_matches(&self, facts: &Facts, fits: Matches) -> Matches {
        if fits.is_empty() {
            return fits;
        }
        let linked = |index: usize, link: Relation, anchor_candidates: &Matches| {
            let others = anchor_candidates.iter().filter(|other| other.0 != index);
            others.map(|&(other, truth)| truth.min(facts.has_relation(index, link, other))).max().unwrap_or(Truth::No)
        };
        match self {
            Self::Is(quality) => filter_matches(fits, |index| facts.has_attribute(index, *quality)),
            Self::IsNot(quality) => filter_matches(fits, |index| facts.has_attribute(index, *quality).negate()),
            Self::In(place) => filter_matches(fits, |index| facts.is_at_location(index, *place)),
            Self::NotIn(place) => filter_matches(fits, |index| facts.is_at_location(index, *place).negate()),
            Self::Aside(_) => fits,
            Self::Most(superlative) => {
                filter_by_min_score(fits, [0.0, 0.22], |index| -superlative.compute_superlative_score(facts, index))
            }
            Self::NotLinked(link, anchor_phrase) => {
                let anchor_candidates = anchor_phrase.find_matches(facts);
                filter_matches(fits, |index| linked(index, *link, &anchor_candidates).negate())
            }
            Self::Between(first, second) => {
                let (first, second) = (first.find_matches(facts), second.find_matches(facts));
                let pairs =
                    || first.iter().flat_map(|a| second.iter().map(move |b| (a, b))).filter(|(a, b)| a.0 != b.0);
                filter_matches(fits, |index| {
                    let others = pairs().filter(|(a, b)| a.0 != index && b.0 != index);
                    others.map(|(a, b)| a.1.min(b.1).min(facts.is_between(index, a.0, b.0))).max().unwrap_or(Truth::No)
                })
            }
            Self::Linked(link, anchor_phrase) => {
                let anchor_candidates = anchor_phrase.find_matches(facts);
                let distance = |index: usize| {
                    anchor_candidates
                        .iter()
                        .filter(|other| other.0 != index)
                        .map(|other| facts.compute_distance(index, other.0))
                        .fold(99.0, f32::min)
                };
                let definite = Truth::from_flags(matches!(anchor_candidates[..], [(_, Truth::Yes)]), true);
                match link {
                    Relation::Nearest => filter_by_min_score(filter_matches(fits, |_| definite), [0.0, 0.25], distance),
                    Relation::Farthest => {
                        filter_by_min_score(filter_matches(fits, |_| definite), [0.0, 0.3], |index| -distance(index))
                    }
                    Relation::FarFrom => {
                        filter_matches(fits, |index| linked(index, *link, &anchor_candidates).min(definite))
                    }
                    // "Near" also matches the nearest candidate, if no other is within the distance margin.
                    Relation::Near | Relation::NextTo | Relation::LeftOf | Relation::RightOf => filter_by_min_score(
                        filter_matches(fits, |index| linked(index, *link, &anchor_candidates)),
                        [0.1, 0.32],
                        distance,
                    ),
                    _ => filter_matches(fits, |index| linked(index, *link, &anchor_candidates)),
                }
            }
        }
    }
}

impl Superlative {
    /// Returns the compared quantity, scaled so that a difference of 0.22 is significant.
    fn compute_superlative_score(self, facts: &Facts, index: usize) -> f32 {
        let object = &facts.objects[index];
        let size = if object.partial { object.bounds.size() } else { object.size };
        let bulk = size.map(|side| side.max(0.15)).product().ln() * 0.6;
        match self {
            Self::Big => bulk,
            Self::Small => -bulk,
            Self::Tall => size.z.ln(),
            Self::Low => -size.z.ln(),
            Self::Long => size.xy().max().ln(),
            Self::Upper => object.bounds.low.z * 0.6,
            Self::Lower => -object.bounds.low.z * 0.6,
            Self::Central => {
                let others = facts.objects.iter().filter(|other| other.class == object.class);
                -0.5 * others.map(|other| (other.bounds.centre() - object.bounds.centre()).norm()).fold(0.0, f32::max)
            }
        }
    }
}
