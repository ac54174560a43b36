//! Parses bearings, which are relative to the robot's pose. The model has no pose input, so they are removed from the
//! phrase.

use super::words::{DETERMINERS, VIEWPOINTS, WordList};

/// A direction or distance relative to the robot. "My" and "your" both refer to the robot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bearing {
    Left,
    Right,
    Ahead,
    Behind,
    Nearest,
    Farthest,
}

/// In a longer phrase, a viewpoint at any index overrides the robot's.
const MAX_WORD_COUNT: usize = 8;
const ROBOT_PRONOUNS: WordList = WordList::new("me you us here the_robot");
const POSSESSIVES: WordList = WordList::new("my your our the_robots");
/// The relations that precede one of [`ROBOT_PRONOUNS`].
const RELATIONS: [(Bearing, WordList); 6] = [
    (Bearing::Left, WordList::new("left_of")),
    (Bearing::Right, WordList::new("right_of")),
    (Bearing::Ahead, WordList::new("in_front_of ahead_of")),
    (Bearing::Behind, WordList::new("behind")),
    (Bearing::Nearest, WordList::new("nearest_to closest_to nearest closest next_to close_to near beside")),
    (Bearing::Farthest, WordList::new("farthest_from furthest_from farthest_away_from furthest_away_from far_from")),
];
/// The sides that follow one of [`POSSESSIVES`].
const SIDES: [(Bearing, WordList); 2] = [
    (Bearing::Left, WordList::new("left left_side left_hand_side")),
    (Bearing::Right, WordList::new("right right_side right_hand_side")),
];
const EXTREMES: [(Bearing, WordList); 3] = [
    (Bearing::Ahead, WordList::new("straight_ahead")),
    (Bearing::Nearest, WordList::new("nearest closest nearer closer")),
    (Bearing::Farthest, WordList::new("farthest furthest farther further")),
];
const LEAD_INS: WordList = WordList::new("on to at on_the to_the that_is which_is thats just right directly");

impl Bearing {
    /// Removes the words of a bearing from a phrase.
    pub fn extract(words: &mut Vec<String>) -> Option<Self> {
        if VIEWPOINTS.match_prefix(words).is_some()
            || (words.len() > MAX_WORD_COUNT && VIEWPOINTS.find(words).is_some())
        {
            return None;
        }
        let (bearing, mut start, end) = (0..words.len()).find_map(|start| {
            let (bearing, length) =
                Self::match_robot_relation(&words[start..]).or_else(|| Self::match_extreme(words, start))?;
            Some((bearing, start, start + length))
        })?;
        while let Some(length) = LEAD_INS.match_suffix(&words[..start]) {
            start -= length;
        }
        words.drain(start..end);
        // Removes the trailing "to you" of "the nearest chair to you".
        if let Some(length) = ROBOT_PRONOUNS.match_suffix(words)
            && let Some(link) = WordList::new("to from").match_suffix(&words[..words.len() - length])
        {
            words.truncate(words.len() - length - link);
        }
        Some(bearing)
    }

    /// Returns the bearing's wording for a reply.
    pub fn to_spoken(self) -> &'static str {
        match self {
            Self::Left => "on my left",
            Self::Right => "on my right",
            Self::Ahead => "in front of me",
            Self::Behind => "behind me",
            Self::Nearest => "nearest to me",
            Self::Farthest => "farthest from me",
        }
    }

    fn match_robot_relation(words: &[String]) -> Option<(Self, usize)> {
        let match_pair = |first: WordList, second: WordList| {
            let length = first.match_prefix(words)?;
            Some(length + second.match_prefix(&words[length..])?)
        };
        let relation =
            RELATIONS.into_iter().find_map(|(bearing, list)| Some((bearing, match_pair(list, ROBOT_PRONOUNS)?)));
        // "On the left" at the end of a phrase is relative to the robot.
        let match_final = |list: WordList| {
            let length = WordList::new("on_the to_the").match_prefix(words)?;
            list.covers(&words[length..]).then_some(words.len())
        };
        let implicit = SIDES.into_iter().find_map(|(bearing, list)| Some((bearing, match_final(list)?)));
        relation
            .or(implicit)
            .or_else(|| SIDES.into_iter().find_map(|(bearing, list)| Some((bearing, match_pair(POSSESSIVES, list)?))))
    }

    /// Matches "the nearest chair", but neither "the nearest chair to the door" nor "the chair nearest the door".
    fn match_extreme(words: &[String], start: usize) -> Option<(Self, usize)> {
        let (bearing, length) =
            EXTREMES.into_iter().find_map(|(bearing, list)| Some((bearing, list.match_prefix(&words[start..])?)))?;
        let rest = &words[start + length..];
        let leads = start == DETERMINERS.match_prefix(words).unwrap_or(0);
        let is_anchor = |index: usize| {
            let follows_next = index > 0 && matches!(rest[index - 1].as_str(), "next" | "close");
            matches!(rest[index].as_str(), "to" | "from")
                && !follows_next
                && ROBOT_PRONOUNS.match_prefix(&rest[index + 1..]).is_none()
        };
        let has_anchor = (0..rest.len()).any(is_anchor) || rest.first().is_some_and(|word| DETERMINERS.contains(word));
        (rest.is_empty() || (leads && !has_anchor)).then_some((bearing, length))
    }
}
