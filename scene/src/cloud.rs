//! A point cloud with single-precision coordinates, which must be near the origin.

/// Finite points in metres, z up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cloud {
    pub positions: Vec<[f32; 3]>,
    /// The RGB colour of each position, if the cloud has colour.
    pub colours: Option<Vec<[u8; 3]>>,
}

impl Cloud {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }
}
