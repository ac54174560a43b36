//! `groundcap inspect`: statistics of a scan or a bag, and whether it forms a usable map.

mod bag;
mod clouds;
mod contents;
mod frames;

use std::io;

use anyhow::{Result, ensure};
use clap::Args;
use contents::Contents;
use groundcap_engine::{DiscardedPoints, MapError, Parameters, ScanDiagnostics, StoreyReport};
use groundcap_formats::ScanFile;
use groundcap_formats::bag::Bag;
use groundcap_scene::{Cloud, Scan};
use serde::Serialize;

use crate::options::Common;
use crate::output;
use crate::parameters::ParameterOptions;
use crate::scan::ScanOptions;

/// A larger scan is subsampled to about `SAMPLE_POINTS`, if that leaves `MIN_POINTS_PER_VOXEL` on average.
const SAMPLE_POINTS: usize = 1_000_000;
const MIN_POINTS_PER_VOXEL: usize = 4;

/// A row of the text report: a name and a value. Rows with the value `None` are omitted.
type Row = (&'static str, Option<String>);

#[derive(Args)]
#[command(mut_arg("path", |path| path.value_name("FILE_OR_BAG").help("A scan file or a bag")))]
pub struct Arguments {
    #[command(flatten)]
    scan: ScanOptions,
    #[command(flatten)]
    parameters: ParameterOptions,
}

/// The engine's diagnostics of a cloud.
#[derive(Serialize)]
struct MapReport {
    usable: bool,
    /// The z of the largest storey's main floor.
    floor: Option<f64>,
    storeys: Vec<StoreyReport>,
    discarded: Option<DiscardedPoints>,
    tilt: Option<f64>,
    wall_yaw: Option<f64>,
    tiles: Option<usize>,
    /// The mean number of points per occupied 5 cm voxel.
    points_per_cell: Option<f64>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ScanReport {
    #[serde(flatten)]
    contents: Contents,
    #[serde(flatten)]
    map_report: MapReport,
}

pub fn run(Arguments { scan: options, parameters }: Arguments, common: &Common) -> Result<()> {
    let parameters = parameters.apply_to(options.get_parameters())?;
    if Bag::is_bag(&options.path) {
        ensure!(
            !options.has_conversion(),
            "--up and --units are for scan files: a bag is in metres, and tf transforms its clouds"
        );
        return bag::run(&options.path, &parameters, common.json);
    }
    let (file, mut contents) = (ScanFile::read(&options.path)?, Contents::default());
    contents.add(&file.scan, |position| position);
    let scan = options.convert(file);
    let diagnostics = diagnose_scan(&scan, &parameters);
    let error_message = diagnostics.as_ref().err().map(|error| options.format_error(error));
    let report = ScanReport {
        contents,
        map_report: MapReport::new(diagnostics.ok(), scan.cloud.len(), Vec::from_iter(error_message)),
    };
    if common.json {
        return Ok(output::print_json(&report)?);
    }
    Ok(print_rows(report.contents.to_rows().into_iter().chain(report.map_report.to_rows()), "")?)
}

fn diagnose_scan(scan: &Scan, parameters: &Parameters) -> Result<ScanDiagnostics, MapError> {
    let step = (scan.cloud.len() / SAMPLE_POINTS) | 1;
    if step > 1 {
        let positions: Vec<_> = scan.cloud.positions.iter().copied().step_by(step).collect();
        let colours = scan.cloud.colours.as_ref().map(|colours| colours.iter().copied().step_by(step).collect());
        let sample = Scan { origin: scan.origin, ..Cloud { positions, colours }.into() };
        match ScanDiagnostics::new(&sample, parameters) {
            Ok(diagnostics) if sample.cloud.len() < MIN_POINTS_PER_VOXEL * diagnostics.voxel_count => {}
            Err(MapError::TooSparse) => {}
            Ok(diagnostics) => {
                let DiscardedPoints { below_floor, outliers } = diagnostics.discarded;
                let discarded = DiscardedPoints { below_floor: below_floor * step, outliers: outliers * step };
                return Ok(ScanDiagnostics { discarded, ..diagnostics });
            }
            Err(error) => return Err(error),
        }
    }
    ScanDiagnostics::new(scan, parameters)
}

impl MapReport {
    /// `diagnostics` is `None` if the engine rejected the cloud. `point_count` is the size of that cloud.
    fn new(diagnostics: Option<ScanDiagnostics>, point_count: usize, mut warnings: Vec<String>) -> Self {
        let diagnostics = diagnostics.as_ref();
        warnings.extend(diagnostics.iter().flat_map(|diagnostics| &diagnostics.warnings).map(ToString::to_string));
        Self {
            usable: diagnostics.is_some(),
            floor: diagnostics.and_then(|diagnostics| diagnostics.get_main_floor()),
            storeys: diagnostics.map(|diagnostics| diagnostics.storeys.clone()).unwrap_or_default(),
            discarded: diagnostics.map(|diagnostics| diagnostics.discarded),
            tilt: diagnostics.map(|diagnostics| diagnostics.tilt),
            wall_yaw: diagnostics.map(|diagnostics| diagnostics.wall_yaw),
            tiles: diagnostics.map(|diagnostics| diagnostics.tile_count),
            points_per_cell: diagnostics.map(|diagnostics| point_count as f64 / diagnostics.voxel_count as f64),
            warnings,
        }
    }

    fn to_rows(&self) -> impl Iterator<Item = Row> {
        let floor = self.floor.map_or("not visible".into(), |floor| format!("at z = {floor:.2} m"));
        let rows = [
            ("density", self.points_per_cell.map(|points| format!("{points:.1} points per occupied cube of 5 cm"))),
            ("floor", self.tiles.map(|_| floor)),
            ("storeys", (self.storeys.len() > 1).then(|| self.storeys.len().to_string())),
        ];
        let storeys =
            self.storeys.iter().map(|StoreyReport { floor, floor_range: [low, high], floor_area, .. }| {
                let range = format!("from {low:+.2} to {high:+.2} m around z = {floor:.2} m");
                ("storey", Some(format!("{floor_area:.0} square metres of visible floor, {range}")))
            });
        let discarded = self.discarded.filter(|&discarded| discarded != DiscardedPoints::default());
        let describe_discarded = |DiscardedPoints { below_floor, outliers }| {
            format!("discarded {below_floor} points below the floor, and {outliers} far from any floor")
        };
        let last_rows = [
            ("noise", discarded.map(describe_discarded)),
            (
                "tilt",
                self.tilt
                    .filter(|&tilt| tilt > 1e-3)
                    .map(|tilt| format!("{}, corrected", output::format_degrees(tilt))),
            ),
            (
                "walls",
                self.wall_yaw.map(|yaw| format!("taken as turned {} from the axes", output::format_degrees(yaw))),
            ),
            ("tiles", self.tiles.map(|tiles| tiles.to_string())),
            ("usable", Some(if self.usable { "yes" } else { "no" }.into())),
        ];
        rows.into_iter()
            .chain(storeys)
            .chain(last_rows)
            .chain(self.warnings.iter().map(|warning| ("warning", Some(warning.clone()))))
    }
}

fn print_rows(rows: impl Iterator<Item = Row>, indent: &str) -> io::Result<()> {
    let mut rows = rows.filter_map(|(name, value)| Some((name, output::sanitise_text(&value?))));
    rows.try_for_each(|(name, value)| output::print_line(format_args!("{indent}{name:8}{value}")))
}
