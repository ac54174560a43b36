//! The occupancy of one vertical column of a storey, by height above the floor.

/// The height of a layer in metres. Layer 0 is the floor, and is centred on z = 0.
const LAYER_HEIGHT: f64 = 0.1;
/// The minimum number of occupied layers in a wall.
const MIN_WALL_LAYERS: u32 = 8;
/// The mask of the layers that walls occupy, excluding those of floors and ceilings.
const WALL_MASK: u32 = (1 << 21) - (1 << 2);

/// One bit per occupied layer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Column(u32);

impl Column {
    pub fn insert(&mut self, height: f64) {
        self.0 |= 1 << locate_layer(height);
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has_floor(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether a robot of this height would collide with the column's points.
    pub fn is_blocked(self, robot_height: f64) -> bool {
        self.0 & ((2 << locate_layer(robot_height)) - 2) != 0
    }

    pub fn is_wall(self) -> bool {
        (self.0 & WALL_MASK).count_ones() >= MIN_WALL_LAYERS
    }

    /// Returns the height of the highest point below the ceiling layers.
    pub fn top_height(self) -> f64 {
        f64::from(u32::BITS - (self.0 & WALL_MASK).leading_zeros()) * LAYER_HEIGHT
    }
}

fn locate_layer(height: f64) -> u32 {
    ((height / LAYER_HEIGHT) as u32).min(30)
}
