//! A uniform grid over the floor plan, to find the boxes near a box.

use groundcap_scene::OrientedBox;
use groundcap_scene::messages::Object;
use rustc_hash::FxHashMap;

/// Boxes whose centres are within this many metres of one another are always found.
const BUCKET_SIDE: f64 = 2.0;

#[derive(Default)]
pub struct SpatialIndex(FxHashMap<[i64; 2], Vec<usize>>);

impl SpatialIndex {
    pub fn new<'a>(boxes: impl IntoIterator<Item = &'a OrientedBox>) -> Self {
        let mut spatial_index = Self::default();
        boxes.into_iter().enumerate().for_each(|(index, bounds)| spatial_index.insert(bounds, index));
        spatial_index
    }

    pub fn from_objects<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        Self::new(&objects.map(Object::bounds).collect::<Vec<_>>())
    }

    pub fn insert(&mut self, bounds: &OrientedBox, index: usize) {
        self.0.entry(locate_bucket(bounds)).or_default().push(index);
    }

    pub fn list_nearby_objects(&self, bounds: &OrientedBox) -> impl Iterator<Item = usize> + use<'_> {
        let [x, y] = locate_bucket(bounds);
        (0..9).filter_map(move |offset| self.0.get(&[x + offset / 3 - 1, y + offset % 3 - 1])).flatten().copied()
    }
}

fn locate_bucket(bounds: &OrientedBox) -> [i64; 2] {
    [0, 1].map(|axis| ((bounds.center[axis] / BUCKET_SIDE).floor() as i32).into())
}
