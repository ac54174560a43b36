//! Delimited text with one point per line: `.xyz`, `.pts`, `.csv` and similar files.

use groundcap_scene::Scan;
use groundcap_scene::records::{Decoder, Scalar};

use crate::ErrorKind;
use crate::columns::{MAX_INSPECTED_COLUMNS, decode_unnamed_columns};
use crate::source::{Source, check_point_limit, pack_fields};

/// The maximum number of title and comment lines before the first point.
const MAX_PREAMBLE_LINES: usize = 256;
const COMMENT_PREFIXES: [&str; 3] = ["#", "//", "%"];
const MISSING_VALUES: [&str; 5] = ["", "NA", "N/A", "#N/A", "null"];
/// Leica's PTS format is a point count, followed by x, y, z, intensity, red, green, blue.
const PTS_RED_INDEX: usize = 4;
/// The accepted header names of each field. `rf`, `gf` and `bf` are CloudCompare's floating-point channels.
const FIELD_ALIASES: [&[&str]; 6] = [
    &["x", "easting"],
    &["y", "northing"],
    &["z", "elevation", "height"],
    &["red", "r", "rf"],
    &["green", "g", "gf"],
    &["blue", "b", "bf"],
];

/// How the lines of a file map to records.
struct Layout {
    column_count: usize,
    /// The index of each column that is read, starting with x, y and z.
    column_indices: Vec<usize>,
    /// The line that names the columns. Concatenated files repeat it.
    header: Option<String>,
}

pub fn read_xyz(source: &mut Source) -> Result<Scan, ErrorKind> {
    source.check_not_empty()?;
    let preamble = read_preamble(source)?;
    let layout = Layout::infer_from_lines(&preamble, &source.current_line());
    let (fields, stride) = pack_fields((0..layout.column_indices.len()).map(|index| {
        let name = if layout.header.is_some() { FIELD_ALIASES[index][0] } else { "" };
        (name, if index < 3 { Scalar::F64 } else { Scalar::F32 })
    }));
    let pts_count = preamble.last().and_then(|line| parse_point_count(line));
    let (mut records, mut point_count, mut declared_count) = (Vec::new(), 0, pts_count.unwrap_or(0));
    loop {
        let line = source.current_line();
        if let Some(count) = parse_point_count(&line).filter(|_| pts_count.is_some()) {
            // A PTS file has a count before each of its scans.
            declared_count = declared_count.saturating_add(count);
        } else if !is_ignored(&line) && layout.header.as_deref() != Some(line.trim()) {
            let cells = split_cells(&line, detect_delimiter(&line));
            if cells.len() != layout.column_count {
                let reason = format!("{} values, but the first point has {}", cells.len(), layout.column_count);
                return Err(source.create_line_error(reason));
            }
            for (field, &index) in fields.iter().zip(&layout.column_indices) {
                let cell = cells[index];
                let value = parse_number(cell).or_else(|| is_missing_value(cell).then_some(f64::NAN));
                field.scalar.write(value.ok_or_else(|| source.create_number_error(cell))?, &mut records);
            }
            point_count += 1;
            check_point_limit(point_count)?;
        }
        if !source.advance_line()? {
            break;
        }
    }
    if point_count < declared_count {
        return Err(ErrorKind::Truncated);
    }
    if layout.header.is_none() {
        return decode_unnamed_columns(&records, fields, stride, false, pts_count.map(|_| PTS_RED_INDEX));
    }
    let mut decoder = Decoder::new(&fields, stride, false)?;
    decoder.decode(&records);
    Ok(decoder.finish())
}

/// Returns the lines before the first point, and leaves `source` at that point's line.
fn read_preamble(source: &mut Source) -> Result<Vec<String>, ErrorKind> {
    let mut preamble = Vec::<String>::new();
    while preamble.len() < MAX_PREAMBLE_LINES && source.advance_line()? {
        let line = source.current_line();
        let delimiter = detect_delimiter(&line);
        let cells = split_cells(&line, delimiter);
        let number_count = cells.iter().filter_map(|cell| parse_number(cell)).count();
        // A title may contain numbers, but only as a minority of its words.
        let word_count = cells.iter().filter(|cell| !cell.is_empty()).count() - number_count;
        // After a header, a point with an invalid value must not be skipped as a title.
        let is_header = |line: &String| find_named_columns(line, delimiter, cells.len()).is_some();
        let is_point = number_count > word_count && (number_count >= 3 || preamble.last().is_some_and(is_header));
        if is_point && !is_ignored(&line) {
            return Ok(preamble);
        }
        preamble.push(line.into_owned());
    }
    Err(ErrorKind::NoPointRows)
}

impl Layout {
    /// Uses the last header in `preamble` that names x, y and z. Without one, reads the numeric columns in order.
    fn infer_from_lines(preamble: &[String], first_line: &str) -> Self {
        let delimiter = detect_delimiter(first_line);
        let cells = split_cells(first_line, delimiter);
        let column_count = cells.len();
        for line in preamble.iter().rev() {
            let column_indices = [delimiter, detect_delimiter(line)]
                .into_iter()
                .find_map(|delimiter| find_named_columns(line, delimiter, column_count));
            if let Some(column_indices) = column_indices {
                return Self { column_count, column_indices, header: Some(line.trim().into()) };
            }
        }
        // An empty cell is a missing number, unless it is a tab that aligns the columns.
        let indices = (0..column_count).filter(|&index| delimiter != Some('\t') || !cells[index].is_empty());
        let is_numeric = |&index: &usize| parse_number(cells[index]).is_some() || is_missing_value(cells[index]);
        let column_indices = indices.filter(is_numeric).take(MAX_INSPECTED_COLUMNS).collect();
        Self { column_count, column_indices, header: None }
    }
}

/// Returns the indices of x, y and z in `header`, followed by those of red, green and blue if all three are present.
fn find_named_columns(header: &str, delimiter: Option<char>, column_count: usize) -> Option<Vec<usize>> {
    let header = header.trim_start_matches(['#', '/', '%', ' ']).to_lowercase();
    let mut names = split_cells(&header, delimiter);
    // Units follow a name in brackets, as in "x [m]".
    names.retain(|name| delimiter.is_some() || !name.starts_with(['[', '(']));
    let names: Vec<&str> = names.iter().map(|name| name.split(['[', '(']).next().unwrap_or(name).trim()).collect();
    let find_column = |aliases: &&[&str]| {
        // A qualified name, such as "position.x" or "color_r", is used only if there is no exact match.
        let is_qualified =
            |name: &&str| name.rsplit(['_', '.', ' ']).next().is_some_and(|word| aliases.contains(&word));
        let exact_index = aliases.iter().find_map(|alias| names.iter().position(|name| name == alias));
        exact_index.or_else(|| names.iter().position(is_qualified)).filter(|&index| index < column_count)
    };
    let mut indices: Vec<usize> = FIELD_ALIASES[..3].iter().map(find_column).collect::<Option<_>>()?;
    indices.extend(FIELD_ALIASES[3..].iter().map(find_column).collect::<Option<Vec<_>>>().unwrap_or_default());
    // A sentence that mentions x, y and z is not a header.
    let name_count = names.iter().rposition(|name| !name.is_empty())? + 1;
    (names.len() == column_count || name_count == column_count || indices[..3] == [0, 1, 2]).then_some(indices)
}

/// Whether `line` is a comment, or a spreadsheet's empty row.
fn is_ignored(line: &str) -> bool {
    let content = line.trim_start_matches([' ', '\t', ',', ';', '|', '"', '\u{1a}']);
    content.is_empty() || COMMENT_PREFIXES.iter().any(|prefix| line.trim_start().starts_with(prefix))
}

fn is_missing_value(cell: &str) -> bool {
    MISSING_VALUES.iter().any(|text| cell.eq_ignore_ascii_case(text))
}

fn parse_point_count(line: &str) -> Option<u64> {
    line.trim_ascii().parse().ok()
}

/// Returns the delimiter of `line`, or `None` for whitespace. In "1,5 2,5 3,5" the commas are decimal separators.
fn detect_delimiter(line: &str) -> Option<char> {
    if let Some(delimiter) = [';', '|'].into_iter().find(|&delimiter| line.contains(delimiter)) {
        return Some(delimiter);
    }
    let starts_with_numbers = || line.split_ascii_whitespace().take(3).filter_map(parse_decimal_word).count() == 3;
    if line.contains(',') && !starts_with_numbers() {
        return Some(',');
    }
    // Tabs delimit cells that may be empty or contain spaces, unless they only align space-separated numbers.
    let is_single_value = |cell: &str| cell.split_ascii_whitespace().filter_map(parse_number).nth(1).is_none();
    (line.trim_ascii().contains('\t') && line.split('\t').all(is_single_value)).then_some('\t')
}

/// Parses a whitespace-delimited word, unless a comma at either end shows that the line is comma-delimited.
fn parse_decimal_word(word: &str) -> Option<f64> {
    parse_number(word).filter(|_| !word.starts_with(',') && !word.ends_with(','))
}

/// Splits `line` at each delimiter outside double quotes, and trims spaces and quotes from the cells.
fn split_cells(line: &str, delimiter: Option<char>) -> Vec<&str> {
    let mut is_quoted = false;
    let is_delimiter = |character: char| {
        is_quoted ^= character == '"';
        !is_quoted && delimiter.map_or(character.is_whitespace(), |delimiter| character == delimiter)
    };
    let cells = line.split(is_delimiter).filter(|cell| delimiter.is_some() || !cell.is_empty());
    cells.map(|cell| cell.trim().trim_matches('"').trim()).collect()
}

/// Accepts a decimal point or a decimal comma.
fn parse_number(cell: &str) -> Option<f64> {
    cell.parse().ok().or_else(|| cell.replacen(',', ".", 1).parse().ok())
}
