//! Colours and their names.

use std::sync::LazyLock;

use crate::space::{V3, v3};

/// Gamma-encoded red, green and blue in 0..1.
pub type Rgb = V3;

/// The colour names that labels and sentences use.
pub const COLOURS: &[&str] =
    &["black", "white", "grey", "brown", "beige", "red", "orange", "yellow", "green", "blue", "purple", "pink"];

/// The index in [`COLOURS`] of the first saturated colour.
pub const FIRST_CHROMATIC_INDEX: usize = 5;

/// Pairs of colour names that are commonly confused.
const CONFUSABLE_PAIRS: &str = "black-grey white-grey white-beige grey-beige brown-beige brown-orange brown-red red-orange \
    red-pink orange-yellow orange-beige yellow-beige purple-pink purple-blue black-brown";

/// Whether the colours with these indices in [`COLOURS`] are the same or easily confused.
pub fn are_confusable(a: usize, b: usize) -> bool {
    static TABLE: LazyLock<Vec<Vec<bool>>> = LazyLock::new(|| {
        let listed = |a, b| CONFUSABLE_PAIRS.split_whitespace().any(|pair| pair.split_once('-') == Some((a, b)));
        COLOURS.iter().map(|&a| COLOURS.iter().map(|&b| a == b || listed(a, b) || listed(b, a)).collect()).collect()
    });
    TABLE[a][b]
}

/// Converts HSV to RGB. `hue` is in degrees.
pub fn hsv_to_rgb(hue: f32, saturation: f32, value: f32) -> Rgb {
    v3(5.0, 3.0, 1.0).map(|channel| {
        let sector = (channel + hue / 60.0).rem_euclid(6.0);
        value * (1.0 - saturation * sector.min(4.0 - sector).clamp(0.0, 1.0))
    })
}

/// Returns the index in [`COLOURS`] of a colour's name.
pub fn classify_colour(colour: Rgb) -> usize {
    let (value, chroma) = (colour.max(), colour.max() - colour.min());
    let saturation = chroma / value.max(1e-3);
    let sector = match colour.imax() {
        0 => (colour.y - colour.z) / chroma.max(1e-3),
        1 => (colour.z - colour.x) / chroma.max(1e-3) + 2.0,
        _ => (colour.x - colour.y) / chroma.max(1e-3) + 4.0,
    };
    let name = match (sector * 60.0).rem_euclid(360.0) as u32 {
        _ if value < 0.15 || (value < 0.24 && saturation < 0.35) => "black",
        _ if saturation < 0.14 && value > 0.72 => "white",
        _ if saturation < 0.14 || chroma < 0.06 => "grey",
        14..=64 if saturation < 0.42 && value > 0.58 => "beige",
        14..=39 if saturation > 0.68 && value > 0.72 => "orange",
        42..=66 if value > 0.5 => "yellow",
        14..=54 => "brown",
        55..=172 => "green",
        173..=254 => "blue",
        255..=304 => "purple",
        305..=337 if value < 0.55 => "purple",
        305..=337 => "pink",
        _ if saturation < 0.5 && value > 0.6 => "pink",
        0..=13 if saturation < 0.55 => "brown",
        _ => "red",
    };
    COLOURS.iter().position(|&known| known == name).unwrap_or_default()
}
