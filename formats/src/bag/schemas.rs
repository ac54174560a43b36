//! `ros2msg` schemas: the definition of a message type, followed by those of its nested types.

use crate::ErrorKind;

/// The fields of the standard messages, each under a line `MSG: package/Name`.
const STANDARD_DEFINITIONS: &str = include_str!("standard_messages.txt");
const PACKAGE_DEFINITIONS: [(&str, &str); 4] = [
    ("groundcap_msgs/Answer", include_str!("../../../msgs/msg/Answer.msg")),
    ("groundcap_msgs/Goal", include_str!("../../../msgs/msg/Goal.msg")),
    ("groundcap_msgs/Object", include_str!("../../../msgs/msg/Object.msg")),
    ("groundcap_msgs/ObjectArray", include_str!("../../../msgs/msg/ObjectArray.msg")),
];
const SEPARATOR_WIDTH: usize = 80;

/// Returns the schema of a type such as `std_msgs/msg/String`.
pub fn build_schema(type_name: &str) -> Result<String, ErrorKind> {
    let (mut names, mut schema) = (vec![type_name.replace("/msg/", "/")], String::new());
    let mut index = 0;
    while let Some(name) = names.get(index).cloned() {
        let mut known =
            STANDARD_DEFINITIONS.split("MSG: ").filter_map(|entry| entry.split_once('\n')).chain(PACKAGE_DEFINITIONS);
        let (_, definition) =
            known.find(|(known_name, _)| *known_name == name).ok_or_else(|| ErrorKind::NoSchema(name.clone()))?;
        if index > 0 {
            schema += &format!("{}\nMSG: {name}\n", "=".repeat(SEPARATOR_WIDTH));
        }
        schema += definition;
        let package = name.split('/').next().unwrap_or_default();
        for nested_type in definition.lines().filter_map(|line| parse_nested_type(line, package)) {
            if !names.contains(&nested_type) {
                names.push(nested_type);
            }
        }
        index += 1;
    }
    Ok(schema)
}

/// Returns the message type of the field that `line` declares, or `None` for a primitive type.
fn parse_nested_type(line: &str, package: &str) -> Option<String> {
    match line.split([' ', '[']).next()? {
        name if name.contains('/') => Some(name.into()),
        name => name.starts_with(char::is_uppercase).then(|| format!("{package}/{name}")),
    }
}
