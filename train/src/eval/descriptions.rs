//! Checks a description against the facts in an object's label.

use groundcap_scene::labels::LabelledObject;

/// Whether `description` names the class of `object` and contains only its facts: adjectives before the class, and
/// clauses joined by "and" after it. A fact may include the class name, as comparisons do.
pub fn description_matches_object(description: &str, object: &LabelledObject) -> bool {
    let padded = format!("{description} ");
    let Some((before, after)) = padded.split_once(&format!(" {} ", object.class)) else { return false };
    let (adjectives, class) = (before.split_once(' ').map_or("", |(_, rest)| rest), &object.class);
    let is_fact = |words: &str| object.facts.iter().any(|fact| fact == words.trim());
    let has_name = adjectives.split_whitespace().all(is_fact) || is_fact(&format!("{adjectives} {class}"));
    let holds = |clause: &str| is_fact(clause) || is_fact(&format!("{adjectives} {class} {clause}"));
    has_name && after.trim_end().split_terminator(" and ").all(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_incorrect_word_invalidates_a_description() {
        let facts = ["red", "near the door", "in the corner"].map(String::from).into();
        let curtain = LabelledObject { class: "curtain".into(), facts, ..LabelledObject::default() };
        for text in ["the curtain", "a red curtain near the door", "a curtain near the door and in the corner"] {
            assert!(description_matches_object(text, &curtain), "{text}");
        }
        for text in ["a blue curtain", "a shower curtain", "a door near the curtain", "a red curtain near the bed", ""]
        {
            assert!(!description_matches_object(text, &curtain), "{text}");
        }
    }
}
