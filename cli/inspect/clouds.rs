//! Statistics of one topic's clouds, before and after their tf transform, and whether they form a usable map.

use std::collections::{BTreeSet, VecDeque};

use groundcap_engine::{CloudMode, Parameters, ScanDiagnostics, is_sensor_view};
use groundcap_formats::bag::Topic;
use groundcap_scene::messages::{Header, Message, PointCloud2};
use groundcap_scene::{Scan, TransformBuffer};
use serde::Serialize;

use super::contents::Contents;
use super::frames::Frames;
use super::{MapReport, Row};

/// The maximum number of clouds that are queued for their transform.
const MAX_QUEUED_CLOUDS: usize = 32;
/// The approximate number of sensor clouds that are merged and evaluated as a map.
const SAMPLED_CLOUD_COUNT: u64 = 32;
const MAX_FRAMES_LISTED: usize = 16;

pub struct CloudInspector<'a> {
    topic: &'a Topic,
    tree: &'a Frames,
    parameters: &'a Parameters,
    frames: BTreeSet<String>,
    stored: Contents,
    /// The number of decoded clouds, and the first decoding error.
    decoded_count: u64,
    decode_error: Option<String>,
    queue: VecDeque<(Header, Scan)>,
    placed: TransformedClouds,
    missing_transform: Option<String>,
    /// The number of clouds classified as single frames of a moving sensor.
    view_count: u64,
    /// The positions and colours that are evaluated as a map.
    sample: (Vec<[f64; 3]>, Vec<[u8; 3]>),
}

/// The clouds in the target frame or, without a transform to it, in the root frame of their tf tree.
#[derive(Default, Serialize)]
struct TransformedClouds {
    frame: String,
    clouds: u64,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize)]
pub struct CloudReport {
    frames: BTreeSet<String>,
    #[serde(flatten)]
    stored: Contents,
    placed: TransformedClouds,
    #[serde(flatten)]
    map_report: MapReport,
}

impl<'a> CloudInspector<'a> {
    pub fn new(topic: &'a Topic, tree: &'a Frames, parameters: &'a Parameters) -> Self {
        let (frames, stored, decoded_count, decode_error, queue, placed, missing_transform, view_count, sample) =
            Default::default();
        Self {
            topic,
            tree,
            parameters,
            frames,
            stored,
            decoded_count,
            decode_error,
            queue,
            placed,
            missing_transform,
            view_count,
            sample,
        }
    }

    pub fn add(&mut self, message: &[u8]) {
        let decode = || {
            let cloud = PointCloud2::from_cdr(message)?;
            anyhow::Ok((cloud.to_scan()?, cloud.header))
        };
        let (scan, header) = match decode() {
            Ok(decoded) => decoded,
            Err(error) => {
                self.decode_error.get_or_insert(error.to_string());
                return;
            }
        };
        if self.decoded_count == 0 {
            let (frame, target) = (&header.frame_id, &self.parameters.target_frame);
            self.placed.frame =
                if self.tree.are_connected(frame, target) { target } else { self.tree.find_root(frame) }.into();
        }
        if self.frames.len() < MAX_FRAMES_LISTED {
            self.frames.insert(header.frame_id.clone());
        }
        self.decoded_count += 1;
        self.stored.add(&scan, |position| position);
        if self.queue.len() == MAX_QUEUED_CLOUDS {
            self.queue.pop_front();
        }
        self.queue.push_back((header, scan));
    }

    /// Processes the queued clouds whose transform is available.
    pub fn process_queue(&mut self, transforms: &TransformBuffer) {
        for (header, scan) in std::mem::take(&mut self.queue) {
            match transforms.lookup(&self.placed.frame, &header.frame_id, header.stamp) {
                Ok(pose) => {
                    let transform = |position: [f64; 3]| pose.transform_point(&position.into()).into();
                    self.placed.contents.add(&scan, transform);
                    let parameters = Parameters { target_frame: self.placed.frame.clone(), ..self.parameters.clone() };
                    let is_sensor_cloud =
                        self.topic.messages > 1 && is_sensor_view(transforms, &parameters, &header, &scan);
                    self.view_count += u64::from(is_sensor_cloud);
                    self.add_to_sample(&scan, is_sensor_cloud, transform);
                    self.placed.clouds += 1;
                }
                Err(error) => {
                    self.missing_transform = Some(error.to_string());
                    self.queue.push_back((header, scan));
                }
            }
        }
    }

    fn add_to_sample(&mut self, scan: &Scan, is_sensor_cloud: bool, transform: impl Fn([f64; 3]) -> [f64; 3]) {
        if !is_sensor_cloud && self.parameters.cloud_mode == CloudMode::Replace {
            self.sample = Default::default();
        } else if !self.placed.clouds.is_multiple_of(self.topic.messages.div_ceil(SAMPLED_CLOUD_COUNT)) {
            return;
        }
        let max_range = if is_sensor_cloud { self.parameters.max_range } else { f64::INFINITY };
        let is_near =
            |position: &[f64; 3]| position.iter().map(|value| value * value).sum::<f64>() <= max_range * max_range;
        for (index, position) in scan.positions().enumerate().filter(|(_, position)| is_near(position)) {
            self.sample.0.push(transform(position));
            self.sample.1.extend(scan.cloud.colours.as_ref().map(|colours| colours[index]));
        }
    }

    pub fn into_report(self) -> CloudReport {
        let mut warnings = self.collect_warnings();
        let (positions, colours) = self.sample;
        let colours = Some(colours).filter(|colours| colours.len() == positions.len());
        let in_frame = Parameters { target_frame: self.placed.frame.clone(), ..self.parameters.clone() };
        let diagnostics = (self.placed.clouds > 0 && in_frame.validate().is_ok()).then(|| {
            let diagnostics = ScanDiagnostics::new(&Scan::from_doubles(&positions, colours), &in_frame);
            diagnostics.map_err(|error| warnings.push(error.to_string())).ok()
        });
        let mut map_report = MapReport::new(diagnostics.flatten(), positions.len(), warnings);
        map_report.usable &= self.placed.frame == self.parameters.target_frame;
        CloudReport { frames: self.frames, stored: self.stored, placed: self.placed, map_report }
    }

    fn collect_warnings(&self) -> Vec<String> {
        let Parameters { target_frame, robot_frame, .. } = self.parameters;
        let (total, output_frame) = (self.topic.messages, &self.placed.frame);
        let decode_warning = self
            .decode_error
            .iter()
            .map(|error| format!("{} of {total} clouds cannot be read: {error}", total - self.decoded_count));
        let mut warnings: Vec<String> = decode_warning.collect();
        let Some(frame) = self.frames.first() else { return warnings };
        if output_frame != target_frame {
            let is_upright =
                Parameters { target_frame: output_frame.clone(), ..Parameters::default() }.validate().is_ok();
            let other = if is_upright {
                format!(", or pass -p target_frame:={output_frame} if its z points up")
            } else {
                String::new()
            };
            warnings.push(format!(
                "no transform joins the frame {frame:?} to {target_frame:?}; record /tf and /tf_static{other}"
            ));
        } else if !self.tree.are_connected(robot_frame, target_frame) {
            warnings.push(format!(
                "no transform joins the frame {robot_frame:?} to {target_frame:?}, so \"on your left\" and \
                 \"the nearest\" cannot be answered; pass -p robot_frame:=FRAME"
            ));
        }
        if let Some(cause) = self.missing_transform.as_ref().filter(|_| self.placed.clouds < self.decoded_count) {
            warnings.push(format!(
                "{} of {total} clouds cannot be transformed: {cause}",
                self.decoded_count - self.placed.clouds
            ));
        }
        if self.view_count > 1 && self.parameters.cloud_mode == CloudMode::Replace {
            warnings.push(format!(
                "each cloud on {} is one view of a moving sensor, and replaces the last; \
                 to fuse them into a map, pass -p cloud_mode:=accumulate",
                self.topic.name
            ));
        }
        warnings
    }
}

impl CloudReport {
    pub fn to_rows(&self) -> Vec<Row> {
        let TransformedClouds { frame, contents, .. } = &self.placed;
        let frames = ("frame", Some(Vec::from_iter(self.frames.iter().cloned()).join(", ")));
        let is_moved = !self.frames.contains(frame);
        let placed = contents.format_bounds().filter(|_| is_moved).map(|bounds| format!("{bounds} in {frame}"));
        [frames]
            .into_iter()
            .chain(self.stored.to_rows())
            .chain([("placed", placed)])
            .chain(self.map_report.to_rows())
            .collect()
    }
}
