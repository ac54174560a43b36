//! Infers the colour columns of a table without column names.
//!
//! The first three columns are x, y and z. Tools put intensity, labels and normals before or after the colour, so the
//! colour columns are identified by their values.

use groundcap_scene::Scan;
use groundcap_scene::records::{Decoder, Field, SIGNED_COLOUR_THRESHOLD};

use crate::ErrorKind;

/// Columns after these are ignored.
pub const MAX_INSPECTED_COLUMNS: usize = 13;
const POSITION_COLUMN_COUNT: usize = 3;
const MAX_SAMPLE_ROWS: usize = 4096;
/// The minimum row count at which a colour's channels are required to have similar ranges.
const MIN_REPRESENTATIVE_ROWS: usize = 256;
/// The maxima of a colour's channels differ by at most this factor.
const MAX_RANGE_RATIO: f64 = 4.0;
/// The amount by which the channel correlation of the best candidate must exceed that of every other.
const MIN_CORRELATION_MARGIN: f64 = 0.15;

/// The sampled values of one column.
struct Column {
    values: Vec<f64>,
    min: f64,
    max: f64,
    is_integer: bool,
}

/// Decodes `records`, whose `fields` are unnamed and start with x, y and z.
///
/// `default_red_index` is the format's conventional red column, which is used only if the values are ambiguous.
pub fn decode_unnamed_columns(
    records: &[u8],
    mut fields: Vec<Field>,
    stride: usize,
    big_endian: bool,
    default_red_index: Option<usize>,
) -> Result<Scan, ErrorKind> {
    fields.truncate(MAX_INSPECTED_COLUMNS);
    let read_value = |field: &Field, record: &[u8]| field.scalar.read(&record[field.offset..], big_endian);
    let rows: Vec<&[u8]> = (records.chunks_exact(stride))
        .step_by(records.len() / stride / MAX_SAMPLE_ROWS + 1)
        .filter(|record| fields.iter().take(POSITION_COLUMN_COUNT).all(|field| read_value(field, record).is_finite()))
        .collect();
    let columns: Vec<Column> =
        fields.iter().map(|field| Column::new(rows.iter().map(|record| read_value(field, record)).collect())).collect();

    let red_index = find_red_column(&columns, default_red_index)?;
    let colour_names = red_index.into_iter().flat_map(|index| (index..).zip(["red", "green", "blue"]));
    for (index, name) in (0..).zip(["x", "y", "z"]).chain(colour_names) {
        fields[index].name = name.into();
    }
    let mut decoder = Decoder::new(&fields, stride, big_endian)?;
    decoder.decode(records);
    Ok(decoder.finish())
}

/// Returns the index of the first of three adjacent colour columns, or `None` if the table has no colour.
fn find_red_column(columns: &[Column], default_index: Option<usize>) -> Result<Option<usize>, ErrorKind> {
    let triples: Vec<&[Column; 3]> = columns.array_windows().collect();
    let indices = || POSITION_COLUMN_COUNT..triples.len();
    let normal_indices: Vec<usize> = indices().filter(|&index| is_normal_vector(triples[index])).collect();
    let mut candidates: Vec<usize> = indices()
        .filter(|&index| has_colour_range(triples[index]))
        .filter(|&index| normal_indices.iter().all(|normal_index| normal_index.abs_diff(index) >= 3))
        .collect();

    let is_representative = columns[0].values.len() >= MIN_REPRESENTATIVE_ROWS;
    if is_representative || candidates.iter().any(|&index| has_similar_channels(triples[index])) {
        candidates.retain(|&index| has_similar_channels(triples[index]));
    }
    let Some(&first) = candidates.first() else { return Ok(None) };
    // Only triples that overlap the first candidate are compared. A later, disjoint triple is another attribute.
    candidates.retain(|&index| index < first + 3);

    // A grey level that was computed from the colour correlates with red and blue as strongly as green does.
    if let [left, right] = candidates[..]
        && right == left + 1
    {
        match [is_bounded_by(&columns[right + 2], triples[left]), is_bounded_by(&columns[left], triples[right])] {
            [true, false] => return Ok(Some(left)),
            [false, true] => return Ok(Some(right)),
            // All four columns are equal or constant, so neither choice adds information.
            [true, true] => return Ok(Some(left)),
            [false, false] => {}
        }
    }

    let score_triple = |index: usize| {
        let [red, green, blue] = triples[index];
        (compute_correlation(red, green) + compute_correlation(green, blue), index)
    };
    let mut ranking: Vec<(f64, usize)> = candidates.into_iter().map(score_triple).collect();
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    match ranking[..] {
        [(best_score, best), (next_score, next), ..] if best_score - next_score < MIN_CORRELATION_MARGIN => {
            let is_constant = triples[best].iter().all(|column| column.is_constant());
            let fallback = default_index.filter(|index| [best, next].contains(index)).or(is_constant.then_some(first));
            fallback.map(Some).ok_or(ErrorKind::AmbiguousColour(best.min(next) + 1, best.max(next) + 1))
        }
        _ => Ok(ranking.first().map(|&(_, index)| index)),
    }
}

impl Column {
    /// Non-finite values are replaced with zero.
    fn new(mut values: Vec<f64>) -> Self {
        values.iter_mut().filter(|value| !value.is_finite()).for_each(|value| *value = 0.0);
        let min = values.iter().copied().reduce(f64::min).unwrap_or_default();
        let max = values.iter().copied().reduce(f64::max).unwrap_or_default();
        Self { is_integer: values.iter().all(|value| value.fract() == 0.0), values, min, max }
    }

    fn is_constant(&self) -> bool {
        self.min == self.max
    }
}

fn iterate_rows([first, second, third]: &[Column; 3]) -> impl Iterator<Item = [f64; 3]> {
    (0..first.values.len()).map(|row| [first.values[row], second.values[row], third.values[row]])
}

/// Whether the triple has a negative component, no row longer than 1, and mostly rows of length 1 or 0.
fn is_normal_vector(triple: &[Column; 3]) -> bool {
    let lengths: Vec<f64> = iterate_rows(triple).map(|[x, y, z]| (x * x + y * y + z * z).sqrt()).collect();
    let unit_count = lengths.iter().filter(|&&length| length > 0.9 || length == 0.0).count();
    triple.iter().any(|column| column.min < 0.0)
        && lengths.iter().all(|&length| length < 1.02)
        && 2 * unit_count >= lengths.len()
}

/// Whether all values lie in [0, 65535], or all in [-1, 1].
fn has_colour_range(triple: &[Column; 3]) -> bool {
    let is_within = |min: f64, max: f64| triple.iter().all(|column| column.min >= min && column.max <= max);
    is_within(SIGNED_COLOUR_THRESHOLD.into(), u16::MAX.into()) || is_within(-1.01, 1.01)
}

/// Whether the columns are all constant, or all vary with the same number type and a similar range.
fn has_similar_channels(triple: &[Column; 3]) -> bool {
    let is_signed = triple.iter().any(|column| column.min < SIGNED_COLOUR_THRESHOLD.into());
    let get_range = |column: &Column| column.max + if is_signed { 1.0 } else { 0.0 };
    let is_similar = |column: &Column, other: &Column| {
        column.is_integer == other.is_integer && get_range(column) <= MAX_RANGE_RATIO * get_range(other)
    };
    triple.iter().all(Column::is_constant)
        || triple.iter().all(|column| !column.is_constant() && triple.iter().all(|other| is_similar(column, other)))
}

/// Whether `column` lies between the minimum and the maximum of `triple` in every row, as a weighted mean does.
fn is_bounded_by(column: &Column, triple: &[Column; 3]) -> bool {
    let tolerance = column.max.abs() / 200.0;
    iterate_rows(triple).zip(&column.values).all(|(row, value)| {
        row.iter().any(|channel| channel - tolerance <= *value)
            && row.iter().any(|channel| channel + tolerance >= *value)
    })
}

/// Returns the Pearson correlation coefficient, or 0 if a column is constant.
fn compute_correlation(first: &Column, second: &Column) -> f64 {
    if first.is_constant() || second.is_constant() {
        return 0.0;
    }
    let [first, second] = [first, second].map(|column| {
        let vector = nalgebra::DVector::from_column_slice(&column.values);
        vector.add_scalar(-vector.mean()).normalize()
    });
    first.dot(&second)
}
