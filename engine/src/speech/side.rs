//! The side of an object that a motion command specifies: "the front of the cabinet", "behind the sofa".

use super::words::{DETERMINERS, WordList};

/// Parts of an object, each followed by "of". Those without a [`Side`] can be approached from any side.
const PARTS: [(Option<Side>, WordList); 6] = [
    (Some(Side::Front), WordList::new("front front_side")),
    (Some(Side::Back), WordList::new("back back_side rear")),
    (
        Some(Side::Left),
        WordList::new("left left_side left_hand_side left_end left_corner left_edge far_left left_part leftmost_part"),
    ),
    (
        Some(Side::Right),
        WordList::new(
            "right right_side right_hand_side right_end right_corner right_edge far_right right_part rightmost_part",
        ),
    ),
    (Some(Side::End), WordList::new("end")),
    (None, WordList::new("side edge middle center centre")),
];
/// Parts that the map cannot locate.
const UNSUPPORTED_PARTS: WordList = WordList::new(
    "foot head corner top bottom other_side opposite_side far_side near_side other_end opposite_end far_end near_end \
     far_corner near_corner",
);

/// Left and right are those of a person who faces the object's front.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Front,
    Back,
    Left,
    Right,
    /// Either short side.
    End,
}

/// The requested goal position, relative to the target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Approach {
    #[default]
    Any,
    Side(Side),
    /// A part that the map cannot distinguish from the others, such as the foot of a bed.
    Unsupported,
}

impl Approach {
    /// Returns the approach that the preposition `marker` and the start of `phrase` name, and the length of that start.
    pub fn parse(marker: &[String], phrase: &[String]) -> (Self, usize) {
        let article_length = DETERMINERS.match_prefix(phrase).unwrap_or(0);
        let match_part = |list: WordList| {
            let length = article_length + list.match_prefix(&phrase[article_length..])?;
            (phrase.get(length)? == "of" && length + 1 < phrase.len()).then_some(length + 1)
        };
        let part = PARTS.iter().find_map(|&(side, list)| Some((side.map_or(Self::Any, Self::Side), match_part(list)?)));
        part.or_else(|| Some((Self::Unsupported, match_part(UNSUPPORTED_PARTS)?))).unwrap_or_else(|| {
            let sides = [
                (Side::Front, WordList::new("in_front_of infront_of")),
                (Side::Back, WordList::new("behind")),
                (Side::Left, WordList::new("left_of")),
                (Side::Right, WordList::new("right_of")),
            ];
            let side = sides.iter().find(|(_, list)| list.match_prefix(marker).is_some());
            (side.map_or(Self::Any, |&(side, _)| Self::Side(side)), 0)
        })
    }
}
