//! The names that users have taught.

use groundcap_scene::messages::{Goal, Object};
use nalgebra::Isometry3;
use serde::{Deserialize, Serialize};

use super::tracks::{transform_object, transform_pose};
use crate::limits::{MAX_NAME_CHARACTERS, MAX_NAME_WORDS, MAX_NAMES};

/// The first id of a place.
const FIRST_PLACE_ID: u32 = 3 << 30;

/// Why a name cannot be taught or removed. Each message is a clause of a spoken reply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("a name may have at most {MAX_NAME_CHARACTERS} characters and {MAX_NAME_WORDS} words")]
    TooLong,
    #[error("I could not tell that name from the other words of a command")]
    Unusable,
    #[error("I know {MAX_NAMES} names, which is the limit")]
    TooMany,
    #[error("I know no such name")]
    UnknownName,
    #[error("my map has no object with the id {0}")]
    UnknownObject(u32),
    #[error("I do not know where I am")]
    NoRobotPose,
    #[error("that position is in no room of my map")]
    OutsideRooms,
    #[error("I have no map yet")]
    NoMap,
    #[error("pose is invalid: {0}")]
    InvalidPose(String),
    #[error("kind is {0:.40?}, expected \"object\", \"place\", \"room\" or \"remove\"")]
    InvalidKind(String),
    #[error("the change holds until the next restart, as {0}")]
    NotSaved(String),
}

/// The referent of a name, in the target frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Referent {
    /// The object with this id, as it was when it was named.
    Object(Object),
    Place(Goal),
    /// The room that contains this point.
    Room([f64; 3]),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    /// The name's original text.
    pub text: String,
    /// The token that represents the name in a parsed command.
    pub key: String,
    pub referent: Referent,
    /// Whether the name denotes a class, such as "a water cooler", and so may have several referents.
    pub is_kind: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NameChange {
    Insert(Name),
    /// Removes the name with this key.
    Remove(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names(Vec<Name>);

impl Name {
    pub fn get_object(&self) -> Option<&Object> {
        if let Referent::Object(object) = &self.referent { Some(object) } else { None }
    }

    /// Returns the id of its place, which depends only on the name. It is never `u32::MAX`.
    pub fn get_place_id(&self) -> u32 {
        FIRST_PLACE_ID + crc32fast::hash(self.key.as_bytes()) % (1 << 29)
    }
}

impl Names {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Name> {
        self.0.iter()
    }

    pub fn find_by_key<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Name> {
        self.0.iter().filter(move |name| name.key == key)
    }

    /// Returns the names of an object, newest first.
    pub fn find_by_object(&self, id: u32) -> impl Iterator<Item = &Name> {
        self.0.iter().rev().filter(move |name| name.get_object().is_some_and(|object| object.id == id))
    }

    pub fn is_room(&self, key: &str) -> bool {
        self.find_by_key(key).any(|name| matches!(name.referent, Referent::Room(_)))
    }

    pub fn is_place(&self, key: &str) -> bool {
        self.find_by_key(key).any(|name| matches!(name.referent, Referent::Place(_)))
    }

    pub fn is_kind(&self, key: &str) -> bool {
        self.find_by_key(key).any(|name| name.is_kind)
    }

    pub fn apply_change(&self, change: NameChange) -> Result<Self, NameError> {
        let mut names = self.0.clone();
        match change {
            NameChange::Insert(name) => {
                let get_id = |name: &Name| name.get_object().map(|object| object.id);
                names
                    .retain(|old| old.key != name.key || (old.is_kind && name.is_kind && get_id(old) != get_id(&name)));
                names.push(name);
            }
            NameChange::Remove(key) => {
                self.find_by_key(&key).next().ok_or(NameError::UnknownName)?;
                names.retain(|old| old.key != key);
            }
        }
        if names.len() > MAX_NAMES { Err(NameError::TooMany) } else { Ok(Self(names)) }
    }

    pub fn transform_by(&mut self, motion: &Isometry3<f64>) {
        for name in &mut self.0 {
            match &mut name.referent {
                Referent::Object(object) => transform_object(object, motion),
                Referent::Place(Goal { position, yaw }) => transform_pose(position, yaw, motion),
                Referent::Room(point) => *point = motion.transform_point(&(*point).into()).into(),
            }
        }
    }
}
