//! Writes results to stdout and diagnostics to stderr. Neither panics on a closed stream.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use groundcap_engine::{Answer, AnswerJson, Object};
use serde::Serialize;

/// Longer commands are truncated in the text output.
const MAX_SHOWN_CHARACTERS: usize = 200;

/// Prints each answer when it is added.
pub struct AnswerList {
    is_json: bool,
    is_empty: bool,
    /// `Some` if the answers are needed afterwards. A broken pipe on stdout is then ignored.
    answers: Option<Vec<Answer>>,
}

impl AnswerList {
    pub fn new(is_json: bool, retains_answers: bool) -> Self {
        Self { is_json, is_empty: true, answers: retains_answers.then(Vec::new) }
    }

    pub fn add(&mut self, answer: Answer) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { "\n" };
        let printed =
            if self.is_json { print_json(&AnswerJson::from(&answer)) } else { print_answer(&answer, separator) };
        let Some(answers) = &mut self.answers else { return printed };
        answers.push(answer);
        printed.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }

    pub fn get_answers(&self) -> &[Answer] {
        self.answers.as_deref().unwrap_or_default()
    }
}

fn print_answer(answer: &Answer, separator: &str) -> io::Result<()> {
    print_line(format_args!("{separator}> {}", sanitise_text(&truncate_command(&answer.command))))?;
    print_line(format_args!("{}: {}", answer.status.name(), answer.reply))?;
    if !answer.candidates.is_empty() {
        print_table(&answer.candidates, "  ")?;
    }
    if answer.has_goal {
        let verdict = if answer.should_move { "" } else { " (the robot would not move)" };
        print_line(format_args!(
            "  goal: {}, facing {}{verdict}",
            format_point(answer.goal.position),
            format_degrees(answer.goal.yaw)
        ))?;
    }
    Ok(())
}

pub fn truncate_command(command: &str) -> String {
    let start: String = command.chars().take(MAX_SHOWN_CHARACTERS).collect();
    if start.len() < command.len() { start + "..." } else { start }
}

pub fn print_line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_line(serde_json::to_string(value)?)
}

pub fn print_diagnostic(kind: &str, text: impl Display) {
    // A failed write to stderr cannot be reported anywhere.
    let _ = writeln!(io::stderr(), "{kind}: {}", sanitise_text(&text.to_string()));
}

/// Replaces control characters other than newlines with spaces, so that input text cannot control the terminal.
pub fn sanitise_text(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', " ")
}

pub fn format_point([x, y, z]: [f64; 3]) -> String {
    format!("({x:.2}, {y:.2}, {z:.2})")
}

/// Prints `objects` in aligned columns under a header, with `indent` before each line.
pub fn print_table(objects: &[Object], indent: &str) -> io::Result<()> {
    let heading = ["id", "label", "score", "centre (m)", "size (m)", "yaw", "description"].map(String::from);
    let row = |object: &Object| {
        let [x, y, z] = object.size;
        [
            object.id.to_string(),
            object.label.clone(),
            format!("{:.2}", object.score),
            format_point(object.center),
            format!("{x:.2} x {y:.2} x {z:.2}"),
            format_degrees(object.yaw),
            object.description.clone(),
        ]
    };
    let rows: Vec<[String; 7]> = [heading].into_iter().chain(objects.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 7] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print_line(format_args!("{indent}{}", sanitise_text(cells.join("  ").trim_end())))
    })
}

pub fn format_degrees(radians: f64) -> String {
    format!("{}°", radians.to_degrees().round() as i32)
}

/// Prints the path of a newly written model directory.
pub fn print_model_directory(directory: &Path, as_json: bool) -> io::Result<()> {
    let directory = directory.display().to_string();
    if as_json {
        print_json(&serde_json::json!({ "model": directory }))
    } else {
        print_line(format_args!("Wrote the model directory {directory}. Use it with --model {directory}"))
    }
}
