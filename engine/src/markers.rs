//! RViz markers for the map's objects and the last answer.

use groundcap_scene::messages::{Answer, ColorRgba, Goal, Marker, MarkerArray, Object, Pose, Status, Vector3};

/// The line length for text wrapping. It is short because older versions of RViz render spaces too wide.
const LINE_CHARACTERS: usize = 20;
const MAX_LINES: usize = 5;
const TEXT_GAP: f64 = 0.06;
const MAX_HIGHLIGHT_COUNT: usize = 200;
/// The height of the leader line under an answer's text, which keeps the text clear of its box when seen from above.
const LEADER_HEIGHT: f64 = 0.9;

#[derive(Clone, Copy)]
struct Style {
    colour: [f32; 3],
    text_colour: [f32; 3],
    line_width: f64,
    text_height: f64,
}

const WHITE: [f32; 3] = [1.0; 3];
const PLAIN: Style =
    Style { colour: [0.25, 0.55, 0.85], text_colour: [0.7, 0.9, 1.0], line_width: 0.01, text_height: 0.14 };
const DESCRIPTION: Style = Style { text_colour: WHITE, text_height: 0.08, ..PLAIN };
const LOCATION: Style =
    Style { colour: [0.75, 0.55, 0.95], text_colour: [0.85, 0.7, 1.0], line_width: 0.03, text_height: 0.3 };
const OPTION: Style = Style { colour: [1.0, 0.75, 0.1], text_colour: WHITE, line_width: 0.03, text_height: 0.18 };
const TARGET: Style = Style { colour: [0.2, 1.0, 0.35], text_colour: WHITE, line_width: 0.03, text_height: 0.22 };

/// The highlighted objects of an answer: its target, or the options of its question.
#[derive(Clone, Debug, Default)]
pub(crate) struct Highlight {
    pub objects: Vec<Object>,
    is_found: bool,
    goal: Option<Pose>,
}

impl Highlight {
    /// Highlights the objects that match a question about a set.
    pub fn for_members(members: &[Object]) -> Self {
        Self { objects: members.iter().take(MAX_HIGHLIGHT_COUNT).cloned().collect(), ..Self::default() }
    }

    /// `option_count` is the number of matching objects, if the answer is ambiguous.
    pub fn new(answer: &Answer, option_count: usize) -> Self {
        let is_found = answer.status == Status::Found;
        let objects = answer.candidates.iter().take(if is_found { 1 } else { option_count }).cloned().collect();
        Self {
            objects,
            is_found,
            goal: answer.has_goal.then(|| Pose::from_position_and_yaw(answer.goal.position, answer.goal.yaw)),
        }
    }

    pub fn get_target(&self) -> Option<&Object> {
        self.objects.first().filter(|_| self.is_found)
    }

    pub fn move_goal(&mut self, goal: Goal) {
        self.goal = Some(Pose::from_position_and_yaw(goal.position, goal.yaw));
    }
}

/// Returns a complete marker array, which starts by deleting the previous one.
/// `locations` are rooms and places, which are drawn on the floor.
pub(crate) fn build_markers(
    frame: &str,
    objects: &[Object],
    locations: &[Object],
    highlight: &Highlight,
) -> MarkerArray {
    let mut markers = vec![Marker { action: Marker::DELETEALL, ..Marker::default() }];
    let mut add_marker = |namespace: &str, id: u32, marker: Marker| {
        markers.push(Marker { ns: namespace.into(), id: id as i32, action: Marker::ADD, ..marker });
    };
    for object in objects.iter().filter(|object| highlight.objects.iter().all(|shown| shown.id != object.id)) {
        add_marker("boxes", object.id, make_outline(object, PLAIN));
        // Other descriptions would occlude a highlighted answer.
        let description =
            make_text(object, &object.description, DESCRIPTION, 0.0).filter(|_| highlight.objects.is_empty());
        description.into_iter().for_each(|marker| add_marker("descriptions", object.id, marker));
        make_text(object, &object.label, PLAIN, 0.0)
            .into_iter()
            .for_each(|marker| add_marker("labels", object.id, marker));
    }
    for (location, index) in locations.iter().zip(0..) {
        let ([x, y, z], [width, depth, height]) = (location.center, location.size);
        let footprint =
            Object { center: [x, y, z - height / 2.0 + 0.02], size: [width, depth, 0.01], ..location.clone() };
        add_marker("rooms", 2 * index, make_outline(&footprint, LOCATION));
        make_text(&footprint, &location.description, LOCATION, 0.0)
            .into_iter()
            .for_each(|marker| add_marker("rooms", 2 * index + 1, marker));
    }
    for (object, number) in highlight.objects.iter().zip(1..) {
        let (namespace, style) = if highlight.is_found { ("target", TARGET) } else { ("options", OPTION) };
        let words = if object.description.trim().is_empty() { &object.label } else { &object.description };
        let words = if highlight.is_found { words.clone() } else { format!("{number}: {words}") };
        add_marker(namespace, 3 * number, Marker { color: to_rgba(style.colour, 0.25), ..make_cube(object) });
        let mut lines = make_outline(object, style);
        lines.points.extend([0.0, LEADER_HEIGHT].map(|z| Vector3::from([0.0, 0.0, object.size[2] / 2.0 + z])));
        add_marker(namespace, 3 * number + 1, lines);
        make_text(object, &words, style, LEADER_HEIGHT)
            .into_iter()
            .for_each(|marker| add_marker(namespace, 3 * number + 2, marker));
    }
    if let Some(pose) = highlight.goal {
        let (scale, color) = ([0.45, 0.08, 0.08].into(), to_rgba(TARGET.colour, 1.0));
        add_marker("goal", 0, Marker { kind: Marker::ARROW, pose, scale, color, ..Marker::default() });
    }
    // RViz uses the latest transform for a zero stamp, so it can draw a latched array of any age.
    markers.iter_mut().for_each(|marker| marker.header.frame_id = frame.into());
    MarkerArray { markers }
}

fn make_cube(object: &Object) -> Marker {
    let pose = Pose::from_position_and_yaw(object.center, object.yaw);
    Marker { kind: Marker::CUBE, pose, scale: object.size.into(), ..Marker::default() }
}

fn make_outline(object: &Object, style: Style) -> Marker {
    let get_corner = |bits: usize| [0, 1, 2].map(|axis| object.size[axis] * (((bits >> axis) & 1) as f64 - 0.5));
    let edges = (0..8)
        .flat_map(|bits| [1, 2, 4].into_iter().filter(move |bit| bits & bit == 0).map(move |bit| [bits, bits | bit]));
    Marker {
        kind: Marker::LINE_LIST,
        scale: Vector3 { x: style.line_width, ..Vector3::default() },
        color: to_rgba(style.colour, 1.0),
        points: edges.flatten().map(|bits| get_corner(bits).into()).collect(),
        ..make_cube(object)
    }
}

/// Returns a text marker `z_offset` metres above the top of `object`. Blank text gets no marker.
fn make_text(object: &Object, words: &str, style: Style, z_offset: f64) -> Option<Marker> {
    let height = style.text_height;
    // Newer versions of RViz read the width of a space from `scale.x`.
    let scale = [0.35 * height, 0.0, height].into();
    let (kind, color) = (Marker::TEXT_VIEW_FACING, to_rgba(style.text_colour, 1.0));
    let marker = Marker { kind, scale, color, text: wrap_text(words), ..Marker::default() };
    let [x, y, z] = object.center;
    let z = z + object.size[2] / 2.0 + TEXT_GAP + z_offset + compute_text_height(&marker) / 2.0;
    (!marker.text.is_empty()).then(|| Marker { pose: Pose::from_position_and_yaw([x, y, z], 0.0), ..marker })
}

fn compute_text_height(text: &Marker) -> f64 {
    text.scale.z * text.text.lines().count() as f64
}

fn wrap_text(words: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in words.split_whitespace() {
        match lines.last_mut() {
            Some(line) if matches!(word, "." | ",") => line.push_str(word),
            Some(line) if line.len() + word.len() < LINE_CHARACTERS => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    if lines.len() > MAX_LINES {
        lines.truncate(MAX_LINES);
        lines[MAX_LINES - 1].push_str("...");
    }
    lines.join("\n")
}

fn to_rgba([r, g, b]: [f32; 3], a: f32) -> ColorRgba {
    ColorRgba { r, g, b, a }
}
