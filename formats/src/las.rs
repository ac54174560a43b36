//! LAS files, and their compressed form LAZ.

mod units;
mod validation;

use std::fs::File;
use std::io::BufReader;

use groundcap_scene::Scan;
use las::{PointDataBuilder, Reader};

use crate::{ErrorKind, ScanFile};

const BATCH_SIZE: u64 = 4096;

pub fn read_las(file: File) -> Result<ScanFile, ErrorKind> {
    if file.metadata()?.len() == 0 {
        return Err(ErrorKind::Empty);
    }
    validation::check_sizes(&file)?;
    let mut reader = Reader::new(BufReader::new(file))?;
    let mut batch = PointDataBuilder::new().for_header(reader.header()).build();
    let (mut positions, mut colours) = (Vec::new(), Vec::new());
    while reader.fill_points(BATCH_SIZE, &mut batch)? > 0 {
        positions.extend(batch.x().zip(batch.y()).zip(batch.z()).map(|((x, y), z)| [x, y, z]));
        colours.extend(batch.rgb().into_iter().flatten().map(<[u16; 3]>::from));
    }
    if !positions.as_flattened().iter().all(|value| value.is_finite()) {
        return Err(ErrorKind::Header("a scale factor or an offset is not finite".into()));
    }
    // The specification requires 16 bits per channel, but many writers store 8-bit values.
    let shift = if colours.as_flattened().iter().any(|&channel| channel > 255) { 8 } else { 0 };
    let convert_colour = |colour: &[u16; 3]| colour.map(|channel| (channel >> shift) as u8);
    let colours = reader.header().point_format().has_color.then(|| colours.iter().map(convert_colour).collect());
    let metres_per_unit = units::read_units(reader.header());
    Ok(ScanFile { metres_per_unit, ..Scan::from_doubles(&positions, colours).into() })
}

impl From<las::Error> for ErrorKind {
    fn from(error: las::Error) -> Self {
        match error {
            las::Error::Io(error) => error.into(),
            las::Error::LasZipError(_) => Self::Compression,
            other => Self::Las(other.to_string()),
        }
    }
}
