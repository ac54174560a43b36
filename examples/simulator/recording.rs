//! Records a top-down view of the demo, and renders it as an animated SVG or an HTML page with playback controls.

use std::collections::BTreeMap;
use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use groundcap_scene::messages::{Marker, MarkerArray, Object};
use groundcap_scene::{OrientedBox, Scan};
use image::{ImageFormat, Rgba, RgbaImage};

use crate::floor_grid::{FloorGrid, RESOLUTION};

const PAGE: &str = include_str!("replay.html");
/// The width and height of the floor plan, in pixels.
const PLAN_SIZE: [f64; 2] = [720.0, 480.0];
const LABEL_SIZE: [f64; 2] = [58.0, 12.0];
const CAPTION_HEIGHT: f64 = 76.0;
const CAPTION_LINE_LENGTH: usize = 84;
/// The pose sampling period. This and `READING_TIME` are in seconds of replay time.
const POSE_PERIOD: f64 = 0.08;
const READING_TIME: f64 = 1.0;
/// Points above this height would occlude the floor. A pixel is redrawn when its maximum z grows by `MIN_HEIGHT_GAIN`.
const MAX_DRAWN_HEIGHT: f64 = 1.9;
const MIN_HEIGHT_GAIN: f64 = 0.1;
/// The minimum footprint area of a labelled object, in square metres.
const MIN_LABELLED_AREA: f64 = 0.45;

/// An SVG element, and the times between which it is visible.
struct TimedElement {
    svg: String,
    start_time: f64,
    end_time: Option<f64>,
}

/// The identity of an element. A newer element with the same key replaces it, and later keys are drawn on top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    MapLayer(usize),
    Object(u32),
    Path,
    Target,
    Command,
    Reply,
}

pub struct Recording {
    grid: FloorGrid,
    /// Pixels per metre.
    scale: f64,
    time: f64,
    /// The time, and the robot's x, y and heading in the image.
    poses: Vec<[f64; 4]>,
    elements: BTreeMap<Key, Vec<TimedElement>>,
    drawn_heights: Vec<f64>,
    transcript: String,
}

impl Recording {
    pub fn new(grid: FloorGrid) -> Self {
        let scale = (PLAN_SIZE[0] / grid.width as f64).min(PLAN_SIZE[1] / grid.height as f64) / RESOLUTION;
        let drawn_heights = vec![f64::MIN; grid.width * grid.height];
        let (time, poses, elements, transcript) = Default::default();
        Self { grid, scale, time, poses, elements, drawn_heights, transcript }
    }

    pub fn add_pose(&mut self, duration: f64, position: [f64; 2], yaw: f64) {
        self.time += duration;
        if self.poses.len() > 2 && self.time - self.poses[self.poses.len() - 2][0] < POSE_PERIOD {
            self.poses.pop();
        }
        let [x, y] = self.to_pixels(position);
        self.poses.push([self.time, x, y, -yaw.to_degrees()]);
    }

    pub fn add_note(&mut self, text: &str) {
        self.set_element(Key::Reply, format_caption(text, 1, "#c9ced6"));
    }

    pub fn add_command(&mut self, text: &str) {
        self.set_element(Key::Command, format_caption(&format!("> {text}"), 0, "#ffd479"));
        self.transcript +=
            &format!("<li class=\"command\" data-time=\"{:.2}\">{}</li>\n", self.time, escape_text(text));
    }

    /// Appends `text` to the transcript, and pauses the replay for a duration that grows with its length.
    pub fn add_reply(&mut self, text: &str) {
        self.add_note(text);
        self.transcript += &format!("<li data-time=\"{:.2}\">{}</li>\n", self.time, escape_text(text));
        self.time += READING_TIME * (0.6 + text.len() as f64 / 40.0);
        self.poses.extend(self.poses.last().map(|&[_, x, y, heading]| [self.time, x, y, heading]));
    }

    pub fn set_path(&mut self, path: &[[f64; 2]]) {
        let points = path.iter().step_by(3).map(|&position| self.to_pixels(position));
        let points: String = points.map(|[x, y]| format!("{x:.0},{y:.0} ")).collect();
        self.set_element(Key::Path, format!("<polyline class=\"path\" points=\"{points}\"/>"));
    }

    pub fn set_target(&mut self, array: &MarkerArray) {
        let boxes = array.markers.iter().filter(|marker| marker.kind == Marker::CUBE).map(
            |Marker { ns, pose, scale, .. }| {
                let yaw = 2.0 * pose.orientation.z.atan2(pose.orientation.w);
                self.format_box(&OrientedBox { center: pose.position.into(), size: (*scale).into(), yaw }, ns)
            },
        );
        self.set_element(Key::Target, boxes.collect());
    }

    pub fn add_map(&mut self, scan: &Scan, objects: &[Object]) {
        self.add_map_layer(scan);
        let is_removed = |key: &Key| matches!(key, Key::Object(id) if objects.iter().all(|object| object.id != *id));
        for key in self.elements.keys().copied().filter(is_removed).collect::<Vec<_>>() {
            self.set_element(key, String::new());
        }
        let mut label_positions = Vec::<[f64; 2]>::new();
        for object in objects {
            let [x, y] = self.to_pixels([object.center[0], object.center[1]]);
            let mut svg = self.format_box(&object.bounds(), "object");
            let is_overlapping =
                |other: &[f64; 2]| (other[0] - x).abs() < LABEL_SIZE[0] && (other[1] - y).abs() < LABEL_SIZE[1];
            if object.size[0] * object.size[1] >= MIN_LABELLED_AREA && !label_positions.iter().any(is_overlapping) {
                label_positions.push([x, y]);
                svg +=
                    &format!("<text class=\"label\" x=\"{x:.0}\" y=\"{y:.0}\">{}</text>", escape_text(&object.label));
            }
            self.set_element(Key::Object(object.id), svg);
        }
    }

    pub fn render_html(&self) -> String {
        // Each value is substituted once, so that its text is never parsed as a placeholder.
        let values = [self.render_svg(), format!("{:.2}", self.get_duration()), self.transcript.clone(), String::new()];
        PAGE.split("{}").zip(values).map(|(text, value)| format!("{text}{value}")).collect()
    }

    pub fn render_svg(&self) -> String {
        let ([width, plan_height], radius) = (PLAN_SIZE, 0.22 * self.scale);
        let height = plan_height + CAPTION_HEIGHT;
        let elements: String = self.elements.values().flatten().map(|element| self.format_element(element)).collect();
        let translation = self.format_motion("translate", |[_, x, y, _]| format!("{x:.0} {y:.0}"));
        let rotation = self.format_motion("rotate", |[.., heading]| format!("{heading:.0}"));
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
             font-family=\"sans-serif\" font-size=\"16\"><style>\
             image{{image-rendering:pixelated}}.object{{fill:none;stroke:#5ab0ff}}\
             .target{{fill:#33ff5955;stroke:#33ff59;stroke-width:2}}.options{{fill:#ffbf1a44;stroke:#ffbf1a;stroke-width:2}}\
             .path{{fill:none;stroke:#33ff59;stroke-width:2;stroke-dasharray:5 4}}\
             .label{{font-size:11px;text-anchor:middle;fill:#fff;stroke:#000;stroke-width:2.5;paint-order:stroke}}\
             </style><rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"#202226\"/>\n{elements}\
             <g>{translation}<g>{rotation}<path d=\"M0 0L40 -40V40z\" fill=\"#fff\" opacity=\".2\"/>\
             <circle r=\"{radius:.0}\" fill=\"#ff7043\" stroke=\"#fff\" stroke-width=\"2\"/>\
             <path d=\"M0 0H{radius:.0}\" stroke=\"#fff\" stroke-width=\"2\"/></g></g></svg>\n"
        )
    }

    /// Draws the pixels that `scan` adds to the earlier layers.
    fn add_map_layer(&mut self, scan: &Scan) {
        let (width, height) = (self.grid.width as u32, self.grid.height as u32);
        let (mut image, mut is_changed) = (RgbaImage::new(width, height), false);
        for ([x, y, z], colour) in scan.positions().zip(scan.cloud.colours.iter().flatten()) {
            if let Some(index) = self.grid.locate_cell([x, y])
                && (self.drawn_heights[index] + MIN_HEIGHT_GAIN..MAX_DRAWN_HEIGHT).contains(&z)
            {
                // Darken the floor pixels, and quantise the colours to improve compression.
                let [r, g, b] = colour.map(|value| if z < MIN_HEIGHT_GAIN { (value / 2) | 7 } else { value | 15 });
                image.put_pixel(index as u32 % width, height - 1 - index as u32 / width, Rgba([r, g, b, 255]));
                (self.drawn_heights[index], is_changed) = (z, true);
            }
        }
        let mut png = Vec::new();
        if is_changed && image.write_to(&mut Cursor::new(&mut png), ImageFormat::Png).is_ok() {
            let [x, y] = self.to_pixels([self.grid.origin[0], self.grid.origin[1] + f64::from(height) * RESOLUTION]);
            let [width, height] = [width, height].map(|cell_count| f64::from(cell_count) * RESOLUTION * self.scale);
            let svg = format!(
                "<image x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" href=\"data:image/png;base64,{}\"/>",
                STANDARD.encode(png)
            );
            self.set_element(Key::MapLayer(self.poses.len()), svg);
        }
    }

    /// Replaces the element at `key` with `svg`. An empty `svg` removes the element.
    fn set_element(&mut self, key: Key, svg: String) {
        let history = self.elements.entry(key).or_default();
        match history.last_mut().filter(|last| last.end_time.is_none()) {
            Some(last) if last.svg == svg => return,
            Some(last) => last.end_time = Some(self.time),
            None => {}
        }
        history.extend((!svg.is_empty()).then_some(TimedElement { svg, start_time: self.time, end_time: None }));
    }

    fn get_duration(&self) -> f64 {
        self.time + 2.0 * READING_TIME
    }

    fn to_pixels(&self, position: [f64; 2]) -> [f64; 2] {
        let cell_counts = [self.grid.width, self.grid.height];
        let [x, y] =
            [0, 1].map(|axis| position[axis] - self.grid.origin[axis] - cell_counts[axis] as f64 * RESOLUTION / 2.0);
        [PLAN_SIZE[0] / 2.0 + x * self.scale, PLAN_SIZE[1] / 2.0 - y * self.scale]
    }

    fn format_box(&self, bounds: &OrientedBox, class: &str) -> String {
        let (sin, cos) = bounds.yaw.sin_cos();
        let corners = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(|[u, v]| {
            let [u, v] = [u * bounds.size[0], v * bounds.size[1]];
            let [x, y] = self.to_pixels([bounds.center[0] + u * cos - v * sin, bounds.center[1] + u * sin + v * cos]);
            format!("{x:.0},{y:.0}")
        });
        format!("<polygon class=\"{class}\" points=\"{}\"/>", corners.join(" "))
    }

    fn format_element(&self, TimedElement { svg, start_time, end_time }: &TimedElement) -> String {
        let duration = self.get_duration();
        let [start, end] = [*start_time, end_time.unwrap_or(duration)].map(|time| time / duration);
        format!(
            "<g><animate attributeName=\"display\" values=\"none;inline;none\" keyTimes=\"0;{start:.4};{end:.4}\" \
             calcMode=\"discrete\" dur=\"{duration:.2}\" repeatCount=\"indefinite\"/>{svg}</g>\n"
        )
    }

    fn format_motion(&self, transform_type: &str, format_value: impl Fn([f64; 4]) -> String) -> String {
        let duration = self.get_duration();
        let poses = || self.poses.first().into_iter().chain(&self.poses).chain(self.poses.last());
        let values: Vec<String> = poses().map(|&pose| format_value(pose)).collect();
        let times: String = self.poses.iter().map(|[time, ..]| format!("{:.4};", time / duration)).collect();
        format!(
            "<animateTransform attributeName=\"transform\" type=\"{transform_type}\" values=\"{}\" \
             keyTimes=\"0;{times}1\" dur=\"{duration:.2}\" repeatCount=\"indefinite\"/>",
            values.join(";")
        )
    }
}

/// Formats `text` as SVG caption lines below the floor plan, starting at line index `first_line`.
fn format_caption(text: &str, first_line: usize, colour: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < CAPTION_LINE_LENGTH => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    let format_line = |(line, index): (&String, usize)| {
        let y = PLAN_SIZE[1] + 18.0 + 22.0 * index as f64;
        format!("<text x=\"16\" y=\"{y}\" fill=\"{colour}\">{}</text>", escape_text(line))
    };
    lines.iter().take(first_line + 1).zip(first_line..).map(format_line).collect()
}

fn escape_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ")
}
