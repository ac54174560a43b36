//! Third-party furniture meshes, each sampled once into surfels.

mod poly_haven;
mod sampling;
mod sweet_home;

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use self::sampling::{PackedSurfel, unpack_surfel};
use crate::Split;
use crate::kinds::Kind;
use crate::material::Palette;
use crate::rng::SharedRng;
use crate::shape::{Shape, Surfel};

/// The offset and the stride of the indices of the held-out meshes of each kind.
const HELD_OUT: (usize, usize) = (2, 7);

type Archive = ZipArchive<BufReader<File>>;
type BoxedError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot read meshes from {}: {cause} ({origin})", path.display())]
pub struct CatalogueError {
    path: PathBuf,
    cause: BoxedError,
    /// The instructions for obtaining the files.
    origin: &'static str,
}

struct Mesh {
    name: String,
    split: Split,
    surfels: Vec<PackedSurfel>,
    /// The index of the material that has the most surfels.
    main_material: u8,
}

/// The meshes that rooms are furnished with, in addition to the generated shapes.
#[derive(Default)]
pub struct Catalogue {
    meshes: FxHashMap<Kind, Vec<Mesh>>,
}

impl Catalogue {
    /// The installation directory of the Debian package's archives.
    pub const DEFAULT_DIRECTORY: &str = "/usr/share/sweethome3d/furniture";

    /// Creates an empty catalogue, so that every object uses a procedural shape.
    pub fn procedural() -> Self {
        Self::default()
    }

    /// Reads `path`: a directory with Sweet Home 3D's `.sh3f` archives, or a file that holds [`Self::serialize`]'s bytes.
    pub fn load(path: &Path) -> Result<Self, CatalogueError> {
        let mut catalogue = Self::default();
        let (result, origin) = if path.is_file() {
            (catalogue.add_asset_file(path), "expected a file written by synth --save-assets")
        } else {
            (catalogue.add_sweet_home(path), "the archives come with the Debian package sweethome3d-furniture")
        };
        result.map(|()| catalogue).map_err(|cause| CatalogueError { path: path.into(), cause, origin })
    }

    /// Adds the Poly Haven models in `directory`.
    pub fn add_poly_haven(&mut self, directory: &Path) -> Result<(), CatalogueError> {
        let sample = |entry: poly_haven::Entry| Ok((entry.kind, entry.sample_mesh(directory)?, entry.model));
        let origin = "scripts/fetch-poly-haven downloads the models";
        self.add_table(poly_haven::TABLE, sample).map_err(|cause| CatalogueError {
            path: directory.into(),
            cause,
            origin,
        })
    }

    fn add_sweet_home(&mut self, directory: &Path) -> Result<(), BoxedError> {
        let sample = |entry: sweet_home::Entry| Ok((entry.kind, entry.sample_mesh(directory)?, entry.model));
        self.add_table(sweet_home::TABLE, sample)
    }

    /// Samples the rows of a CSV `table` in parallel, and adds the meshes in the table's order.
    fn add_table<Entry: DeserializeOwned + Send>(
        &mut self,
        table: &str,
        sample: impl Fn(Entry) -> Result<(Kind, Vec<PackedSurfel>, String), BoxedError> + Send + Sync,
    ) -> Result<(), BoxedError> {
        let entries: Vec<Entry> = csv::Reader::from_reader(table.as_bytes()).deserialize().collect::<Result<_, _>>()?;
        for (kind, surfels, name) in entries.into_par_iter().map(sample).collect::<Result<Vec<_>, _>>()? {
            self.add_mesh(kind, name, surfels);
        }
        Ok(())
    }

    fn add_asset_file(&mut self, path: &Path) -> Result<(), BoxedError> {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        for index in 0..archive.len() {
            let (mut entry, mut bytes) = (archive.by_index(index)?, Vec::new());
            entry.read_to_end(&mut bytes)?;
            let entry_name = String::from_utf8_lossy(entry.name_raw());
            let (kind, name) = entry_name.split_once('/').unwrap_or_default();
            let kind = Kind::parse(kind).ok_or_else(|| format!("entry {entry_name} has an unknown object kind"))?;
            self.add_mesh(kind, name.into(), bytes.as_chunks().0.to_vec());
        }
        Ok(())
    }

    fn add_mesh(&mut self, kind: Kind, name: String, surfels: Vec<PackedSurfel>) {
        let meshes = self.meshes.entry(kind).or_default();
        if surfels.is_empty() || meshes.iter().any(|mesh| mesh.name == name) {
            return;
        }
        let split = if meshes.len() % HELD_OUT.1 == HELD_OUT.0 { Split::HeldOut } else { Split::Train };
        let mut counts = [0_u32; 256];
        surfels.iter().for_each(|surfel| counts[usize::from(unpack_surfel(surfel).1)] += 1);
        let main_material = (0..=u8::MAX).max_by_key(|&index| counts[usize::from(index)]).unwrap_or_default();
        meshes.push(Mesh { name, split, surfels, main_material });
    }

    /// Returns a zip archive with one entry `KIND/NAME` of surfels per mesh. The loaded archive generates identical
    /// rooms.
    pub fn serialize(&self) -> std::io::Result<Vec<u8>> {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        for (kind, meshes) in &self.meshes {
            for mesh in meshes {
                writer.start_file(format!("{kind:?}/{}", mesh.name), SimpleFileOptions::default())?;
                writer.write_all(mesh.surfels.as_flattened())?;
            }
        }
        Ok(writer.finish()?.into_inner())
    }

    /// Samples a mesh of `kind`, often recoloured from `palette`, or returns `None`. The probability of a mesh
    /// increases with the kind's mesh count.
    pub(crate) fn sample_shape(
        &self,
        rng: &SharedRng,
        kind: Kind,
        split: Split,
        palette: Option<Palette>,
    ) -> Option<Shape> {
        let meshes = self.meshes.get(&kind)?;
        let is_person = kind.class() == Some("person");
        let probability = if is_person { 0.7 } else { (meshes.len() as f32 * 0.04).clamp(0.12, 0.5) };
        let allowed: Vec<_> = meshes.iter().filter(|mesh| mesh.split == split).collect();
        let mesh = rng.choose_optional(&allowed).filter(|_| rng.bernoulli(probability))?;
        let materials = palette.filter(|_| rng.bernoulli(0.7)).map(|palette| {
            let main = palette(rng);
            [
                main,
                rng.choose_between(0.5, main, rng.sample_frame_finish()),
                rng.choose_between(0.5, main, rng.sample_frame_finish()),
            ]
        });
        let build_surfel = |packed| {
            let (surfel, material) = unpack_surfel(packed);
            let slot = if material == mesh.main_material { 0 } else { 1 + usize::from(material % 2) };
            materials.as_ref().map_or(surfel, |materials| {
                Surfel::from_material(surfel.position, surfel.normal, true, &materials[slot])
            })
        };
        Some(Shape { kind, surfels: mesh.surfels.iter().map(build_surfel).collect() }.into_centred())
    }
}

#[cfg(test)]
mod tests {
    use super::sampling::Sampler;
    use super::*;
    use crate::space::{Bounds, V3, v3};

    #[test]
    fn asset_file_gives_the_same_room_as_its_source() {
        let mut catalogue = Catalogue::procedural();
        for (index, &kind) in [Kind::Box, Kind::Chair, Kind::Clutter].iter().cycle().take(36).enumerate() {
            let mut sampler = Sampler::new();
            let corners = [V3::zeros(), v3(0.4, 0.1, 0.0), v3(0.1, 0.4, 0.3 + index as f32 * 0.01)];
            sampler.add_triangle(corners, 0, false, V3::from);
            catalogue.add_mesh(kind, format!("mesh/{index}"), sampler.surfels);
        }
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&catalogue.serialize().unwrap()).unwrap();
        let generate = |catalogue: &Catalogue| crate::generate(catalogue, 2, Split::Train);
        assert!(generate(&Catalogue::load(file.path()).unwrap()) == generate(&catalogue));
        assert!(generate(&Catalogue::procedural()) != generate(&catalogue));
    }

    #[test]
    #[ignore = "needs the Debian package sweethome3d-furniture"]
    fn archives_give_chairs_of_real_size_in_both_splits() {
        let catalogue = Catalogue::load(Path::new(Catalogue::DEFAULT_DIRECTORY)).unwrap();
        assert_eq!(catalogue.meshes.values().map(Vec::len).sum::<usize>(), sweet_home::TABLE.lines().count() - 1);
        let chairs = &catalogue.meshes[&Kind::Chair];
        assert_eq!(chairs.iter().filter(|mesh| mesh.split == Split::HeldOut).count(), 5);
        for chair in chairs {
            let size = Bounds::from_points(chair.surfels.iter().map(|surfel| unpack_surfel(surfel).0.position)).size();
            assert!((0.5..1.4).contains(&size.z) && size.x < 0.7, "{size:?}");
        }
    }
}
