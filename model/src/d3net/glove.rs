//! Reads GloVe's text format: one word and its vector per line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::{Error, Result};

/// Calls `on_vector` with each word for which `is_needed` is true, and its vector of `width` values.
pub fn read_glove(
    path: &Path,
    width: usize,
    is_needed: impl Fn(&str) -> bool,
    mut on_vector: impl FnMut(&str, Vec<f32>),
) -> Result<()> {
    let make_error = |cause: String| Error::Glove { path: path.into(), cause };
    let file = File::open(path).map_err(|cause| make_error(cause.to_string()))?;
    for (number, line) in (1..).zip(BufReader::new(file).lines()) {
        let line = line.map_err(|cause| make_error(format!("line {number}: {cause}")))?;
        let mut fields = line.trim_start_matches('\u{feff}').split_ascii_whitespace();
        // The first line is always parsed, so that a file in another format is rejected.
        let Some(word) = fields.next().filter(|word| number == 1 || is_needed(word)) else { continue };
        let fields: Vec<&str> = fields.collect();
        let value =
            |field: &&str| field.parse::<f64>().ok().map(|value| value as f32).filter(|value| value.is_finite());
        match fields.iter().map(value).collect::<Option<Vec<f32>>>() {
            Some(vector) if vector.len() == width => {
                if is_needed(word) {
                    on_vector(word, vector);
                }
            }
            // The largest GloVe file contains multi-word entries. They cannot match a token, so they are skipped.
            None if fields.len() > width && number > 1 => {}
            _ => return Err(make_error(format!("line {number} is not a word and {width} numbers"))),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Result<Vec<(String, Vec<f32>)>> {
        let (file, mut found) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
        std::fs::write(&file, text).unwrap();
        read_glove(file.path(), 2, |word| word != "of", |word, vector| found.push((word.into(), vector)))?;
        Ok(found)
    }

    #[test]
    fn bom_crlf_and_blank_lines_are_accepted() {
        let clean = parse_text("the 0.5 -1e-1\nof 1 2\n. 3 4\n").unwrap();
        assert_eq!(clean, [("the".into(), vec![0.5, -0.1]), (".".into(), vec![3.0, 4.0])]);
        assert_eq!(parse_text("\u{feff}the\t0.5 -1e-1 \r\n\r\n. . . 7 8\r\n. 3 4").unwrap(), clean);
        for (text, line) in [("400000 300\n", 1), ("of 1 2 3\n", 1), ("a 1 2\nb 1,5 2\n", 2), ("a 1 2\nb nan 2\n", 2)] {
            assert!(
                parse_text(text).unwrap_err().to_string().contains(&format!("line {line} is not a word and 2 numbers"))
            );
        }
    }
}
