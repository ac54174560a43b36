//! Validates captions against the detections, because the captioner can hallucinate colours and anchors.

use std::ops::Range;

use groundcap_scene::Detection;

use super::Bounds;

/// The minimum detection scores of an anchor, and of a distractor in a comparison.
const MIN_ANCHOR_SCORE: f32 = 0.8;
const MIN_DISTRACTOR_SCORE: f32 = 0.3;
/// Maximum gap in metres between the boxes of an object and its anchor.
const MAX_ANCHOR_GAP: f32 = 1.2;

/// A detection and its majority colour, if any.
#[derive(Clone, Debug)]
pub(crate) struct DetectedObject {
    pub detection: Detection,
    pub colour: Option<String>,
}

/// A scene's detected objects, and the class and colour names that captions may use.
pub(crate) struct CaptionValidator<'a> {
    pub objects: Vec<&'a DetectedObject>,
    pub classes: &'a [String],
    pub colours: &'a [String],
}

impl CaptionValidator<'_> {
    /// Returns at least one valid description of `subject`, in priority order: the fully valid `captions`, those that
    /// are valid after truncation before an incorrect anchor, comparisons with its distractors, and its name alone.
    pub fn list_statements(&self, subject: &DetectedObject, captions: &[String]) -> Vec<String> {
        let mut kept: Vec<_> = captions.iter().filter_map(|caption| self.validate_caption(subject, caption)).collect();
        kept.sort_by_key(|(is_truncated, _)| *is_truncated);
        let all = kept.into_iter().map(|(_, caption)| caption).chain(self.iter_comparisons(subject));
        let mut statements = Vec::new();
        for statement in all.chain([format!("the {}", subject.format_name())]) {
            if !statements.contains(&statement) {
                statements.push(statement);
            }
        }
        statements
    }

    /// Iterates over the other objects that have the label of `subject`.
    pub fn iter_distractors<'a>(&'a self, subject: &'a DetectedObject) -> impl Iterator<Item = &'a DetectedObject> {
        let Detection { label, query, .. } = &subject.detection;
        let is_distractor = move |other: &Detection| {
            other.label == *label && other.query != *query && other.score >= MIN_DISTRACTOR_SCORE
        };
        self.objects.iter().copied().filter(move |other| is_distractor(&other.detection))
    }

    fn iter_anchors<'a>(&'a self, subject: &'a DetectedObject) -> impl Iterator<Item = &'a DetectedObject> {
        let is_confident =
            |other: &Detection| other.score >= MIN_ANCHOR_SCORE && other.query != subject.detection.query;
        self.objects.iter().copied().filter(move |other| is_confident(&other.detection))
    }

    /// Returns whether `caption` was truncated, and its valid prefix, or `None` if it names a different class.
    fn validate_caption(&self, subject: &DetectedObject, caption: &str) -> Option<(bool, String)> {
        let words: Vec<&str> = caption.split(' ').collect();
        let named = find_class_mentions(&words, self.classes);
        let (_, head) = named.first().filter(|(class, _)| **class == subject.detection.label)?;
        let mut kept = words[..head.start].to_vec();
        kept.retain(|word| self.is_true_attribute(word, subject));
        // "The table closest to the lamp" is compared with every table, not only with those of the same colour.
        let colour = subject.colour.clone().filter(|colour| kept.contains(&colour.as_str()));
        let subject = &DetectedObject { colour, ..subject.clone() };
        let is_false = |pair: &&[(&String, Range<usize>)]| {
            let (relation, class) = (&words[pair[0].1.end..pair[1].1.start], pair[1].0);
            let fits = |other: &DetectedObject| {
                other.detection.label == *class && relation.iter().all(|word| self.is_true_attribute(word, other))
            };
            !self.iter_anchors(subject).any(|other| fits(other) && self.is_true_relation(subject, relation, other))
        };
        let end = named.windows(2).find(is_false).map_or(words.len(), |pair| pair[0].1.end);
        kept.extend(&words[head.start..end]);
        kept.get_mut(..2).into_iter().for_each(fix_articles);
        Some((end < words.len(), kept.join(" ")))
    }

    /// Returns false if `word` is a colour or a size superlative that does not match `object`.
    fn is_true_attribute(&self, word: &str, object: &DetectedObject) -> bool {
        let is_larger =
            |distractor: &DetectedObject| distractor.bounds().padded_volume() > object.bounds().padded_volume();
        match word {
            "largest" => !self.iter_distractors(object).any(is_larger),
            "smallest" => self.iter_distractors(object).all(is_larger),
            _ => object.colour.as_deref() == Some(word) || !self.colours.iter().any(|colour| colour == word),
        }
    }

    /// Whether the words of `relation` may be true of `subject` and `anchor`.
    fn is_true_relation(&self, subject: &DetectedObject, relation: &[&str], anchor: &DetectedObject) -> bool {
        let (subject_box, other) = (subject.bounds(), anchor.bounds());
        let (is_near, rise) =
            (subject_box.compute_gap(&other) <= MAX_ANCHOR_GAP, subject_box.centre()[2] - other.centre()[2]);
        let is_stacked = subject_box.compute_overlap(&other)[..2].iter().all(|&shared| shared > -0.2);
        // Only the last clause is about this anchor: "on the wall and next to the ...".
        let clause = relation.rsplit(|&word| word == "and").next().unwrap_or_default();
        match clause.first().copied() {
            Some("closest") => self.compute_margin(subject, anchor, 1.0) > 0.0,
            Some("farthest") => self.compute_margin(subject, anchor, -1.0) > 0.0,
            Some("on" | "above") => is_stacked && rise > 0.0,
            Some("under" | "with") => is_stacked && rise < 0.0,
            _ => is_near,
        }
    }

    /// Returns the margin by which `subject` is nearer to `anchor` (farther if `sign` is -1) than every distractor that
    /// matches its name.
    fn compute_margin(&self, subject: &DetectedObject, anchor: &DetectedObject, sign: f32) -> f32 {
        let distance = |object: &DetectedObject| sign * object.bounds().compute_distance(&anchor.bounds());
        let differs = |distractor: &DetectedObject| {
            subject.colour.as_ref().zip(distractor.colour.as_ref()).is_some_and(|(a, b)| a != b)
        };
        self.iter_distractors(subject).filter(|distractor| !differs(distractor)).map(distance).fold(f32::MAX, f32::min)
            - distance(subject)
    }

    /// Generates "closest to" and "farthest from" descriptions, each with the unique-class anchor that has the largest
    /// margin.
    fn iter_comparisons(&self, subject: &DetectedObject) -> impl Iterator<Item = String> {
        [(1.0, "closest to"), (-1.0, "farthest from")].into_iter().filter_map(move |(sign, words)| {
            let is_single = |anchor: &&DetectedObject| {
                anchor.detection.label != subject.detection.label && self.iter_distractors(anchor).next().is_none()
            };
            let margins = self
                .iter_anchors(subject)
                .filter(is_single)
                .map(|anchor| (self.compute_margin(subject, anchor, sign), anchor));
            let (_, anchor) = margins
                .filter(|(margin, _)| (0.0..f32::MAX / 2.0).contains(margin))
                .max_by(|a, b| a.0.total_cmp(&b.0))?;
            Some(format!("the {} {words} the {}", subject.format_name(), anchor.detection.label))
        })
    }
}

impl DetectedObject {
    fn bounds(&self) -> Bounds {
        self.detection.bounds.into()
    }

    fn format_name(&self) -> String {
        let label = &self.detection.label;
        self.colour.as_ref().map_or_else(|| label.clone(), |colour| format!("{colour} {label}"))
    }
}

/// Corrects each "a" or "an" to match the following word, after words have been removed.
pub fn fix_articles(words: &mut [&str]) {
    for index in 1..words.len() {
        if matches!(words[index - 1], "a" | "an") {
            words[index - 1] = if words[index].starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
        }
    }
}

/// Returns the classes that `words` mention, with their word ranges, in order. The longest match wins, so "shower
/// curtain" takes precedence over "curtain".
fn find_class_mentions<'a>(words: &[&str], classes: &'a [String]) -> Vec<(&'a String, Range<usize>)> {
    let (mut found, mut start) = (Vec::new(), 0);
    while start < words.len() {
        let names = classes.iter().map(|class| (class, class.split(' ').collect::<Vec<_>>()));
        let longest = names.filter(|(_, name)| words[start..].starts_with(name)).max_by_key(|(_, name)| name.len());
        let end = start + longest.as_ref().map_or(1, |(_, name)| name.len());
        found.extend(longest.map(|(class, _)| (class, start..end)));
        start = end;
    }
    found
}

#[cfg(test)]
mod tests {
    use groundcap_scene::OrientedBox;

    use super::*;

    /// Lists the descriptions of a red table with a lamp on it, whose distractor is beside a shower curtain.
    fn list_statements(captions: &[&str]) -> Vec<String> {
        let placed = [
            ("table", [0.0, 0.0, 0.4]),
            ("lamp", [0.0, 0.0, 1.0]),
            ("table", [4.0, 0.0, 0.4]),
            ("shower curtain", [5.0, 0.0, 1.0]),
        ];
        let make_object = |(query, (label, center)): (usize, (&str, [f64; 3]))| DetectedObject {
            detection: Detection {
                bounds: OrientedBox::axis_aligned(center, [0.5; 3]),
                label: label.into(),
                score: 0.9,
                query,
                ..Default::default()
            },
            colour: Some("red".into()),
        };
        let objects: Vec<_> = placed.into_iter().enumerate().map(make_object).collect();
        let classes = &["table", "lamp", "curtain", "shower curtain", "chair"].map(String::from);
        let validator = CaptionValidator {
            objects: objects.iter().collect(),
            classes,
            colours: &["red", "orange"].map(String::from),
        };
        validator.list_statements(&objects[0], &captions.iter().map(|&caption| caption.into()).collect::<Vec<_>>())
    }

    #[test]
    fn valid_captions_are_unchanged() {
        for caption in ["a table with the red lamp on it", "the table closest to the lamp", "a red table in the corner"]
        {
            assert_eq!(list_statements(&["a table next to the chair", caption])[0], caption);
        }
    }

    #[test]
    fn absent_distant_and_misplaced_anchors_are_removed() {
        let endings = ["next to the chair", "near the shower curtain", "on the lamp", "next to the table"];
        for ending in endings.into_iter().chain(["farthest from the lamp", "under the orange lamp"]) {
            assert_eq!(list_statements(&[&format!("a red table {ending}")])[0], "a red table");
        }
        assert_eq!(list_statements(&["a table under the lamp and at the chair"])[0], "a table under the lamp");
    }

    #[test]
    fn incorrect_colour_is_removed() {
        assert_eq!(list_statements(&["an orange table under the lamp"])[0], "a table under the lamp");
    }

    #[test]
    fn fallback_caption_compares_object_with_distractor() {
        let expected =
            ["the red table closest to the lamp", "the red table farthest from the shower curtain", "the red table"];
        assert_eq!(list_statements(&["a chair next to the table", ""]), expected);
    }
}
