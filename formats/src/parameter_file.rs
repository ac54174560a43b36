//! Parses ROS 2 parameters from a parameter file or `-p NAME:=VALUE`, and selects those that apply to a node.

use std::path::Path;

use serde_json::Value;
use serde_norway::{Value as Yaml, from_value};

use crate::{Error, ErrorKind, files};

const SECTION_KEY: &str = "ros__parameters";
/// The minimum name length for typo detection. Shorter names collide with other nodes' names, such as `model` and
/// `mode`.
const MIN_TYPO_NAME_LENGTH: usize = 8;

/// The parameters under one node key. rcl stores `-p NAME:=VALUE` under the key `/**`.
pub struct ParameterSection {
    /// A node name pattern, in which `*` matches one token and `**` any number of tokens.
    pub node_pattern: String,
    pub values: Vec<(String, Value)>,
}

impl ParameterSection {
    fn split_pattern(&self) -> Vec<&str> {
        split_name(&self.node_pattern)
    }

    /// Returns whether `node_pattern` also matches nodes with other names.
    fn is_wildcard_section(&self) -> bool {
        self.node_pattern.ends_with('*')
    }
}

/// Selects one node's parameters.
pub struct ParameterFilter<'a> {
    /// The node name, without the namespace.
    pub node_name: &'a str,
    /// A JSON object whose keys are the node's parameters.
    pub defaults: &'a Value,
}

#[derive(Default)]
pub struct ParameterSelection {
    /// Name-value pairs; a later value overrides an earlier one. Includes the unknown names that must be rejected.
    pub values: Vec<(String, Value)>,
    /// The names in shared sections that are assumed to belong to other nodes.
    pub ignored_names: Vec<String>,
}

impl ParameterFilter<'_> {
    pub fn select_values(&self, sections: &[ParameterSection], namespace: &str) -> ParameterSelection {
        let mut selection = ParameterSelection::default();
        for section in sections.iter().filter(|section| self.matches_section(section, namespace)) {
            for (name, value) in &section.values {
                if section.is_wildcard_section() && !self.is_known_name_or_typo(name) {
                    selection.ignored_names.push(name.clone());
                } else {
                    selection.values.push((name.clone(), value.clone()));
                }
            }
        }
        selection
    }

    /// Reads the node's values from a parameter file. Without `namespace`, the file must imply one.
    pub fn read_values(&self, path: impl AsRef<Path>, namespace: Option<&str>) -> Result<Vec<(String, Value)>, Error> {
        files::read_file(path.as_ref(), |source| {
            let mut sections = Vec::new();
            collect_sections(&serde_norway::from_str(&source.read_text()?)?, "", &mut sections)?;
            let namespace = namespace.map_or_else(|| self.infer_namespace(&sections), |name| Ok(name.into()))?;
            if !sections.iter().any(|section| self.matches_section(section, &namespace)) {
                return Err(ErrorKind::NoParameters(self.build_full_name(&namespace).join("/")));
            }
            Ok(self.select_values(&sections, &namespace).values)
        })
    }

    /// Returns whether `section` applies to the node in `namespace`. Unlike in rclcpp, a bare node name matches every
    /// namespace.
    fn matches_section(&self, section: &ParameterSection, namespace: &str) -> bool {
        section.node_pattern == self.node_name
            || matches_pattern(&section.split_pattern(), &self.build_full_name(namespace))
    }

    fn build_full_name<'a>(&'a self, namespace: &'a str) -> Vec<&'a str> {
        [split_name(namespace), vec![self.node_name]].concat()
    }

    fn is_known_name_or_typo(&self, name: &str) -> bool {
        self.defaults.as_object().into_iter().flatten().any(|(known_name, _)| {
            let is_comparable = known_name.len() >= MIN_TYPO_NAME_LENGTH && known_name.len().abs_diff(name.len()) <= 1;
            known_name == name || (is_comparable && strsim::osa_distance(known_name, name) == 1)
        })
    }

    /// Returns the namespace that matches every section whose pattern may address the node.
    fn infer_namespace(&self, sections: &[ParameterSection]) -> Result<String, ErrorKind> {
        let is_relevant = |section: &&ParameterSection| match section.is_wildcard_section() {
            true => section.values.iter().any(|(name, _)| self.is_known_name_or_typo(name)),
            false => section.split_pattern().last() == Some(&self.node_name),
        };
        let relevant: Vec<_> = sections.iter().filter(is_relevant).collect();
        let namespaces = relevant.iter().map(|section| {
            let mut tokens = section.split_pattern();
            tokens.pop();
            tokens.into_iter().filter(|&token| token != "**").flat_map(|token| ["/", token]).collect::<String>()
        });
        let mut candidates = std::iter::once(String::new()).chain(namespaces);
        candidates
            .find(|namespace| relevant.iter().all(|section| self.matches_section(section, namespace)))
            .ok_or_else(|| ErrorKind::AmbiguousNamespace(self.node_name.into()))
    }
}

/// Parses the value of `-p NAME:=VALUE`, which ROS reads as YAML.
pub fn parse_parameter(value: &str) -> Result<Value, ErrorKind> {
    Ok(serde_norway::from_str(value)?)
}

/// Appends the parameter sections of `tree` to `sections`. A namespace may be one key or nested keys.
fn collect_sections(tree: &Yaml, prefix: &str, sections: &mut Vec<ParameterSection>) -> Result<(), ErrorKind> {
    for (key, subtree) in tree.as_mapping().into_iter().flatten() {
        match key.as_str().unwrap_or_default() {
            SECTION_KEY => {
                let pairs = subtree.as_mapping().into_iter().flatten();
                let values = pairs.map(|(name, value)| Ok((from_value(name.clone())?, from_value(value.clone())?)));
                let values = values.collect::<Result<_, ErrorKind>>()?;
                sections.push(ParameterSection { node_pattern: prefix.into(), values });
            }
            key if prefix.is_empty() => collect_sections(subtree, key, sections)?,
            key => collect_sections(subtree, &format!("{prefix}/{key}"), sections)?,
        }
    }
    Ok(())
}

fn split_name(name: &str) -> Vec<&str> {
    name.split('/').filter(|token| !token.is_empty()).collect()
}

fn matches_pattern(pattern: &[&str], name: &[&str]) -> bool {
    // `matched[length]` is true if the pattern tokens consumed so far match the first `length` tokens of `name`.
    let mut matched: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for &token in pattern {
        let extends_match = |length: usize| match token {
            "**" => matched[..=length].contains(&true),
            _ => length > 0 && matched[length - 1] && (token == "*" || token == name[length - 1]),
        };
        matched = (0..=name.len()).map(extends_match).collect();
    }
    matched[name.len()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_yaml(yaml: &str, namespace: Option<&str>) -> Result<Vec<(String, Value)>, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, yaml).unwrap();
        let defaults = json!({"model": "", "robot_radius": 0.25});
        ParameterFilter { node_name: "groundcap", defaults: &defaults }.read_values(&file, namespace)
    }

    /// Returns the indices of the keys that apply.
    fn select_keys(keys: &[&str], namespace: Option<&str>) -> Result<Vec<Value>, Error> {
        let format_section = |(index, key)| format!("'{key}': {{ros__parameters: {{robot_radius: {index}}}}}\n");
        let values = read_yaml(&keys.iter().enumerate().map(format_section).collect::<String>(), namespace)?;
        Ok(values.into_iter().map(|(_, value)| value).collect())
    }

    #[test]
    fn wildcards_match_as_in_rclcpp() {
        let keys = ["/**", "/**/groundcap", "/*", "/*/groundcap", "/a/**", "a/groundcap", "/a/*/*", "/**/other"];
        assert_eq!(select_keys(&keys, Some("/")).unwrap(), [0, 1, 2]);
        assert_eq!(select_keys(&keys, Some("/a")).unwrap(), [0, 1, 3, 4, 5]);
        assert_eq!(select_keys(&keys, Some("a/b")).unwrap(), [0, 1, 4, 6]);
    }

    #[test]
    fn only_the_bare_name_matches_in_every_namespace() {
        assert_eq!(select_keys(&["groundcap", "/groundcap"], Some("/a")).unwrap(), [0]);
    }

    #[test]
    fn the_namespace_is_inferred_unless_it_is_ambiguous() {
        assert_eq!(select_keys(&["/**", "/*/groundcap", "/a/**", "/b/other"], None).unwrap(), [0, 1, 2]);
        let error = select_keys(&["/a/groundcap", "/b/groundcap"], None).unwrap_err();
        assert!(error.to_string().contains("--namespace"), "{error}");
        assert_eq!(read_yaml("a: {groundcap: {ros__parameters: {model: m}}}", None).unwrap().len(), 1);
    }

    #[test]
    fn shared_sections_keep_known_names_and_typos() {
        let yaml = "/**: {ros__parameters: {mode: 1, frame: 2, robot_raduis: 3, model: m}}\n\
                    groundcap: {ros__parameters: {radius: 4}}";
        let names: Vec<_> = read_yaml(yaml, None).unwrap().into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["robot_raduis", "model", "radius"]);
    }
}
