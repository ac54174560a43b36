//! The materials of a glTF file, with their base colour images.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use image::{DynamicImage, ImageReader, Limits};

use super::buffers::{Buffers, read_uri};
use super::document::{Document, get_item};
use crate::ErrorKind;
use crate::appearance::{Material, Texture, WrapMode};

/// The limit for all decoded images together: 21 RGB images of 8192 x 8192 pixels.
const MAX_IMAGE_BYTES: u64 = 4 << 30;

/// Returns the document's materials in order, followed by the default material.
pub fn load_materials(document: &Document, buffers: &Buffers, directory: &Path) -> Result<Vec<Material>, ErrorKind> {
    let mut loader = TextureLoader { document, buffers, directory, images: HashMap::new(), decoded_bytes: 0 };
    let materials = document.materials.iter().map(|material| {
        let base_colour = material.base_colour();
        Ok(Material {
            name: material.name.clone(),
            base_colour: base_colour.factor.unwrap_or([1.0; 4]),
            is_opaque: material.alpha_mode.as_deref().is_none_or(|mode| mode == "OPAQUE"),
            transmission: material.extensions.transmission.factor,
            texture: base_colour.texture.as_ref().map(|info| loader.load_texture(info.index)).transpose()?,
        })
    });
    materials.chain([Ok(Material::default())]).collect()
}

/// Decodes each image once, however many textures use it.
struct TextureLoader<'a> {
    document: &'a Document,
    buffers: &'a Buffers<'a>,
    directory: &'a Path,
    images: HashMap<usize, Arc<DynamicImage>>,
    decoded_bytes: u64,
}

impl TextureLoader<'_> {
    fn load_texture(&mut self, index: usize) -> Result<Texture, ErrorKind> {
        let texture = get_item(&self.document.textures, "textures", index)?;
        let sampler = texture.sampler.map(|index| get_item(&self.document.samplers, "samplers", index)).transpose()?;
        let wrap_modes = sampler.map_or([None; 2], |sampler| [sampler.wrap_s, sampler.wrap_t]).map(|mode| match mode {
            Some(33071) => WrapMode::ClampToEdge,
            Some(33648) => WrapMode::MirroredRepeat,
            _ => WrapMode::Repeat,
        });
        let source = texture.source.ok_or_else(|| ErrorKind::Gltf(format!("textures[{index}] has no source")))?;
        if !self.images.contains_key(&source) {
            let image = self.decode_image(source)?;
            self.decoded_bytes += image.as_bytes().len() as u64;
            self.images.insert(source, Arc::new(image));
        }
        Ok(Texture { image: Arc::clone(&self.images[&source]), wrap_modes })
    }

    fn decode_image(&self, index: usize) -> Result<DynamicImage, ErrorKind> {
        let image = get_item(&self.document.images, "images", index)?;
        let bytes = match (&image.uri, image.buffer_view) {
            (_, Some(view_index)) => Cow::Borrowed(self.buffers.get_view(view_index)?),
            (Some(uri), None) => Cow::Owned(read_uri(uri, self.directory)?),
            (None, None) => return Err(ErrorKind::Gltf(format!("images[{index}] has no uri and no bufferView"))),
        };
        let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        let mut limits = Limits::default();
        limits.max_alloc = Some(MAX_IMAGE_BYTES.saturating_sub(self.decoded_bytes));
        reader.limits(limits);
        reader
            .decode()
            .map_err(|error| ErrorKind::Gltf(format!("cannot decode images[{index}] as JPEG or PNG: {error}")))
    }
}
