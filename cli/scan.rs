//! The scan file argument, with its options for the up axis and the length unit.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use groundcap_engine::{Map, MapError, Mapper, Parameters};
use groundcap_formats::bag::Bag;
use groundcap_formats::{ScanFile, read_detections};
use groundcap_model::AnyModel;
use groundcap_scene::Scan;

use crate::options::Common;
use crate::output;

#[derive(Args)]
pub struct ScanOptions {
    /// A PLY, PCD, LAS, LAZ, glTF, NumPy or XYZ text file
    #[arg(value_name = "SCAN")]
    pub path: PathBuf,
    /// The scan's up axis. The scan is rotated so that this axis becomes z, and results are in that frame [default: y
    /// for glTF, otherwise z]
    #[arg(long, value_enum, value_name = "AXIS", allow_hyphen_values = true)]
    up: Option<Axis>,
    /// The scan's unit of length. Results are always in metres [default: the unit that a LAS file declares, otherwise m]
    #[arg(long, value_enum)]
    units: Option<Units>,
}

#[derive(Args)]
pub struct DetectionsOption {
    /// A JSON file of another detector's boxes, each with label, center and size, in the frame of the results
    #[arg(long = "detections", id = "detections", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Axis {
    X,
    Y,
    Z,
    #[value(name = "-x")]
    MinusX,
    #[value(name = "-y")]
    MinusY,
    #[value(name = "-z")]
    MinusZ,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Units {
    M,
    Cm,
    Mm,
    In,
    Ft,
}

impl ScanOptions {
    /// Returns the points of `file` in metres, with z up.
    pub fn convert(&self, mut file: ScanFile) -> Scan {
        let metres = match self.units.unwrap_or(Units::M) {
            Units::M => 1.0,
            Units::Cm => 0.01,
            Units::Mm => 0.001,
            Units::In => 0.0254,
            Units::Ft => 0.3048,
        };
        let rotate = |[x, y, z]: [f64; 3]| match self.up.unwrap_or(Axis::Z) {
            Axis::X => [-z, y, x],
            Axis::Y => [x, -z, y],
            Axis::Z => [x, y, z],
            Axis::MinusX => [z, y, -x],
            Axis::MinusY => [x, z, -y],
            Axis::MinusZ => [x, -y, -z],
        };
        // The flags override what the file declares.
        file.is_y_up &= self.up.is_none();
        if self.units.is_some() {
            file.metres_per_unit = [1.0; 3];
        }
        if self.has_conversion() {
            file.scan.apply_linear_map(|position| rotate(position).map(|length| length * metres));
        }
        file.into_scan()
    }

    pub fn has_conversion(&self) -> bool {
        self.up.is_some() || self.units.is_some_and(|units| units != Units::M)
    }

    /// Returns the default parameters, with `check_up_axis` disabled if `--up` was given.
    pub fn get_parameters(&self) -> Parameters {
        Parameters { check_up_axis: self.up.is_none(), ..Parameters::default() }
    }

    /// Formats `error`, followed by the flag that fixes it.
    pub fn format_error(&self, error: &MapError) -> String {
        if let MapError::UpAxis(axis) = *error
            && ScanFile::is_gltf_path(&self.path)
        {
            // `axis` is in the frame after the y-up to z-up rotation, but --up refers to the file's axes.
            let file_axis = match axis {
                "-y" => "z",
                "y" => "-z",
                "-z" => "-y",
                other => other,
            };
            return format!(
                "the up axis seems to be {file_axis}, but glTF specifies y; pass --up {file_axis}, or --up y if y does point up"
            );
        }
        let remedy = match error {
            MapError::UpAxis(axis) => format!("; pass --up {axis}, or --up z if z does point up"),
            MapError::Units { .. } | MapError::TooSmall(_) if self.units.is_some_and(|units| units != Units::M) => {
                "; check --units".into()
            }
            MapError::Units { units: "millimetres", .. } => "; pass --units mm".into(),
            MapError::Units { units: "centimetres or inches", .. } => "; pass --units cm or --units in".into(),
            MapError::Units { .. } => "; pass --units cm".into(),
            _ => String::new(),
        };
        format!("{error}{remedy}")
    }

    /// Reads the scan, loads the model and builds the map. Prints the map's warnings to stderr.
    pub fn build_map(
        &self,
        common: &Common,
        parameters: &Parameters,
        detections: &DetectionsOption,
    ) -> Result<(Scan, Arc<Map<AnyModel>>)> {
        let path = self.path.display();
        ensure!(!Bag::is_bag(&self.path), "{path}: this is not a scan file; for a bag, use replay");
        let scan = self.convert(ScanFile::read(&self.path)?);
        let model = common.load_model(parameters)?;
        let mut mapper = Mapper::new(Arc::new(model), parameters);
        if let Some(path) = &detections.path {
            mapper.add_detections(&read_detections(path)?).with_context(|| path.display().to_string())?;
        }
        let map = mapper.build_scan(&scan);
        let map = map.map_err(|error| anyhow!("{path}: {}", self.format_error(&error)))?;
        map.warnings().iter().for_each(|warning| output::print_diagnostic("warning", warning));
        Ok((scan, map))
    }
}
