//! Fuzzes the readers for command files, parameter files and JSON Lines.

#![no_main]

use groundcap_engine::{Object, Parameters};
use groundcap_formats::{ParameterFilter, read_commands, read_json_lines};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = groundcap_fuzz::write_temporary_file("txt", bytes);
    assert!(read_commands(&file).unwrap_or_default().iter().all(|line| !line.is_empty() && line.trim() == line));
    read_json_lines::<Object>(&file).ok();
    let mut parameters = Parameters::default();
    let filter = ParameterFilter { node_name: "groundcap", defaults: &serde_json::json!(parameters) };
    for (name, value) in filter.read_values(&file, None).unwrap_or_default() {
        parameters.set(&name, value).and_then(|()| parameters.validate()).ok();
    }
});
