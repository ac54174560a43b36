//! Surface realisation: converts phrases to the text of a spoken or written command.

use std::cell::RefCell;
use std::fmt::Debug;

use super::facts::Facts;
use super::phrase::{Aside, Attribute, Condition, Location, Phrase, Relation};
use super::wording::{UNKNOWN, WORDING};
use crate::Split;
use crate::colour::COLOURS;
use crate::kinds::Kind;
use crate::rng::SharedRng;

/// The probability that the held-out split uses a held-out noun or relation word. Its sentence frames are always held
/// out.
const HELD_OUT_PROBABILITY: f32 = 0.3;

pub struct SurfaceRealiser<'a> {
    pub rng: &'a SharedRng,
    pub facts: &'a Facts<'a>,
    pub split: Split,
    /// Whether to use only common words and the simplest sentence frames.
    pub plain: bool,
    /// Each name that has been realised, with its phrase if it can match an object. A command's head comes last.
    pub mentions: RefCell<Vec<(&'static str, Option<Phrase>)>>,
}

/// A realised phrase: the words up to the noun, and each postmodifier.
struct Parts {
    head: String,
    tails: Vec<String>,
}

pub fn add_indefinite_article(words: &str) -> String {
    let plural = words.ends_with('s') && !words.ends_with("ss");
    let article = if words.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
    format!("{} {words}", if plural { "some" } else { article })
}

fn pluralise(words: &str) -> String {
    match words {
        _ if words.ends_with('s') => words.into(),
        _ if words.ends_with("shelf") => words.replace("shelf", "shelves"),
        _ if words.ends_with("ch") || words.ends_with('x') => format!("{words}es"),
        _ => format!("{words}s"),
    }
}

impl SurfaceRealiser<'_> {
    fn sample_word(&self, key: &str) -> &'static str {
        WORDING[key].sample(self.rng, self.split, HELD_OUT_PROBABILITY, self.plain)
    }

    fn sample_word_for_meaning(&self, meaning: impl Debug) -> &'static str {
        self.sample_word(&format!("{meaning:?}"))
    }

    fn fill_template(&self, key: &str, thing: &str) -> String {
        WORDING[key].sample(self.rng, self.split, 1.0, self.plain).replace("{}", thing)
    }

    fn sample_adjective(&self, quality: Attribute) -> &'static str {
        match quality {
            Attribute::Colour(name) => self.sample_word(COLOURS[name]),
            _ => self.sample_word_for_meaning(quality),
        }
    }

    fn record_mention(&self, name: &'static str, phrase: Option<&Phrase>) -> &'static str {
        self.mentions.borrow_mut().push((name, phrase.cloned()));
        name
    }

    /// Samples a name from the word list `key`, for an item without a box.
    fn sample_unboxed_name(&self, key: &str) -> &'static str {
        let name = self.sample_word(key);
        self.record_mention(name.rsplit(' ').next().unwrap_or(name), None);
        name
    }

    fn realise_plural(&self, phrase: &Phrase) -> String {
        pluralise(self.record_mention(phrase.noun.names.trained[0], Some(phrase)))
    }

    fn realise_anchor(&self, phrase: &Phrase, indefinitely: f32) -> String {
        let Parts { head, tails } = self.realise_parts(phrase, None);
        let head = if self.rng.bernoulli(indefinitely) {
            add_indefinite_article(&head)
        } else {
            self.rng.choose_between(0.05, head.clone(), format!("the {head}"))
        };
        [vec![head], tails].concat().join(" ")
    }

    fn realise_relation(&self, phrase: &Phrase, link: Relation, anchor_phrase: &Phrase) -> String {
        let wording = match link {
            Relation::On if phrase.noun.exact == [Kind::Sink] => self.sample_word("In"),
            Relation::InFront if anchor_phrase.noun.exact[0] == Kind::Bed => self.sample_word("AtFoot"),
            _ => self.sample_word_for_meaning(link),
        };
        let indefinitely = match link {
            Relation::Bearing | Relation::Seating => 0.5,
            Relation::Nearest | Relation::Farthest | Relation::FarFrom => 0.0,
            _ => 0.08,
        };
        let plural_probability = match link {
            Relation::Seating => 0.6,
            Relation::Near
            | Relation::NextTo
            | Relation::Above
            | Relation::Under
            | Relation::Bearing
            | Relation::Behind => 0.15,
            _ => 0.0,
        };
        if anchor_phrase.conditions.is_empty()
            && self.rng.bernoulli(plural_probability)
            && anchor_phrase.find_matches(self.facts).len() > 1
        {
            let names = self.realise_plural(anchor_phrase);
            let wording = if link == Relation::Seating { self.sample_word("surrounded") } else { wording };
            return wording.replace("{}", &self.rng.choose_between(0.7, format!("the {names}"), names));
        }
        wording.replace("{}", &self.realise_anchor(anchor_phrase, indefinitely))
    }

    fn sample_detail(&self, kind: Kind) -> &'static str {
        let key =
            kind.class().map(|class| format!("detail of {class}")).filter(|key| WORDING.contains_key(key.as_str()));
        self.sample_word(key.as_deref().filter(|_| self.rng.bernoulli(0.75)).unwrap_or("detail"))
    }

    /// Realises a generic proximity relation to an item called `name`.
    fn realise_proximity(&self, name: &'static str) -> String {
        self.record_mention(name, None);
        let link = self.rng.choose(&[
            Relation::Near,
            Relation::Near,
            Relation::NextTo,
            Relation::NextTo,
            Relation::Nearest,
            Relation::Under,
        ]);
        let link = self.rng.choose_between(
            0.25,
            self.rng.choose(&[Relation::LeftOf, Relation::RightOf, Relation::Facing, Relation::InFront]),
            link,
        );
        self.sample_word_for_meaning(link)
            .replace("{}", &self.rng.choose_between(0.15, add_indefinite_article(name), format!("the {name}")))
    }

    fn realise_parts(&self, phrase: &Phrase, name: Option<&'static str>) -> Parts {
        let (mut adjectives, mut tails) = (Vec::new(), Vec::new());
        for condition in &phrase.conditions {
            match condition {
                Condition::Is(Attribute::Bare) if self.rng.bernoulli(0.5) => adjectives.push("empty"),
                Condition::Is(Attribute::Bare) => tails.push(self.sample_word("Bare").into()),
                Condition::Is(Attribute::Cluttered) => {
                    tails.push(self.sample_word("Bearing").replace("{}", self.sample_unboxed_name("trinkets")))
                }
                Condition::In(Location::ByOddment) => {
                    tails.push(self.sample_word("NextTo").replace("{}", self.sample_unboxed_name("oddments")))
                }
                Condition::Is(quality) => adjectives.push(self.sample_adjective(*quality)),
                Condition::Aside(Aside::Epithet) => adjectives.insert(0, self.sample_word("Epithet")),
                Condition::Aside(Aside::Detail) => tails.push(self.sample_detail(phrase.noun.exact[0]).into()),
                Condition::Aside(Aside::UnknownLandmark) => {
                    tails.push(self.realise_proximity(self.sample_unknown_name()))
                }
                Condition::Aside(Aside::UnseenLandmark(noun)) => tails.push(self.realise_proximity(noun.names.sample(
                    self.rng,
                    self.split,
                    HELD_OUT_PROBABILITY,
                    self.plain,
                ))),
                Condition::Most(superlative) => adjectives.insert(0, self.sample_word_for_meaning(superlative)),
                Condition::IsNot(quality) => {
                    tails.push(format!("{} {}", self.sample_word("not"), self.sample_adjective(*quality)))
                }
                Condition::In(place) => tails.push(self.sample_word_for_meaning(place).into()),
                Condition::NotIn(place) => {
                    tails.push(format!("{} {}", self.sample_word("not"), self.sample_word_for_meaning(place)))
                }
                Condition::Linked(link @ (Relation::Nearest | Relation::Farthest), anchor_phrase)
                    if tails.is_empty() && self.rng.bernoulli(0.2) =>
                {
                    let (words, preposition) = if *link == Relation::Nearest {
                        (["closest", "nearest"], "to")
                    } else {
                        (["farthest", "furthest"], "from")
                    };
                    adjectives.insert(0, self.rng.choose(&words));
                    tails.push(format!("{preposition} {}", self.realise_anchor(anchor_phrase, 0.0)));
                }
                Condition::Linked(link, anchor_phrase) => {
                    tails.push(self.realise_relation(phrase, *link, anchor_phrase))
                }
                Condition::NotLinked(Relation::Bearing, anchor_phrase) => {
                    tails.push(self.sample_word("without").replace("{}", &self.realise_anchor(anchor_phrase, 0.7)))
                }
                Condition::NotLinked(link, anchor_phrase) => {
                    let relation = WORDING[format!("{link:?}").as_str()].trained[self.rng.uniform_integer(0, 2)];
                    tails.push(format!(
                        "{} {}",
                        self.sample_word("not"),
                        relation.replace("{}", &self.realise_anchor(anchor_phrase, 0.15))
                    ));
                }
                Condition::Between(first, second) => {
                    let both = if std::ptr::eq(first.noun, second.noun)
                        && first.conditions.len() + second.conditions.len() == 0
                    {
                        format!("{} {}", self.rng.choose(&["the", "two", "the two"]), self.realise_plural(first))
                    } else {
                        format!("{} and {}", self.realise_anchor(first, 0.05), self.realise_anchor(second, 0.05))
                    };
                    tails.push(self.sample_word("Between").replace("{}", &both));
                }
            }
        }
        // After an anchor, "with a lamp on it" would be parsed as a modifier of the anchor.
        tails.sort_by_key(|tail| is_predicate(tail));
        let sample_name = || phrase.noun.names.sample(self.rng, self.split, HELD_OUT_PROBABILITY, self.plain);
        adjectives.push(self.record_mention(name.unwrap_or_else(sample_name), name.is_none().then_some(phrase)));
        Parts { head: adjectives.join(" "), tails }
    }

    /// Realises a short command. `name` replaces the phrase's noun.
    pub fn realise_command(&self, phrase: &Phrase, name: Option<&'static str>, several: bool) -> String {
        let rng = self.rng;
        let Parts { head, mut tails } = self.realise_parts(phrase, name);
        if phrase.noun.is_purpose() && name.is_none() {
            return self.add_recognition_errors(self.fill_template("purpose", &[vec![head], tails].concat().join(" ")));
        }
        if self.plain {
            let thing = if rng.bernoulli(if several { 0.4 } else { 0.05 }) {
                add_indefinite_article(&head)
            } else {
                format!("the {head}")
            };
            return self.fill_template("command", &[vec![thing], tails].concat().join(" "));
        }
        if let [tail] = &tails[..]
            && is_predicate(tail)
            && self.split == Split::Train
            && rng.bernoulli(0.08)
        {
            return self.add_recognition_errors(match rng.uniform_integer(0, 3) {
                0 => format!("{tail} there is {}", add_indefinite_article(&head)),
                1 => self.fill_template("command", &format!("the {head} the one {tail}")),
                _ => format!("{}{head} {} {tail}", rng.choose(&["the ", ""]), self.sample_word("copula")),
            });
        }
        for (index, tail) in tails.iter_mut().filter(|tail| is_predicate(tail)).enumerate() {
            if index > 0 {
                *tail = format!("{} {tail}", rng.choose(&["and", "and", "and", "that is"]));
            } else if rng.bernoulli(0.12) {
                *tail = format!("{} {tail}", self.sample_word("relative"));
            }
        }
        let head = match rng.uniform_integer(0, 19) {
            0..=4 if several => {
                format!("{} {}", rng.choose(&["the", "all the", "all", "one of the"]), pluralise(&head))
            }
            5..=8 if several => rng.choose_between(0.3, format!("any {head}"), add_indefinite_article(&head)),
            0 => add_indefinite_article(&head),
            1 | 2 => head,
            3 if rng.bernoulli(0.5) => format!("{} {head}", rng.choose(&["my", "that", "our"])),
            _ => format!("the {head}"),
        };
        let mut text = self.fill_template("command", &[vec![head], tails].concat().join(" "));
        if rng.bernoulli(0.13) {
            text = format!("{} {text}", self.sample_word("opener"));
        }
        if rng.bernoulli(0.07) {
            text = format!("{text} {}", self.sample_word("closer"));
        }
        self.add_recognition_errors(text)
    }

    /// Realises a written description of several sentences.
    pub fn realise_description(&self, phrase: &Phrase) -> String {
        let rng = self.rng;
        // Some conditions get a separate sentence with the anchor as its subject: "there is a lamp on it".
        let reversal = |link: Relation| format!("{link:?} reversed");
        let (mut kept, mut reversed) = (Phrase::from_noun(phrase.noun), String::new());
        for condition in &phrase.conditions {
            match condition {
                Condition::Linked(link, anchor_phrase)
                    if WORDING.contains_key(&*reversal(*link)) && rng.bernoulli(0.3) =>
                {
                    let sentence = self.sample_word(&reversal(*link));
                    reversed += &format!(". {}", sentence.replace("{}", &self.realise_anchor(anchor_phrase, 0.7)));
                }
                Condition::Is(quality @ Attribute::Colour(_)) if rng.bernoulli(0.15) => {
                    reversed +=
                        &format!(". {}", self.sample_word("coloured").replace("{}", self.sample_adjective(*quality)));
                }
                _ => kept.conditions.push(condition.clone()),
            }
        }
        let Parts { head, tails } = self.realise_parts(&kept, None);
        if let Some((_, head_phrase)) = self.mentions.borrow_mut().last_mut() {
            *head_phrase = Some(phrase.clone());
        }
        let mut text = self
            .fill_template("statement", &rng.choose_between(0.7, add_indefinite_article(&head), format!("the {head}")));
        for tail in tails {
            text += &if is_predicate(&tail) {
                let subject = rng.choose_between(
                    0.15,
                    format!("the {} is", phrase.noun.names.trained[0]),
                    self.sample_word("pronoun").into(),
                );
                let starts_sentence = ["it", "you", "the", "this"].iter().any(|start| subject.starts_with(start));
                format!("{} {subject} {tail}", if starts_sentence { rng.choose(&[".", ".", ",", ""]) } else { "" })
            } else if let Some(had) = tail.strip_prefix("with ").filter(|_| rng.bernoulli(0.5)) {
                format!(". {} {had}", self.sample_word("possession"))
            } else {
                format!(" {tail}")
            };
        }
        text + &reversed
    }

    pub fn sample_unknown_name(&self) -> &'static str {
        let topic = &UNKNOWN[self.rng.uniform_integer(0, UNKNOWN.len() - 1)];
        self.rng.choose(if self.split == Split::Train { &topic.trained } else { &topic.held_out })
    }

    /// Randomly adds a speech recognition error: a substituted word, or a dropped or repeated article.
    fn add_recognition_errors(&self, text: String) -> String {
        if !self.rng.bernoulli(0.12) {
            return text;
        }
        let mut words: Vec<&str> = text.split(' ').collect();
        let index = self.rng.uniform_integer(0, words.len() - 1);
        let slips = WORDING["slips"].trained.iter().filter_map(|slip| slip.split_once('>'));
        let heard: Vec<&str> = slips.filter(|slip| slip.0 == words[index]).map(|slip| slip.1).collect();
        if words[index] == "the" && self.rng.bernoulli(0.6) {
            words.splice(index..=index, self.rng.choose_between(0.3, vec!["the", "the"], Vec::new()));
        } else if let Some(slip) = self.rng.choose_optional(&heard) {
            words[index] = slip;
        }
        words.join(" ")
    }
}

/// Whether `tail` is grammatical after "it is".
fn is_predicate(tail: &str) -> bool {
    !["with", "that", "which", "but", "to ", "from ", "lacking"].iter().any(|start| tail.starts_with(start))
        || ["to the side", "to the left", "to the right"].iter().any(|start| tail.starts_with(start))
}
