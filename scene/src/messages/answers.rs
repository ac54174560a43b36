//! `groundcap_msgs`. The `.msg` files document the fields.
//!
//! Three coordinates are arrays here: in CDR they are the bytes of a `Point`, and in JSON a list.

use serde::{Deserialize, Serialize, Serializer};

use super::Header;

messages! {
    Object {
        id: u32,
        label: String,
        score: f32,
        center: [f64; 3],
        size: [f64; 3],
        yaw: f64,
        description: String,
    }

    ObjectArray = "groundcap_msgs/msg/ObjectArray" {
        header: Header,
        objects: Vec<Object>,
    }

    #[derive(Copy)]
    Goal {
        position: [f64; 3],
        yaw: f64,
    }

    Answer = "groundcap_msgs/msg/Answer" {
        header: Header,
        command: String,
        status: Status,
        reply: String,
        candidates: Vec<Object>,
        has_goal: bool,
        goal: Goal,
        intent: Intent,
        should_move: bool,
    }
}

/// Declares an enum that is serialised as a string in both CDR and JSON.
macro_rules! string_enum {
    ($(#[$attribute:meta])* $name:ident { $($(#[$variant_attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name { $($(#[$variant_attribute])* $variant,)* }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(name: String) -> Result<Self, String> {
                match name.as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("unknown {} {name:?}", stringify!($name).to_lowercase())),
                }
            }
        }
    };
}

string_enum! {
    /// The result of a command.
    Status {
        Found = "found",
        Ambiguous = "ambiguous",
        NotFound = "not_found",
        NoScene = "no_scene",
        NotACommand = "not_a_command",
        #[default]
        Error = "error",
    }
}

string_enum! {
    /// The intent of a command.
    Intent {
        Go = "go",
        Find = "find",
        Question = "question",
        Teach = "teach",
        Stop = "stop",
        #[default]
        Other = "other",
    }
}
