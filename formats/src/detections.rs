//! Reads an external detector's boxes from JSON files.

use std::path::Path;

use groundcap_scene::messages::Object;
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, ErrorKind, files};

#[derive(Deserialize)]
struct DetectionRecord {
    #[serde(alias = "class", alias = "class_id")]
    label: String,
    #[serde(alias = "centre")]
    center: [f64; 3],
    size: [f64; 3],
    #[serde(default)]
    yaw: f64,
    #[serde(alias = "confidence")]
    score: Option<f32>,
}

/// Reads boxes from a JSON array, from JSON Lines, or from the `objects` or `detections` of a JSON object.
pub fn read_detections(path: impl AsRef<Path>) -> Result<Vec<Object>, Error> {
    files::read_file(path.as_ref(), |source| {
        let mut records = Vec::new();
        for value in serde_json::Deserializer::from_str(&source.read_text()?).into_iter::<Value>() {
            let mut value = value?;
            let list = ["objects", "detections"].into_iter().find_map(|key| value.get_mut(key).map(Value::take));
            match list.unwrap_or(value) {
                Value::Array(items) => records.extend(items),
                item => records.push(item),
            }
        }
        let convert_record = |(index, record): (usize, Value)| {
            let DetectionRecord { label, center, size, yaw, score } =
                serde_json::from_value(record).map_err(|cause| ErrorKind::Detection { number: index + 1, cause })?;
            Ok(Object { label, score: score.unwrap_or(1.0), center, size, yaw, ..Object::default() })
        };
        records.into_iter().enumerate().map(convert_record).collect()
    })
}
