//! Points in records of a fixed size, as PointCloud2, PLY and PCD store them.

use crate::{Cloud, Scan};

/// The maximum point count of a file or a message.
pub const MAX_POINTS: usize = 100_000_000;

/// A floating-point colour channel below this threshold implies the range [-1, 1] instead of [0, 1].
pub const SIGNED_COLOUR_THRESHOLD: f32 = -0.05;

/// Gaussian splats store colour as coefficients of the degree-0 spherical harmonic, whose value is `1 / (2 sqrt(pi))`.
const SPLAT_CHANNEL_NAMES: [&str; 3] = ["f_dc_0", "f_dc_1", "f_dc_2"];
const SPHERICAL_HARMONIC_0: f32 = 0.282_094_8;
const PACKED_COLOUR_NAMES: [&str; 2] = ["rgb", "rgba"];
const CHANNEL_NAMES: [[&str; 3]; 5] = [
    ["red", "green", "blue"],
    ["r", "g", "b"],
    ["diffuse_red", "diffuse_green", "diffuse_blue"],
    ["scalar_red", "scalar_green", "scalar_blue"],
    SPLAT_CHANNEL_NAMES,
];

macro_rules! define_scalars {
    ($($variant:ident: $primitive:ty),*) => {
        /// The scalar type of a field.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Scalar { $($variant),* }

        impl Scalar {
            pub fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$primitive>()),* }
            }

            /// Reads the value at the start of `bytes`, whose length must be at least [`Self::size`].
            #[inline]
            pub fn read(self, bytes: &[u8], big_endian: bool) -> f64 {
                match self {
                    $(Self::$variant if big_endian => <$primitive>::from_be_bytes(copy_prefix(bytes)) as f64,
                    Self::$variant => <$primitive>::from_le_bytes(copy_prefix(bytes)) as f64),*
                }
            }

            /// Appends `value` as this type, in little-endian order.
            pub fn write(self, value: f64, bytes: &mut Vec<u8>) {
                match self { $(Self::$variant => bytes.extend((value as $primitive).to_le_bytes())),* }
            }
        }
    };
}
define_scalars!(I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64, F32: f32, F64: f64);

#[inline]
fn copy_prefix<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[..N]);
    array
}

/// A named scalar field of a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub offset: usize,
    pub scalar: Scalar,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LayoutError {
    #[error("no x, y and z fields (the fields are: {0:.200})")]
    NoPositions(String),
    #[error("field {name} offset {offset} exceeds the point size of {step} bytes")]
    FieldOutside { name: String, offset: usize, step: usize },
    #[error("the point count {0} exceeds the limit of {MAX_POINTS}")]
    TooManyPoints(u64),
    #[error("data has {actual} bytes, expected {expected} from width, height, point_step and row_step")]
    WrongLength { actual: usize, expected: u64 },
}

/// The byte offset and scalar type of each component of a position or colour.
type Locations = [(usize, Scalar); 3];

enum Positions {
    /// Little-endian f32 values, which need no conversion.
    F32(Vec<[f32; 3]>),
    F64(Vec<[f64; 3]>),
}

enum Colours {
    None,
    /// The offsets of the red, green and blue bytes.
    Bytes([usize; 3], Vec<[u8; 3]>),
    /// Channels wider than a byte, whose range is known only after all points are read.
    Wide(Locations, Vec<[f32; 3]>),
    SphericalHarmonics(Locations, Vec<[u8; 3]>),
}

/// Builds a [`Scan`] from batches of records.
pub struct Decoder {
    step: usize,
    big_endian: bool,
    axes: Locations,
    positions: Positions,
    colours: Colours,
    stored_points: usize,
}

impl Decoder {
    /// Creates a decoder for records of `step` bytes. Fields other than position and colour are ignored.
    pub fn new(fields: &[Field], step: usize, big_endian: bool) -> Result<Self, LayoutError> {
        let find_field = |name: &str| fields.iter().find(|field| field.name.eq_ignore_ascii_case(name));
        let get_location = |field: &Field| match field.offset.checked_add(field.scalar.size()) {
            Some(end) if end <= step => Ok((field.offset, field.scalar)),
            _ => Err(LayoutError::FieldOutside { name: field.name.clone(), offset: field.offset, step }),
        };
        let find_triple = |[a, b, c]: [&str; 3]| Some([find_field(a)?, find_field(b)?, find_field(c)?]);
        let get_locations = |[a, b, c]: [&Field; 3]| {
            Ok::<Locations, LayoutError>([get_location(a)?, get_location(b)?, get_location(c)?])
        };
        let has_type = |locations: Locations, scalar| locations.iter().all(|location| location.1 == scalar);

        let join_names = || fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(" ");
        let axes = get_locations(find_triple(["x", "y", "z"]).ok_or_else(|| LayoutError::NoPositions(join_names()))?)?;
        let is_native_f32 = has_type(axes, Scalar::F32) && !big_endian;
        let positions = if is_native_f32 { Positions::F32(Vec::new()) } else { Positions::F64(Vec::new()) };

        let packed = PACKED_COLOUR_NAMES.into_iter().filter_map(find_field).find(|field| field.scalar.size() == 4);
        let colours = if let Some(field) = packed {
            let (offset, _) = get_location(field)?;
            Colours::Bytes(if big_endian { [1, 2, 3] } else { [2, 1, 0] }.map(|byte| offset + byte), Vec::new())
        } else {
            let names = CHANNEL_NAMES.into_iter().find(|&names| find_triple(names).is_some());
            match names.and_then(find_triple).map(get_locations).transpose()? {
                Some(locations) if names == Some(SPLAT_CHANNEL_NAMES) => {
                    Colours::SphericalHarmonics(locations, Vec::new())
                }
                Some(locations) if has_type(locations, Scalar::U8) => {
                    Colours::Bytes(locations.map(|location| location.0), Vec::new())
                }
                Some(locations) => Colours::Wide(locations, Vec::new()),
                None => Colours::None,
            }
        };
        Ok(Self { step, big_endian, axes, positions, colours, stored_points: 0 })
    }

    /// Reserves capacity for `count` more points.
    pub fn reserve(&mut self, count: usize) {
        match &mut self.positions {
            Positions::F32(positions) => positions.reserve(count),
            Positions::F64(positions) => positions.reserve(count),
        }
        if let Colours::Bytes(_, colours) = &mut self.colours {
            colours.reserve(count);
        }
    }

    /// Appends the finite points of the complete records in `bytes`.
    pub fn decode(&mut self, bytes: &[u8]) {
        let (axes, big_endian) = (self.axes, self.big_endian);
        let read_triple = |locations: Locations, record: &[u8]| {
            locations.map(|(offset, scalar)| scalar.read(&record[offset..], big_endian))
        };
        let records = bytes.chunks_exact(self.step);
        self.stored_points += records.len();
        for record in records {
            match &mut self.positions {
                Positions::F32(positions) => {
                    let read_f32 = |axis: usize| f32::from_le_bytes(copy_prefix(&record[axes[axis].0..]));
                    let position = [read_f32(0), read_f32(1), read_f32(2)];
                    if !position.iter().all(|value| value.is_finite()) {
                        continue;
                    }
                    positions.push(position);
                }
                Positions::F64(positions) => {
                    let position = read_triple(axes, record);
                    if !position.iter().all(|value| value.is_finite()) {
                        continue;
                    }
                    positions.push(position);
                }
            }
            match &mut self.colours {
                Colours::None => {}
                Colours::Bytes([r, g, b], colours) => colours.push([record[*r], record[*g], record[*b]]),
                Colours::Wide(locations, colours) => {
                    colours.push(read_triple(*locations, record).map(|value| value as f32))
                }
                Colours::SphericalHarmonics(locations, colours) => {
                    let to_channel = |value: f64| (255.0 * (0.5 + SPHERICAL_HARMONIC_0 * value as f32)).round() as u8;
                    colours.push(read_triple(*locations, record).map(to_channel));
                }
            }
        }
    }

    pub fn finish(self) -> Scan {
        let colours = match self.colours {
            Colours::None => None,
            Colours::Bytes(_, colours) | Colours::SphericalHarmonics(_, colours) => Some(colours),
            Colours::Wide(locations, colours) => {
                Some(quantize_colours(&colours, matches!(locations[0].1, Scalar::F32 | Scalar::F64)))
            }
        };
        let scan = match self.positions {
            Positions::F32(positions) => Scan::from(Cloud { positions, colours }),
            Positions::F64(positions) => Scan::from_doubles(&positions, colours),
        };
        Scan { stored_points: self.stored_points, ..scan }
    }
}

/// Infers the channel range from the values, since no format declares it: [0, 1], [-1, 1], [0, 255] or [0, 65535].
fn quantize_colours(colours: &[[f32; 3]], is_float: bool) -> Vec<[u8; 3]> {
    let values = colours.as_flattened().iter().filter(|value| value.is_finite());
    let (min, max) = values.fold((0.0_f32, 0.0_f32), |(min, max), &value| (min.min(value), max.max(value)));
    let (offset, scale) = match max {
        ..2.0 if is_float && (-1.01..SIGNED_COLOUR_THRESHOLD).contains(&min) => (1.0, 127.5),
        ..2.0 if is_float => (0.0, 255.0),
        ..256.0 => (0.0, 1.0),
        _ => (0.0, 1.0 / 257.0),
    };
    colours.iter().map(|colour| colour.map(|value| ((value + offset) * scale).round() as u8)).collect()
}
