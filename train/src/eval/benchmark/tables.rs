//! Formats a report as Markdown tables in the papers' layout, with every metric multiplied by 100.

use std::fmt::{self, Display, Formatter};

use super::{Accuracy, Captions, Detection, Grounding, Report};
use crate::data::store::Dataset;
use crate::eval::metrics::Scores;

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { dataset, split, scans, data, seed, .. } = self;
        write!(out, "{dataset} {split}: {scans} scans, data {data:.12}, seed {seed}")?;
        if self.class_names_only {
            write!(out, ", class names in place of sentences")?;
        }
        self.grounding.iter().try_for_each(|metrics| write_table(out, &tabulate_grounding(metrics, *dataset)))?;
        self.captions.iter().try_for_each(|metrics| write_table(out, &tabulate_captions(metrics)))?;
        self.detection.iter().try_for_each(|metrics| write_table(out, &tabulate_detection(metrics)))
    }
}

/// The cell of the first column, then the other cells.
pub(super) type Row = (String, Vec<String>);

pub(super) fn make_row<T: ToString>(name: &str, cells: impl IntoIterator<Item = T>) -> Row {
    (name.into(), cells.into_iter().map(|cell| cell.to_string()).collect())
}

pub(super) fn format_percent(fraction: impl Into<Option<f64>>) -> String {
    fraction.into().map_or("-".into(), |fraction| format!("{:.2}", 100.0 * fraction))
}

fn tabulate_grounding(metrics: &Grounding, dataset: Dataset) -> Vec<Row> {
    let mut columns = match dataset {
        Dataset::ScanRefer => vec![("Unique", metrics.unique), ("Multiple", metrics.multiple)],
        Dataset::Nr3d => vec![
            ("Easy", metrics.easy),
            ("Hard", metrics.hard),
            ("View-dep.", metrics.view_dependent),
            ("View-indep.", metrics.view_independent),
        ],
    };
    columns.extend([("Overall", metrics.overall), ("Look-alike", metrics.look_alike)]);
    let format_fractions = |fraction: fn(&Accuracy) -> f64| {
        columns.iter().map(move |(_, subset)| format_percent((subset.count > 0).then(|| fraction(subset))))
    };
    vec![
        make_row("Grounding", columns.iter().map(|column| column.0)),
        make_row("Acc@0.25", format_fractions(|subset| subset.acc25)),
        make_row("Acc@0.5", format_fractions(|subset| subset.acc50)),
        make_row("Sentences", columns.iter().map(|column| column.1.count)),
    ]
}

pub(super) fn format_caption_cells(scores: Scores) -> [String; 4] {
    [Some(scores.cider), Some(scores.bleu[3]), scores.meteor, Some(scores.rouge_l)].map(format_percent)
}

fn tabulate_captions(metrics: &Captions) -> Vec<Row> {
    vec![
        make_row(&format!("Captions of {} objects", metrics.objects), ["C", "B-4", "M", "R"]),
        make_row("@0.25", format_caption_cells(metrics.at25)),
        make_row("@0.5", format_caption_cells(metrics.at50)),
    ]
}

fn tabulate_detection(metrics: &Detection) -> Vec<Row> {
    let classes =
        metrics.classes.iter().map(|class| make_row(class.class, [class.ap25, class.ap50].map(format_percent)));
    let mean = make_row("mAP", [metrics.map25, metrics.map50].map(format_percent));
    [make_row("Detection", ["AP@0.25", "AP@0.5"])].into_iter().chain(classes).chain([mean]).collect()
}

/// The first row is the header.
pub(super) fn write_table(out: &mut Formatter, rows: &[Row]) -> fmt::Result {
    let first = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    let width = |column: usize| rows.iter().map(|row| row.1[column].len()).max().unwrap_or(0);
    let rule = make_row(&"-".repeat(first), (0..rows[0].1.len()).map(|column| format!("{:->1$}", ":", width(column))));
    writeln!(out)?;
    for (name, cells) in [&rows[0], &rule].into_iter().chain(&rows[1..]) {
        write!(out, "\n| {name:first$} |")?;
        cells.iter().enumerate().try_for_each(|(column, cell)| write!(out, " {cell:>0$} |", width(column)))?;
    }
    Ok(())
}
