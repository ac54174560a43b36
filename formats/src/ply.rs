//! PLY files: ASCII or binary, point clouds or meshes.

mod header;

use std::io::{self, Read, Write};

use groundcap_scene::records::Scalar;
use groundcap_scene::{Cloud, Scan};
use header::{Element, Encoding, Header, read_header};

use crate::mesh::triangulate_fan;
use crate::source::{Source, pack_fields};
use crate::{ErrorKind, ScanFile};

const FACE_LIST_NAMES: [&str; 2] = ["vertex_indices", "vertex_index"];

pub fn read_ply(source: &mut Source) -> Result<ScanFile, ErrorKind> {
    let Header { encoding, elements } = read_header(source)?;
    let vertices = elements.iter().find(|element| element.name == "vertex");
    let vertices = vertices.ok_or_else(|| ErrorKind::Header("no vertex element".into()))?;
    let vertex_count = vertices.count;
    source.check_point_count(vertex_count, vertices.properties.len())?;
    if encoding == Encoding::Ascii {
        source.check_row_count(elements.iter().fold(0, |total, element| element.count.saturating_add(total)))?;
    }
    let mut file = ScanFile::from(Scan::default());
    for element in &elements {
        let mut reader = RowReader { element, encoding, line_values: Vec::new(), face_indices: Vec::new() };
        if std::ptr::eq(element, vertices) {
            file.scan = reader.read_vertices(source)?;
            continue;
        }
        if element.name == vertices.name {
            return Err(ErrorKind::Header("more than one vertex element".into()));
        }
        let mut scalars = Vec::new();
        for _ in 0..element.count {
            reader.read_row(source, &mut scalars)?;
            if let Some(&index) = reader.face_indices.iter().find(|&index| !(0.0..vertex_count as f64).contains(index))
            {
                return Err(ErrorKind::VertexIndex { index, vertex_count });
            }
            let triangles = triangulate_fan(&reader.face_indices);
            file.triangles.extend(triangles.map(|triangle| triangle.map(|index| index as u32)));
        }
    }
    Ok(file)
}

/// Reads the rows of one element.
struct RowReader<'a> {
    element: &'a Element,
    encoding: Encoding,
    line_values: Vec<f64>,
    /// The vertex indices of the last row, if it was a face.
    face_indices: Vec<f64>,
}

impl RowReader<'_> {
    fn read_vertices(&mut self, source: &mut Source) -> Result<Scan, ErrorKind> {
        let Element { properties, count, .. } = self.element;
        let columns: Vec<(&str, Scalar)> = (properties.iter())
            .filter(|property| property.length_scalar.is_none())
            .map(|property| (property.name.as_str(), property.scalar))
            .collect();
        if self.encoding == Encoding::Ascii || columns.len() < properties.len() {
            return source.read_rows(&columns, *count, |source, numbers| self.read_row(source, numbers));
        }
        let (fields, stride) = pack_fields(columns);
        source.read_records(&fields, stride, *count, self.encoding == Encoding::BigEndian)
    }

    /// Reads one row, and replaces the content of `scalars` with its non-list properties.
    fn read_row(&mut self, source: &mut Source, scalars: &mut Vec<f64>) -> Result<(), ErrorKind> {
        let is_ascii = self.encoding == Encoding::Ascii;
        if is_ascii {
            source.read_numbers(&mut self.line_values)?;
        }
        let mut line_values = self.line_values.iter().copied();
        let mut read_value = |scalar: Scalar| {
            if is_ascii {
                return line_values.next().ok_or_else(|| source.create_count_error(self.line_values.len()));
            }
            let mut bytes = [0; 8];
            source.read_exact(&mut bytes[..scalar.size()])?;
            Ok(scalar.read(&bytes, self.encoding == Encoding::BigEndian))
        };
        scalars.clear();
        self.face_indices.clear();
        for property in &self.element.properties {
            let Some(length_scalar) = property.length_scalar else {
                scalars.push(read_value(property.scalar)?);
                continue;
            };
            let is_face = self.element.name == "face" && FACE_LIST_NAMES.contains(&property.name.as_str());
            for _ in 0..read_value(length_scalar)? as usize {
                self.face_indices.extend(is_face.then_some(read_value(property.scalar)?));
            }
        }
        if line_values.next().is_some() { Err(source.create_count_error(self.line_values.len())) } else { Ok(()) }
    }
}

pub fn write_cloud(writer: &mut dyn Write, cloud: &Cloud) -> io::Result<()> {
    writeln!(writer, "ply\nformat binary_little_endian 1.0\nelement vertex {}", cloud.len())?;
    writeln!(writer, "property float x\nproperty float y\nproperty float z")?;
    if cloud.colours.is_some() {
        writeln!(writer, "property uchar red\nproperty uchar green\nproperty uchar blue")?;
    }
    writeln!(writer, "end_header")?;
    for (index, position) in cloud.positions.iter().enumerate() {
        writer.write_all(position.map(f32::to_le_bytes).as_flattened())?;
        if let Some(colours) = &cloud.colours {
            writer.write_all(&colours[index])?;
        }
    }
    Ok(())
}
