//! Merges a recipe with the files that it includes and with `--set` overrides.

use std::path::Path;

use toml::{Table, Value};

use crate::{Error, Result};

const MAX_INCLUDE_DEPTH: usize = 8;

/// Merges the includes of the file at `path`, then the file itself, then `overrides`, each a line of TOML.
pub(super) fn read_merged_recipe(path: &Path, overrides: &[String]) -> Result<Value> {
    let mut recipe = Value::Table(Table::new());
    merge_file(&mut recipe, path, 0)?;
    for line in overrides {
        let make_error = |problem| Error::Recipe(format!("--set {line}: {problem}"));
        let table = toml::from_str::<Table>(&quote_bare_string(line));
        merge_values(&mut recipe, table.map_err(|cause| make_error(cause.message().to_owned()))?.into())
            .map_err(make_error)?;
    }
    Ok(recipe)
}

/// The shell strips the quotes from a string, so a value that is not valid TOML is read as a string.
fn quote_bare_string(line: &str) -> String {
    match line.split_once('=').map(|(key, value)| (key, value.trim())) {
        Some((key, value)) if !value.starts_with(['[', '{', '"', '\'']) && value.parse::<Value>().is_err() => {
            format!("{key}={}", Value::from(value))
        }
        _ => line.into(),
    }
}

fn merge_file(recipe: &mut Value, path: &Path, depth: usize) -> Result<()> {
    let make_error = |problem: String| Error::Recipe(format!("{}: {problem}", path.display()));
    if depth > MAX_INCLUDE_DEPTH {
        return Err(make_error(format!("include is circular, or nested more than {MAX_INCLUDE_DEPTH} deep")));
    }
    let text = std::fs::read_to_string(path).map_err(Error::with_path(path))?;
    let mut table: Table = toml::from_str(&text).map_err(|cause| make_error(cause.to_string()))?;
    let includes = table.remove("include").map_or(Ok(Vec::new()), Value::try_into::<Vec<String>>);
    for name in includes.map_err(|_| make_error("include must be a list of file names".into()))? {
        merge_file(recipe, &path.with_file_name("").join(name), depth + 1)?;
    }
    merge_values(recipe, table.into()).map_err(make_error)
}

/// Tables merge key by key, and a table updates the items of an array by their `name`. Other values are replaced.
fn merge_values(base: &mut Value, update: Value) -> Result<(), String> {
    match (base, update) {
        (Value::Table(base), Value::Table(update)) => update
            .into_iter()
            .try_for_each(|(key, value)| merge_values(base.entry(key).or_insert_with(|| Table::new().into()), value)),
        (Value::Array(items), Value::Table(update)) => update.into_iter().try_for_each(|(name, value)| {
            let names = items.iter().map(|item| item.get("name").and_then(Value::as_str).unwrap_or(""));
            let index = find_stage_index(&name, names)?;
            merge_values(&mut items[index], value)
        }),
        (base, update) => {
            *base = update;
            Ok(())
        }
    }
}

pub(super) fn find_stage_index<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Result<usize, String> {
    let names = Vec::from_iter(names);
    let index = names.iter().position(|candidate| *candidate == name);
    index.ok_or_else(|| format!("unknown stage {name:?}, expected one of {}", names.join(", ")))
}
