//! The engine's input and output ROS 2 messages, as serde structs with their fields in `.msg` order.
//!
//! The layouts are those of both Humble and Jazzy. [`Message::to_cdr`] serialises a message for a topic or a bag.

use byteorder::{BigEndian, LittleEndian};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Declares message structs with public fields. A struct with `= "package/msg/Name"` also implements [`Message`].
macro_rules! messages {
    ($(
        $(#[$attribute:meta])*
        $name:ident $(= $type_name:literal)? { $($(#[$field_attribute:meta])* $field:ident: $kind:ty,)* }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $name { $($(#[$field_attribute])* pub $field: $kind,)* }

        $(impl $crate::messages::Message for $name { const TYPE_NAME: &'static str = $type_name; })?
    )*};
}

mod answers;
mod diagnostics;
mod geometry;
mod markers;
mod navigation;
mod sensors;
mod standard;
mod vision;

pub use answers::*;
pub use diagnostics::*;
pub use geometry::*;
pub use markers::*;
pub use navigation::*;
pub use sensors::*;
pub use standard::*;
pub use vision::*;

/// The second byte of the four-byte CDR encapsulation header.
const BIG_ENDIAN: u8 = 0;
const LITTLE_ENDIAN: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum CdrError {
    #[error("the {0} message does not start with a plain CDR header")]
    Header(&'static str),
    #[error("the {0} message is malformed: {1}")]
    Fields(&'static str, cdr_encoding::Error),
}

/// A message type that can be published on a topic.
pub trait Message: Serialize + DeserializeOwned {
    /// The ROS type name, such as `std_msgs/msg/String`.
    const TYPE_NAME: &'static str;

    fn to_cdr(&self) -> Result<Vec<u8>, CdrError> {
        let mut bytes = vec![0, LITTLE_ENDIAN, 0, 0];
        cdr_encoding::to_writer::<_, LittleEndian, _>(&mut bytes, self)
            .map_err(|error| CdrError::Fields(Self::TYPE_NAME, error))?;
        Ok(bytes)
    }

    fn from_cdr(bytes: &[u8]) -> Result<Self, CdrError> {
        let decoded = match bytes {
            [0, LITTLE_ENDIAN, _, _, fields @ ..] => cdr_encoding::from_bytes::<_, LittleEndian>(fields),
            [0, BIG_ENDIAN, _, _, fields @ ..] => cdr_encoding::from_bytes::<_, BigEndian>(fields),
            _ => return Err(CdrError::Header(Self::TYPE_NAME)),
        };
        decoded.map(|(message, _)| message).map_err(|error| CdrError::Fields(Self::TYPE_NAME, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_matches_standard_cdr_in_both_byte_orders() {
        let text = Text { data: "hi".into() };
        assert_eq!(text.to_cdr().unwrap(), b"\0\x01\0\0\x03\0\0\0hi\0");
        assert_eq!(Text::from_cdr(b"\0\0\0\0\0\0\0\x03hi\0\0").unwrap(), text);
    }

    #[test]
    fn every_truncated_message_is_an_error() {
        let field = PointField { name: "x".into(), offset: 0, datatype: PointField::FLOAT32, count: 1 };
        let cloud = PointCloud2 { fields: vec![field], data: vec![7; 12], ..Default::default() };
        let bytes = cloud.to_cdr().unwrap();
        assert_eq!(PointCloud2::from_cdr(&bytes).unwrap(), cloud);
        assert!((0..bytes.len()).all(|length| PointCloud2::from_cdr(&bytes[..length]).is_err()));
    }

    #[test]
    fn positive_and_negative_times_round_trip_through_nanoseconds() {
        for nanos in [0, 1, -1, 1_700_000_000_123_456_789] {
            assert_eq!(Time::from_nanos(nanos).nanos(), nanos);
        }
    }
}
