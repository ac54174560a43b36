//! Checks of config and recipe values. Each message names the key, its value and the rule.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// The error is a message without the name of the file or stage, which the caller adds.
pub type CheckResult = Result<(), String>;

pub fn check(is_valid: bool, message: impl Display) -> CheckResult {
    if is_valid { Ok(()) } else { Err(message.to_string()) }
}

/// Checks each of `values`, which may be an array or an `Option`. NaN is outside every range.
pub fn check_range<T: PartialOrd + Display>(
    key: &str,
    values: impl IntoIterator<Item = T>,
    range: RangeInclusive<T>,
) -> CheckResult {
    let outlier = values.into_iter().find(|value| !range.contains(value));
    outlier.map_or(Ok(()), |value| Err(format!("{key} ({value}) must be from {} to {}", range.start(), range.end())))
}

pub fn check_min(key: &str, value: impl Into<Option<usize>>, min: usize) -> CheckResult {
    let outlier = value.into().filter(|&value| value < min);
    outlier.map_or(Ok(()), |value| Err(format!("{key} ({value}) must be at least {min}")))
}
