//! Raises text markers until they do not overlap, in space or in the camera of `launch/groundcap.rviz`.

use std::ops::RangeInclusive;

use groundcap_scene::messages::{Marker, MarkerArray, Vector3};
use rustc_hash::FxHashMap;

/// The orbit camera's angles in radians.
const VIEW_YAW: f64 = 4.2;
const VIEW_PITCH: f64 = 1.0;
/// The width of a character, as a fraction of the text height.
const CHARACTER_WIDTH: f64 = 0.55;
/// Lengths in metres. Text whose vertical offset would exceed its maximum is omitted.
const TEXT_GAP: f64 = 0.01;
const MAX_LABEL_RISE: f64 = 2.0;
const MAX_DESCRIPTION_RISE: f64 = 0.7;
const MIN_LEADER_LENGTH: f64 = 0.1;
const LEADER_WIDTH: f64 = 0.005;
const BUCKET_SIDE: f64 = 1.0;

#[derive(Clone, Copy)]
struct TextBox {
    center: [f64; 3],
    /// `center` along the camera's right and up axes.
    projection: [f64; 2],
    half_size: [f64; 2],
}

/// The text boxes placed so far, bucketed by their projection.
#[derive(Default)]
struct Layout(FxHashMap<[i64; 2], Vec<TextBox>>);

/// An answer's text is placed first, then the labels, then the descriptions. A raised label gets a leader line.
pub fn arrange_labels(MarkerArray { mut markers }: MarkerArray) -> MarkerArray {
    let get_priority = |marker: &Marker| ["labels", "descriptions"].iter().position(|&name| name == marker.ns);
    let mut text_indices: Vec<usize> = (0..markers.len()).collect();
    text_indices.retain(|&index| markers[index].kind == Marker::TEXT_VIEW_FACING);
    text_indices.sort_by_key(|&index| get_priority(&markers[index]));

    let (mut layout, mut leader_points, mut leaders) = (Layout::default(), Vec::new(), None);
    for index in text_indices {
        let marker = &mut markers[index];
        let max_rise = get_priority(marker).map_or(f64::INFINITY, |rank| [MAX_LABEL_RISE, MAX_DESCRIPTION_RISE][rank]);
        let Some(TextBox { center: [x, y, z], half_size, .. }) = layout.insert_text(TextBox::new(marker), max_rise)
        else {
            marker.text.clear();
            continue;
        };
        if marker.ns != "descriptions" && z - marker.pose.position.z > MIN_LEADER_LENGTH {
            leader_points.extend([marker.pose.position.z, z].map(|z| Vector3::from([x, y, z - half_size[1]])));
            leaders.get_or_insert_with(|| Marker {
                header: marker.header.clone(),
                color: marker.color,
                ..Marker::default()
            });
        }
        marker.pose.position.z = z;
    }
    markers.retain(|marker| marker.kind != Marker::TEXT_VIEW_FACING || !marker.text.is_empty());
    markers.extend(leaders.map(|marker| {
        let scale = [LEADER_WIDTH, 0.0, 0.0].into();
        Marker { ns: "leaders".into(), kind: Marker::LINE_LIST, scale, points: leader_points, ..marker }
    }));
    MarkerArray { markers }
}

impl TextBox {
    fn new(marker: &Marker) -> Self {
        let column_count = marker.text.lines().map(|line| line.chars().count()).max().unwrap_or(0);
        let size = [column_count as f64 * CHARACTER_WIDTH, marker.text.lines().count() as f64];
        let center @ [x, y, z] = marker.pose.position.into();
        let (sin, cos) = VIEW_YAW.sin_cos();
        let projection = [y * cos - x * sin, z * VIEW_PITCH.cos() - (x * cos + y * sin) * VIEW_PITCH.sin()];
        Self { center, projection, half_size: size.map(|count| count * marker.scale.z / 2.0) }
    }

    /// Returns the vertical offset that separates this box from `other`, or 0 if they do not overlap.
    fn compute_vertical_offset(&self, other: &Self) -> f64 {
        let [width, height] = [0, 1].map(|axis| self.half_size[axis] + other.half_size[axis]);
        let [right, up] = [0, 1].map(|axis| self.projection[axis] - other.projection[axis]);
        let [x, y, z] = [0, 1, 2].map(|axis| self.center[axis] - other.center[axis]);
        if right.abs() < width && up.abs() < height {
            (height - up) / VIEW_PITCH.cos() + TEXT_GAP
        } else if x * x + y * y < width * width && z.abs() < height {
            height - z + TEXT_GAP
        } else {
            0.0
        }
    }

    /// Returns the ranges of the buckets that the box intersects at any yaw.
    fn get_bucket_ranges(&self) -> [RangeInclusive<i64>; 2] {
        let extents = [self.half_size[0], self.half_size[0] + self.half_size[1]];
        let locate_bucket = |coordinate: f64| (coordinate / BUCKET_SIDE).floor() as i64;
        [0, 1].map(|axis| {
            locate_bucket(self.projection[axis] - extents[axis])..=locate_bucket(self.projection[axis] + extents[axis])
        })
    }

    fn list_buckets(&self) -> impl Iterator<Item = [i64; 2]> + use<> {
        let [columns, rows] = self.get_bucket_ranges();
        columns.flat_map(move |column| rows.clone().map(move |row| [column, row]))
    }
}

impl Layout {
    /// Returns `text` at the lowest free height, or `None` if that is more than `max_rise` above it.
    fn insert_text(&mut self, mut text: TextBox, max_rise: f64) -> Option<TextBox> {
        let max_height = text.center[2] + max_rise;
        while text.center[2] <= max_height {
            let neighbours = text.list_buckets().filter_map(|bucket| self.0.get(&bucket)).flatten();
            let rise = neighbours.map(|other| text.compute_vertical_offset(other)).fold(0.0, f64::max);
            // The second condition terminates the search if the coordinate is too large to be incremented.
            if rise == 0.0 || text.projection[1] + TEXT_GAP * TEXT_GAP == text.projection[1] {
                text.list_buckets().for_each(|bucket| self.0.entry(bucket).or_default().push(text));
                return Some(text);
            }
            text.center[2] += rise;
            text.projection[1] += rise * VIEW_PITCH.cos();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use groundcap_scene::messages::Pose;

    use super::*;

    #[test]
    fn crowded_text_does_not_overlap_and_isolated_text_stays() {
        let make_text = |namespace: &str, id: i32, position: [f64; 3]| Marker {
            ns: namespace.into(),
            id,
            kind: Marker::TEXT_VIEW_FACING,
            text: "office chair".into(),
            pose: Pose::from_position_and_yaw(position, 0.0),
            scale: [0.05, 0.0, 0.14].into(),
            ..Marker::default()
        };
        let mut markers = vec![make_text("labels", 0, [50.0, 0.0, 1.0]), make_text("labels", 1, [1e300, 0.0, 1.0])];
        for id in 2..11 {
            let position = [f64::from(id % 3) * 0.4, f64::from(id / 3) * 0.4, 1.0];
            markers.extend(["descriptions", "labels"].map(|namespace| make_text(namespace, id, position)));
        }
        let arranged = arrange_labels(MarkerArray { markers: markers.clone() }).markers;
        assert_eq!(arranged[0], markers[0]);
        assert_eq!(arranged.iter().filter(|marker| marker.ns == "labels").count(), 11);
        assert_eq!(arranged.last().unwrap().ns, "leaders");
        let boxes: Vec<_> = arranged[2..arranged.len() - 1].iter().map(TextBox::new).collect();
        for (index, text) in boxes.iter().enumerate() {
            assert!(boxes[..index].iter().all(|other| text.compute_vertical_offset(other) == 0.0));
        }
    }
}
