//! Samples the commands of a room, and keeps only those with an unambiguous ground truth.

use std::sync::LazyLock;

use groundcap_scene::labels::LabelledCommand;

use super::facts::Facts;
use super::nouns::{Noun, sample_open_class};
use super::phrase::{Attribute, Condition, Location, Matches, Phrase, Relation};
use super::speech::SurfaceRealiser;
use crate::Split;
use crate::colour::COLOURS;
use crate::kinds::Kind;
use crate::rng::SharedRng;

/// The fraction of commands with simple wording, such as "go to the red chair next to the door".
const PLAIN_PROBABILITY: f32 = 0.45;
/// The fraction of the other commands that include an `Aside`, which cannot be verified from the scan.
const ASIDE_PROBABILITY: f32 = 0.3;
/// The maximum number of phrases sampled for one target before another target is selected.
const MAX_ATTEMPTS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum CommandType {
    /// The target is the only object of its class.
    Only,
    /// The target has distractors.
    OneOfSeveral,
    Several,
    AbsentClass,
    FalseCondition,
    UnknownWord,
}

pub(super) struct CommandSampler<'a> {
    pub rng: &'a SharedRng,
    pub facts: &'a Facts<'a>,
    realiser: SurfaceRealiser<'a>,
}

/// A command with its noun phrases, the head first.
pub struct Command {
    pub labelled: LabelledCommand,
    mentions: Vec<(&'static str, Option<Phrase>)>,
}

impl Command {
    /// Yields the name of each noun phrase, the objects that it refers to, and its [`Phrase::find_candidates`].
    pub fn iter_mentions(&self, facts: &Facts) -> impl Iterator<Item = (&'static str, [Matches; 2])> {
        let resolve = |phrase: &Phrase| [phrase.find_matches(facts), phrase.find_candidates(facts)];
        self.mentions.iter().map(move |(name, phrase)| (*name, phrase.as_ref().map(resolve).unwrap_or_default()))
    }
}

pub fn sample_commands(rng: &SharedRng, facts: &Facts, split: Split, max_commands: usize) -> Vec<LabelledCommand> {
    sample_annotated_commands(rng, facts, split, max_commands).into_iter().map(|command| command.labelled).collect()
}

pub fn sample_annotated_commands(rng: &SharedRng, facts: &Facts, split: Split, max_commands: usize) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    for _ in 0..max_commands {
        let aim = rng.choose_weighted(&[
            (27.0, CommandType::Only),
            (47.0, CommandType::OneOfSeveral),
            (8.0, CommandType::Several),
            (10.0, CommandType::AbsentClass),
            (8.5, CommandType::FalseCondition),
            (6.0, CommandType::UnknownWord),
        ]);
        let sampler = CommandSampler {
            rng,
            facts,
            realiser: SurfaceRealiser {
                rng,
                facts,
                split,
                plain: rng.bernoulli(PLAIN_PROBABILITY),
                mentions: Default::default(),
            },
        };
        let annotate = |labelled| {
            let mut mentions = sampler.realiser.mentions.take();
            mentions.rotate_right(1);
            Command { labelled, mentions }
        };
        let is_new = |command: &Command| commands.iter().all(|other| other.labelled.text != command.labelled.text);
        let command = [aim; 8]
            .into_iter()
            .chain([CommandType::Only; 2])
            .find_map(|aim| sampler.sample_command(aim).map(annotate).filter(is_new));
        commands.extend(command);
    }
    commands
}

impl CommandSampler<'_> {
    pub fn count_class_members(&self, index: usize) -> usize {
        self.facts.objects.iter().filter(|other| other.class == self.facts.objects[index].class).count()
    }

    /// Samples a target. Weights are normalised per class, so that frequent classes do not dominate.
    pub fn sample_subject(&self, suits: impl Fn(usize) -> bool) -> Option<usize> {
        let weight = |index: usize| {
            self.facts.objects[index].kind.get_target_weight() / (self.count_class_members(index) as f32).powf(0.7)
        };
        let choices: Vec<_> = (0..self.facts.objects.len())
            .filter(|&index| self.facts.is_named(index) && suits(index))
            .map(|index| (weight(index), index))
            .collect();
        (!choices.is_empty()).then(|| self.rng.choose_weighted(&choices))
    }

    fn sample_command(&self, aim: CommandType) -> Option<LabelledCommand> {
        let (rng, facts) = (self.rng, self.facts);
        let subject = self.sample_subject(|index| match aim {
            CommandType::Only => self.count_class_members(index) == 1,
            CommandType::OneOfSeveral | CommandType::Several => self.count_class_members(index) > 1,
            _ => true,
        })?;
        if aim == CommandType::OneOfSeveral && !rng.bernoulli(facts.objects[subject].kind.get_target_weight() / 2.0) {
            return None;
        }
        if aim == CommandType::UnknownWord {
            let phrase = self.sample_true_phrase(subject, rng.choose(&[0, 0, 1]))?;
            let text = self.realiser.realise_command(&phrase, Some(self.realiser.sample_unknown_name()), false);
            let anchors = to_ids(&phrase.find_anchors(facts, Some(subject)));
            return Some(LabelledCommand { text, anchors, ..LabelledCommand::default() });
        }
        let long = aim != CommandType::Several && !self.realiser.plain && rng.bernoulli(0.25);
        let length = match aim {
            _ if long => rng.choose(&[1, 2, 2, 3, 3]),
            CommandType::OneOfSeveral => rng.choose_weighted(&[(0.5, 0), (7.5, 1), (2.0, 2)]),
            CommandType::FalseCondition => rng.choose_weighted(&[(5.0, 1), (1.0, 2)]),
            _ => rng.choose_weighted(&[(3.5, 0), (4.5, 1), (2.0, 2)]),
        };
        let (mut phrase, answer) = (0..MAX_ATTEMPTS).find_map(|_| {
            let phrase = match aim {
                CommandType::AbsentClass => self.sample_absent_phrase(subject, length)?,
                CommandType::FalseCondition => self.sample_false_phrase(subject, length)?,
                _ => self.sample_true_phrase(subject, length)?,
            };
            let answer = phrase.resolve_targets(facts)?;
            let suits = match aim {
                CommandType::Only | CommandType::OneOfSeveral => answer == [subject],
                CommandType::Several => answer.len() > 1 && answer.contains(&subject),
                _ => answer.is_empty(),
            };
            suits.then_some((phrase, answer))
        })?;
        if !self.realiser.plain && !phrase.noun.is_purpose() && rng.bernoulli(ASIDE_PROBABILITY) {
            phrase.conditions.push(Condition::Aside(self.sample_unverifiable_modifier()));
        }
        let target = (!answer.is_empty()).then_some(subject);
        let kind = if aim == CommandType::AbsentClass { phrase.noun.exact[0] } else { facts.objects[subject].kind };
        let written = long && !phrase.noun.is_purpose();
        Some(LabelledCommand {
            text: if written {
                self.realiser.realise_description(&phrase)
            } else {
                self.realiser.realise_command(&phrase, None, answer.len() > 1)
            },
            target: target.map(|index| index as u32),
            also: to_ids(&answer.into_iter().filter(|&index| index != subject).collect::<Vec<_>>()),
            anchors: to_ids(&phrase.find_anchors(facts, target)),
            class: kind.class().map(String::from),
            unique: target.is_some_and(|index| self.count_class_members(index) == 1),
        })
    }

    /// Samples a phrase for `subject` with `length` conditions that are true of it.
    fn sample_true_phrase(&self, subject: usize, length: usize) -> Option<Phrase> {
        let kind = self.facts.objects[subject].kind;
        if let Some(purpose) = Noun::sample_purpose(self.rng, kind).filter(|_| length == 0 && self.rng.bernoulli(0.1)) {
            return Some(Phrase::from_noun(purpose));
        }
        let mut conditions: Vec<Condition> = Vec::new();
        for _ in 0..length {
            let is_new = |new: &Condition| !conditions.iter().any(|old| is_redundant(old, new));
            conditions
                .push((0..6).find_map(|_| {
                    self.sample_condition(subject, length == 1 && !self.realiser.plain).filter(is_new)
                })?);
        }
        let clauses = conditions.iter().filter(|condition| !matches!(condition, Condition::Is(_) | Condition::Most(_)));
        if self.realiser.plain && clauses.count() > 1 {
            return None;
        }
        // Superlatives compare only the objects that satisfy the other conditions.
        conditions.sort_by_key(|condition| match condition {
            Condition::Is(_) => 0,
            Condition::Most(_) => 3,
            Condition::Linked(Relation::Near | Relation::NextTo | Relation::Nearest | Relation::Farthest, _) => 2,
            _ => 1,
        });
        Some(Phrase { noun: Noun::sample_for_object(self.rng, &self.facts.objects[subject]), conditions })
    }

    /// Samples a phrase for a class that is absent from the room, using the conditions of `subject`.
    fn sample_absent_phrase(&self, subject: usize, length: usize) -> Option<Phrase> {
        static WEIGHTS: LazyLock<Vec<(f32, Kind)>> = LazyLock::new(|| {
            let named = Kind::LABELLED.iter().filter(|kind| !kind.is_unnamed());
            let count_siblings =
                |kind: Kind| named.clone().filter(|other| other.class() == kind.class()).count() as f32;
            named.clone().map(|&kind| (kind.get_target_weight() / count_siblings(kind), kind)).collect()
        });
        let kind = self.rng.choose_weighted(&WEIGHTS);
        let purpose = Noun::sample_purpose(self.rng, kind).filter(|_| length == 0 && self.rng.bernoulli(0.1));
        let noun = if self.facts.is_open_vocabulary && self.rng.bernoulli(0.35) {
            Noun::from_open_class(sample_open_class(self.rng, Some(self.facts.objects[subject].class)))
        } else {
            purpose.unwrap_or_else(|| Noun::sample(self.rng, kind))
        };
        Phrase::from_noun(noun)
            .find_matches(self.facts)
            .is_empty()
            .then_some(Phrase { noun, ..self.sample_true_phrase(subject, length)? })
    }

    /// Samples a phrase with the class of `subject` and a false condition: a wrong colour, an absent bulky anchor, or a
    /// condition of another object.
    fn sample_false_phrase(&self, subject: usize, length: usize) -> Option<Phrase> {
        let rng = self.rng;
        let condition = match rng.uniform_integer(0, 9) {
            0..=3 => Condition::Is(Attribute::Colour(rng.uniform_integer(0, COLOURS.len() - 1))),
            4 => Condition::Linked(
                rng.choose(&[Relation::Near, Relation::NextTo]),
                self.sample_absent_phrase(subject, 0)
                    .filter(|phrase| !phrase.noun.is_purpose() && phrase.noun.exact[0].is_bulky())?,
            ),
            _ => self.sample_condition(self.sample_subject(|other| other != subject)?, false)?,
        };
        let phrase = self.sample_true_phrase(subject, length - 1)?;
        let is_sensible =
            !phrase.noun.is_purpose() && !phrase.conditions.iter().any(|old| is_redundant(old, &condition));
        let kind = self.facts.objects[subject].kind;
        let is_own_class = |anchor_phrase: &Phrase| anchor_phrase.noun.get_class() == self.facts.objects[subject].class;
        let suits_class = match &condition {
            Condition::Linked(_, anchor_phrase) if is_own_class(anchor_phrase) => false,
            Condition::Between(first, second) => !is_own_class(first) && !is_own_class(second),
            Condition::Is(_) if kind.class() == Some("person") => false,
            Condition::Linked(Relation::At | Relation::AtEnd, _) => kind.is_seat(),
            Condition::Linked(Relation::Seating | Relation::Bearing, _)
            | Condition::Is(Attribute::Round | Attribute::Square | Attribute::Rectangular | Attribute::Bare) => {
                kind.is_table()
            }
            Condition::Is(quality) => {
                matches!(quality, Attribute::Colour(_) | Attribute::Wooden | Attribute::Dark | Attribute::Light)
            }
            Condition::In(place) => {
                !matches!(place, Location::Kitchen | Location::Bathroom | Location::Bedroom | Location::ByOddment)
            }
            Condition::NotLinked(..) | Condition::NotIn(_) | Condition::IsNot(_) => false,
            _ => true,
        };
        (is_sensible && suits_class).then(|| phrase.with_condition(condition))
    }
}

fn to_ids(indices: &[usize]) -> Vec<u32> {
    indices.iter().map(|&index| index as u32).collect()
}

/// Whether the two conditions are semantically redundant.
fn is_redundant(old: &Condition, new: &Condition) -> bool {
    match (old, new) {
        (Condition::Linked(a, first), Condition::Linked(b, second)) => {
            a == b || first.noun.get_class() == second.noun.get_class()
        }
        (Condition::Is(Attribute::Colour(_)), Condition::Is(Attribute::Colour(_))) => true,
        (Condition::Is(a), Condition::Is(b)) => a == b,
        _ => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}
