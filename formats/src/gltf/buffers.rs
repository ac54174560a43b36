//! The binary data of a glTF file: the GLB container, URIs, buffer views and accessors.

use std::borrow::Cow;
use std::path::{Component, Path};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use groundcap_scene::records::Scalar;

use super::document::{Document, get_item};
use crate::ErrorKind;

pub const GLB_MAGIC: &[u8] = b"glTF";
const GLB_HEADER_SIZE: usize = 12;

/// Splits a GLB file into its JSON chunk and its binary chunk, which may be empty.
pub fn split_glb(bytes: &[u8]) -> Result<(&[u8], &[u8]), ErrorKind> {
    let (header, chunks) = bytes.split_at_checked(GLB_HEADER_SIZE).ok_or(ErrorKind::Truncated)?;
    let version = Scalar::U32.read(&header[GLB_MAGIC.len()..], false);
    if version != 2.0 {
        return Err(ErrorKind::Gltf(format!("the GLB version is {version}, expected 2")));
    }
    let (json, remainder) = split_chunk(chunks)?;
    Ok((json, if remainder.is_empty() { remainder } else { split_chunk(remainder)?.0 }))
}

/// Returns the data of the first chunk, and the bytes after it.
fn split_chunk(bytes: &[u8]) -> Result<(&[u8], &[u8]), ErrorKind> {
    let (header, data) = bytes.split_at_checked(8).ok_or(ErrorKind::Truncated)?;
    data.split_at_checked(Scalar::U32.read(header, false) as usize).ok_or(ErrorKind::Truncated)
}

/// Reads a `data:` URI, or a file under `directory`. Other URIs are rejected, so that a downloaded model cannot copy
/// unrelated files into the output.
pub fn read_uri(uri: &str, directory: &Path) -> Result<Vec<u8>, ErrorKind> {
    if let Some((_, encoded)) = uri.strip_prefix("data:").and_then(|data| data.split_once(";base64,")) {
        return (STANDARD_PAD_INDIFFERENT.decode(encoded))
            .map_err(|error| ErrorKind::Gltf(format!("a data URI is not valid base64: {error}")));
    }
    let name = percent_encoding::percent_decode_str(uri).decode_utf8_lossy().replace('\\', "/");
    let is_local = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !is_local || name.contains(":/") {
        return Err(ErrorKind::Gltf(format!("the URI {uri:.120?} is outside the file's directory; export as .glb")));
    }
    let path = directory.join(name);
    std::fs::read(&path).map_err(|cause| ErrorKind::ReferencedFile { path, cause })
}

/// The loaded buffers of a document.
pub struct Buffers<'a> {
    document: &'a Document,
    buffers: Vec<Cow<'a, [u8]>>,
}

impl<'a> Buffers<'a> {
    pub fn load(document: &'a Document, binary_chunk: &'a [u8], directory: &Path) -> Result<Self, ErrorKind> {
        let buffers = document.buffers.iter().map(|buffer| match &buffer.uri {
            Some(uri) => read_uri(uri, directory).map(Cow::Owned),
            None => Ok(Cow::Borrowed(binary_chunk)),
        });
        Ok(Self { document, buffers: buffers.collect::<Result<_, _>>()? })
    }

    pub fn get_view(&self, index: usize) -> Result<&[u8], ErrorKind> {
        let view = get_item(&self.document.buffer_views, "bufferViews", index)?;
        let buffer = get_item(&self.buffers, "buffers", view.buffer)?;
        buffer.get(view.byte_offset..view.byte_offset.saturating_add(view.byte_length)).ok_or_else(|| {
            let size = buffer.len();
            ErrorKind::Gltf(format!("bufferViews[{index}] exceeds its buffer of {size} bytes, which may be truncated"))
        })
    }

    /// Returns an accessor whose elements have at least `N` components.
    pub fn get_accessor<const N: usize>(&self, index: usize) -> Result<Accessor<'_, N>, ErrorKind> {
        let accessor = get_item(&self.document.accessors, "accessors", index)?;
        let create_error = |reason: String| ErrorKind::Gltf(format!("accessors[{index}] {reason}"));
        let (scalar, max_value) = match accessor.component_type {
            5120 => (Scalar::I8, i8::MAX.into()),
            5121 => (Scalar::U8, u8::MAX.into()),
            5122 => (Scalar::I16, i16::MAX.into()),
            5123 => (Scalar::U16, u16::MAX.into()),
            5125 => (Scalar::U32, u32::MAX.into()),
            5126 => (Scalar::F32, 1.0),
            other => return Err(create_error(format!("has the unknown componentType {other}"))),
        };
        let type_index = ["SCALAR", "VEC2", "VEC3", "VEC4"].iter().position(|name| *name == accessor.element_type);
        let component_count = type_index.map(|index| index + 1).filter(|&count| count >= N).ok_or_else(|| {
            create_error(format!("has the type {:.20?}, expected {N} components", accessor.element_type))
        })?;
        let (Some(view_index), None) = (accessor.buffer_view, &accessor.sparse) else {
            return Err(create_error("is sparse or has no bufferView, which is not supported".into()));
        };
        let bytes = self.get_view(view_index)?.get(accessor.byte_offset..).unwrap_or_default();
        let element_size = component_count * scalar.size();
        let stride = self.document.buffer_views[view_index].byte_stride.filter(|&stride| stride > 0);
        let (stride, count) = (stride.unwrap_or(element_size), accessor.count);
        if count > 0 && (count - 1).saturating_mul(stride).saturating_add(element_size) > bytes.len() {
            return Err(create_error(format!("has {count} elements, which exceed bufferViews[{view_index}]")));
        }
        Ok(Accessor { bytes, stride, count, scalar, max_value, is_normalized: accessor.normalized })
    }
}

/// A strided array whose `count` elements all lie within `bytes`.
pub struct Accessor<'a, const N: usize> {
    bytes: &'a [u8],
    stride: usize,
    count: usize,
    scalar: Scalar,
    /// The stored value that represents 1.0 if the accessor is normalized.
    max_value: f64,
    is_normalized: bool,
}

impl<const N: usize> Accessor<'_, N> {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Treats integers as normalized. Colours always are, but some exporters omit the flag.
    pub fn into_normalized(self) -> Self {
        Self { is_normalized: true, ..self }
    }

    pub fn read_element(&self, index: usize) -> Result<[f64; N], ErrorKind> {
        if index >= self.count {
            return Err(ErrorKind::VertexIndex { index: index as f64, vertex_count: self.count });
        }
        let divisor = if self.is_normalized { self.max_value } else { 1.0 };
        let element = &self.bytes[index * self.stride..];
        Ok(std::array::from_fn(|component| {
            self.scalar.read(&element[component * self.scalar.size()..], false) / divisor
        }))
    }
}
