//! NumPy `.npy` files with one row per point: plain arrays, and structured arrays with named fields.

use std::io::Read;

use groundcap_scene::Scan;
use groundcap_scene::records::{Field, Scalar};
use serde::Deserialize;

use crate::ErrorKind;
use crate::columns::decode_unnamed_columns;
use crate::source::{Source, find_scalar, interleave_fields, pack_fields};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 14;
const MAX_COLUMN_COUNT: usize = 256;

#[derive(Deserialize)]
struct Header {
    descr: Dtype,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Type strings have the form `<f4`: byte order, type letter, size.
#[derive(Deserialize)]
#[serde(untagged)]
enum Dtype {
    Plain(String),
    /// The name and the type string of each field.
    Structured(Vec<(String, String)>),
}

pub fn read_npy(source: &mut Source) -> Result<Scan, ErrorKind> {
    let Header { descr, fortran_order, shape } = read_header(source)?;
    match descr {
        Dtype::Plain(dtype) => read_plain_array(source, &dtype, &shape, fortran_order),
        Dtype::Structured(dtypes) => read_structured_array(source, &dtypes, count_elements(&shape)),
    }
}

fn read_plain_array(
    source: &mut Source,
    dtype: &str,
    shape: &[usize],
    is_column_major: bool,
) -> Result<Scan, ErrorKind> {
    let scalar = parse_scalar(dtype).ok_or_else(|| create_dtype_error(dtype))?;
    let Some((&column_count @ 3..=MAX_COLUMN_COUNT, row_shape @ [_, ..])) = shape.split_last() else {
        return Err(ErrorKind::Array(format!("the shape is {shape:?}")));
    };
    let point_count = count_elements(row_shape);
    let (fields, stride) = pack_fields(std::iter::repeat_n(("", scalar), column_count));
    source.check_point_count(point_count, stride)?;
    let mut records = source.read_bytes(point_count * stride)?;
    if is_column_major {
        records = interleave_fields(&records, &vec![scalar.size(); column_count]);
    }
    decode_unnamed_columns(&records, fields, stride, dtype.starts_with('>'), None)
}

fn read_structured_array(source: &mut Source, dtypes: &[(String, String)], count: usize) -> Result<Scan, ErrorKind> {
    let (mut fields, mut stride) = (Vec::new(), 0);
    for (name, dtype) in dtypes {
        // Padding, booleans and byte strings are skipped.
        let skipped_size = ["|V", "|b", "|S"].iter().find_map(|prefix| dtype.strip_prefix(prefix)?.parse::<u8>().ok());
        let scalar = parse_scalar(dtype);
        fields.extend(scalar.map(|scalar| Field { name: name.clone(), offset: stride, scalar }));
        stride +=
            scalar.map(Scalar::size).or(skipped_size.map(usize::from)).ok_or_else(|| create_dtype_error(dtype))?;
    }
    let has_byte_order = |mark| dtypes.iter().any(|(_, dtype)| dtype.starts_with(mark));
    if has_byte_order('<') && has_byte_order('>') {
        return Err(ErrorKind::Array("the fields have mixed byte orders".into()));
    }
    source.read_records(&fields, stride, count, has_byte_order('>'))
}

fn read_header(source: &mut Source) -> Result<Header, ErrorKind> {
    source.check_not_empty()?;
    let prefix = source.read_bytes(MAGIC.len() + 2)?;
    let length_size = match prefix.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some(_) => 4,
        None => return Err(ErrorKind::Header("the file does not start with NumPy's magic string".into())),
    };
    let mut length = [0; 8];
    source.read_exact(&mut length[..length_size])?;
    let text = source.read_bytes(u64::from_le_bytes(length).min(MAX_HEADER_BYTES) as usize)?;
    // The header is a Python dictionary, which is valid YAML once its tuples are lists.
    let text = String::from_utf8_lossy(&text).replace('(', "[").replace(')', "]");
    serde_norway::from_str(&text).map_err(|_| ErrorKind::Array("the header is malformed or has nested fields".into()))
}

fn count_elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &length| product.saturating_mul(length))
}

fn parse_scalar(dtype: &str) -> Option<Scalar> {
    // NumPy's upper-case letters are other types: `U` is a Unicode string.
    let letter = dtype.get(1..2).filter(|letter| letter.starts_with(char::is_lowercase))?;
    find_scalar(letter, dtype.get(2..)?.parse().ok()?)
}

fn create_dtype_error(dtype: &str) -> ErrorKind {
    ErrorKind::Array(format!("the dtype is {dtype:.20}"))
}
