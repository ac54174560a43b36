//! `groundcap describe`: lists the objects of a scan with their descriptions.

use anyhow::Result;
use clap::Args;
use groundcap_engine::Parameters;

use crate::html::HtmlOption;
use crate::options::{Common, parse_parameter};
use crate::output;
use crate::scan::{DetectionsOption, ScanOptions};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    scan: ScanOptions,
    /// The minimum score of a listed object
    #[arg(long, value_name = "SCORE", default_value_t = Parameters::default().min_object_score)]
    #[arg(value_parser = |text: &str| parse_parameter(text, |parameters, value| parameters.min_object_score = value))]
    min_object_score: f64,
    #[command(flatten)]
    detections: DetectionsOption,
    #[command(flatten)]
    html: HtmlOption,
}

pub fn run(Arguments { scan, min_object_score, detections, html }: Arguments, common: &Common) -> Result<()> {
    let page = html.open_page(&scan.path, &detections.path)?;
    let (points, map) =
        scan.build_map(common, &Parameters { min_object_score, ..scan.get_parameters() }, &detections)?;
    page.map_or(Ok(()), |page| page.write(&points, &map, &[]))?;
    let objects = map.objects()?;
    if objects.is_empty() {
        output::print_diagnostic("note", format_args!("no object scores {min_object_score} or more"));
    } else if common.json {
        objects.iter().try_for_each(output::print_json)?;
    } else {
        output::print_table(&objects, "")?;
    }
    Ok(())
}
