//! The PLY header.
//!
//! The PLY crates reject what common tools write: 64-bit integers, and names such as `scalar_Planarity_(0.05)`.

use groundcap_scene::records::Scalar;

use crate::ErrorKind;
use crate::source::Source;

pub struct Header {
    pub encoding: Encoding,
    pub elements: Vec<Element>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Ascii,
    LittleEndian,
    BigEndian,
}

pub struct Element {
    pub name: String,
    pub count: usize,
    pub properties: Vec<Property>,
}

pub struct Property {
    pub name: String,
    pub scalar: Scalar,
    /// The type of the length prefix, if the property is a list.
    pub length_scalar: Option<Scalar>,
}

pub fn read_header(source: &mut Source) -> Result<Header, ErrorKind> {
    source.check_not_empty()?;
    if !(source.advance_line().unwrap_or(false) && source.current_line().trim_ascii().eq_ignore_ascii_case("ply")) {
        return Err(ErrorKind::NotPly);
    }
    let (mut encoding, mut elements) = (None, Vec::<Element>::new());
    for line in source.read_header_lines("end_header")? {
        let create_error = || ErrorKind::Header(format!("cannot parse \"{line:.80}\""));
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["format", "ascii", _] => encoding = Some(Encoding::Ascii),
            ["format", "binary_little_endian", _] => encoding = Some(Encoding::LittleEndian),
            ["format", "binary_big_endian", _] => encoding = Some(Encoding::BigEndian),
            ["element", name, count] => elements.push(Element {
                name: name.into(),
                count: count.parse().map_err(|_| create_error())?,
                properties: Vec::new(),
            }),
            ["property", ref words @ ..] => {
                let (element, property) = elements.last_mut().zip(parse_property(words)).ok_or_else(create_error)?;
                element.properties.push(property);
            }
            ["comment" | "obj_info" | "end_header", ..] => {}
            _ => return Err(create_error()),
        }
    }
    elements.retain(|element| element.name == "vertex" || !element.properties.is_empty());
    Ok(Header { encoding: encoding.ok_or_else(|| ErrorKind::Header("no format line".into()))?, elements })
}

/// Parses the words after `property`. A name may contain any characters, including spaces.
fn parse_property(words: &[&str]) -> Option<Property> {
    let (length_scalar, words) = match words {
        ["list", length_type, rest @ ..] => (Some(parse_scalar(length_type)?), rest),
        _ => (None, words),
    };
    let (type_name, name) = words.split_first().filter(|(_, name)| !name.is_empty())?;
    if matches!(*type_name, "half" | "float16") {
        // Half-precision values are skipped. The suffix keeps them from being decoded as a position or a colour.
        return Some(Property { name: name.join(" ") + "(float16)", scalar: Scalar::U16, length_scalar });
    }
    Some(Property { name: name.join(" "), scalar: parse_scalar(type_name)?, length_scalar })
}

fn parse_scalar(type_name: &str) -> Option<Scalar> {
    Some(match type_name {
        "char" | "int8" => Scalar::I8,
        "uchar" | "uint8" | "bool" => Scalar::U8,
        "short" | "int16" => Scalar::I16,
        "ushort" | "uint16" => Scalar::U16,
        "int" | "int32" => Scalar::I32,
        "uint" | "uint32" => Scalar::U32,
        "int64" => Scalar::I64,
        "uint64" => Scalar::U64,
        "float" | "float32" => Scalar::F32,
        "double" | "float64" => Scalar::F64,
        _ => return None,
    })
}
