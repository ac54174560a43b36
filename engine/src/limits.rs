//! The engine's resource limits. Input that exceeds a limit is rejected, and the engine keeps running.

/// The maximum voxel count of a map: about 8,000 square metres of furnished floor at 5 cm.
pub const MAX_VOXELS: usize = 10_000_000;
/// The maximum width of a map in metres.
pub const MAX_EXTENT: f64 = 1000.0;
pub const MAX_TILES: usize = 1000;
/// The maximum number of occupied 2.4 m blocks. A map of width `MAX_EXTENT` has fewer.
pub const MAX_BLOCKS: usize = 200_000;
/// The cell capacity of `accumulate` mode. Beyond it, the least recently observed blocks are evicted.
pub const MAX_ACCUMULATED_CELLS: usize = 4_000_000;
pub const MAX_COMMAND_CHARACTERS: usize = 1000;
pub const MAX_WAITING_COMMANDS: usize = 256;
/// The maximum number of queued commands whose text is stored, including refused ones. Further commands are only
/// counted.
pub const MAX_KEPT_COMMANDS: usize = 1024;
pub const MAX_CANDIDATES: usize = 5;
/// The maximum number of destinations in one motion command.
pub const MAX_DESTINATIONS: usize = 10;
/// The maximum cell count of a costmap: 400 by 400 metres at 5 cm.
pub const MAX_COSTMAP_CELLS: usize = 64_000_000;
/// The maximum number of taught names. The length limits apply to other detectors' labels too.
pub const MAX_NAMES: usize = 1000;
pub const MAX_NAME_CHARACTERS: usize = 64;
pub const MAX_NAME_WORDS: usize = 6;
/// The maximum numbers of objects, and of distinct labels, that other detectors can add to a map.
pub const MAX_EXTERNAL_OBJECTS: usize = 20_000;
pub const MAX_EXTERNAL_LABELS: usize = 2000;
