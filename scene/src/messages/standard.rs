//! `builtin_interfaces` and `std_msgs`.

const NANOS_PER_SECOND: i64 = 1_000_000_000;

messages! {
    /// `builtin_interfaces/Time`, also used for `builtin_interfaces/Duration`, which has the same fields.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    Time {
        sec: i32,
        nanosec: u32,
    }

    Header {
        stamp: Time,
        frame_id: String,
    }

    Text = "std_msgs/msg/String" {
        data: String,
    }

    #[derive(Copy)]
    Empty = "std_msgs/msg/Empty" {
        /// ROS sends one byte for a message without fields.
        filler: u8,
    }

    #[derive(Copy)]
    ColorRgba {
        r: f32,
        g: f32,
        b: f32,
        a: f32,
    }
}

impl Time {
    pub fn from_nanos(nanos: i64) -> Self {
        let sec = nanos.div_euclid(NANOS_PER_SECOND).clamp(i32::MIN.into(), i32::MAX.into());
        Self { sec: sec as i32, nanosec: nanos.rem_euclid(NANOS_PER_SECOND) as u32 }
    }

    pub fn nanos(self) -> i64 {
        i64::from(self.sec) * NANOS_PER_SECOND + i64::from(self.nanosec)
    }
}

/// The leading string of a [`Text`] or a transcription. It is read as bytes, so that invalid UTF-8 still gets an
/// answer.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Spoken(Vec<u8>);

impl super::Message for Spoken {
    const TYPE_NAME: &'static str = <Text as super::Message>::TYPE_NAME;
}

impl Spoken {
    /// The type of whisper_ros's message.
    pub const TRANSCRIPTION: &str = "whisper_msgs/msg/Transcription";

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.strip_suffix(&[0]).unwrap_or(&self.0)).into()
    }
}
