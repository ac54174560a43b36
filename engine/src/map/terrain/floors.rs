//! Classifies horizontal surfaces as floors.
//!
//! Surfaces are visited in ascending order of height. A surface with headroom and no points below it is a floor. A
//! higher surface is a floor if it is continuous with one, supports part of the room as a platform, or supports a
//! storey.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::height_field::MAX_STEP;
use super::surfaces::Surface;
use super::{MIN_STOREY_HEIGHT, Profiles, SurfaceCell};
use crate::map::grid::{CELL_AREA, CELL_SIDE, Index, list_adjacent_cells, list_neighbours};
use crate::map::profile::Profile;

/// The minimum area in square metres, and the minimum fraction, with headroom for a surface to be classified
/// independently.
const MIN_OPEN_AREA: f64 = 0.2;
const MIN_OPEN_FRACTION: f64 = 0.15;
/// The number of cells along a side of a bucket of `FloorIndex`, and the search radius in buckets.
const BUCKET_SIDE: i32 = 5;
const SEARCH_RADIUS: i32 = 8;
/// The number of a surface's cells that are compared with the nearest floor.
const PROBE_COUNT: usize = 16;
/// The maximum slope, and the maximum rise in metres, of a floor across a gap.
const MAX_GAP_SLOPE: f64 = 0.09;
const MAX_GAP_RISE: f64 = 0.3;
/// A vertical structure touches a surface if it has points at both these ranges of distance above or below it. A
/// parallel surface, such as the ceiling under a floor, has them at only one.
const CONTACT_BANDS: [[f64; 2]; 2] = [[0.07, 0.17], [0.22, 0.42]];
const MIN_CONTACT_SUBCELLS: u32 = 2;
const MIN_STANDING_CONTACTS: usize = 4;
/// The height range of furniture seats and tops above a floor.
const FURNITURE_HEIGHTS: Range<f64> = 0.35..1.3;
const MIN_FURNITURE_AREA: f64 = 0.4;
/// The maximum area of a bed, in square metres.
const MAX_BED_AREA: f64 = 6.0;
const MAX_TABLE_AREA: f64 = 16.0;
/// In real scans, floors have a roughness of 1 to 4 mm, and sofas and beds of 6 to 12 mm.
const MAX_ROUGHNESS: f64 = 0.005;
/// The minimum visible area of a raised floor, in square metres.
const MIN_RAISED_AREA: f64 = 0.75;
/// The minimum height of a seat, bed or table.
const MIN_FURNITURE_HEIGHT: f64 = 0.3;
/// The maximum height of a platform. Most tables and counters are higher.
const MAX_PLATFORM_HEIGHT: f64 = 0.66;

/// Floor cells, bucketed for nearest-neighbour queries.
#[derive(Default)]
pub struct FloorIndex(FxHashMap<Index, Vec<SurfaceCell>>);

/// The height of a surface above the nearest floor, and the horizontal distance to that floor, in metres.
#[derive(Clone, Copy, Debug)]
struct Offset {
    rise: f64,
    gap: f64,
}

/// The region of the floor plan around a surface that has no points below that surface.
#[derive(Default)]
struct Support {
    area: f64,
    /// The area of the furniture tops in the region.
    furniture_area: f64,
}

/// The counts of cells in and around a surface with a vertical structure in contact from above, and from below.
#[derive(Default)]
struct Contacts {
    standing: usize,
    hanging: usize,
}

pub fn select_floors(mut surfaces: Vec<Surface>, profiles: &Profiles) -> Vec<SurfaceCell> {
    surfaces.sort_by(|a, b| a.mean_height.total_cmp(&b.mean_height));
    let (mut index, mut floor_cells, mut remaining) = (FloorIndex::default(), Vec::new(), Vec::new());
    for surface in surfaces {
        let open_count = surface.open_cell_count as f64;
        let is_open =
            open_count * CELL_AREA >= MIN_OPEN_AREA && open_count >= MIN_OPEN_FRACTION * surface.cells.len() as f64;
        if is_open && is_floor(&surface, &index, profiles) {
            index.extend(&surface.cells);
            floor_cells.extend(surface.cells);
        } else {
            remaining.push(surface);
        }
    }
    // Adds floor fragments: under furniture, between holes, or lower than the surface that was classified first.
    let is_fragment =
        |surface: &Surface| index.measure_offset(surface, 1).is_some_and(|offset| offset.rise.abs() <= MAX_STEP);
    floor_cells.extend(remaining.into_iter().filter(is_fragment).flat_map(|surface| surface.cells));
    floor_cells
}

fn is_floor(surface: &Surface, index: &FloorIndex, profiles: &Profiles) -> bool {
    match index.measure_offset(surface, SEARCH_RADIUS) {
        Some(Offset { rise, gap }) if rise <= MAX_STEP.max(MAX_GAP_RISE.min(MAX_GAP_SLOPE * gap)) => true,
        Some(Offset { rise, .. }) => can_be_raised_floor(surface) && is_platform(surface, rise, profiles),
        None if index.find_nearest_cell(surface.cells[0], SEARCH_RADIUS, f64::NEG_INFINITY..0.0).is_some() => {
            can_be_raised_floor(surface) && is_upper_storey(surface, profiles)
        }
        None => is_at_bottom(surface, profiles),
    }
}

/// Whether `surface` reaches `MIN_RAISED_AREA` or, unless its roughness is within `MAX_ROUGHNESS`, `MAX_BED_AREA`.
fn can_be_raised_floor(surface: &Surface) -> bool {
    let is_smooth = surface.roughness.is_some_and(|roughness| roughness <= MAX_ROUGHNESS);
    surface.area() >= if is_smooth { MIN_RAISED_AREA } else { MAX_BED_AREA }
}

/// Whether a surface `rise` metres above a floor is a raised floor, as opposed to a bed, a table or a counter.
fn is_platform(surface: &Surface, rise: f64, profiles: &Profiles) -> bool {
    let (support, contacts) = (measure_support(surface, rise, profiles), count_contacts(surface, profiles));
    let is_furnished = support.furniture_area >= MIN_FURNITURE_AREA && contacts.standing > 3 * contacts.hanging;
    match rise {
        ..MIN_FURNITURE_HEIGHT => support.area >= 2.0,
        ..MAX_PLATFORM_HEIGHT => {
            (is_furnished && support.area >= 4.5) || surface.area().min(support.area) >= MAX_BED_AREA
        }
        _ => (is_furnished && support.area >= 7.0) || surface.area().min(support.area) >= MAX_TABLE_AREA,
    }
}

/// Whether a surface more than a storey's height above a floor is another floor, as opposed to a ceiling.
fn is_upper_storey(surface: &Surface, profiles: &Profiles) -> bool {
    let Contacts { standing, hanging } = count_contacts(surface, profiles);
    // The walls of the storey below may reach up to a floor.
    let min_ratio = if surface.area() < MAX_BED_AREA { 3 } else { 1 };
    standing >= MIN_STANDING_CONTACTS && standing > min_ratio * hanging
}

/// Whether few points lie below a surface and its surroundings. If no floor is visible, table tops are the lowest
/// surfaces.
fn is_at_bottom(surface: &Surface, profiles: &Profiles) -> bool {
    let cells = dilate_surface(surface, 2, profiles);
    let is_above_points = |&&(profile, height): &&(&Profile, f64)| has_points_below(profile, height, MIN_STOREY_HEIGHT);
    5 * cells.iter().filter(is_above_points).count() < cells.len()
}

/// Whether a cell has more points within `depth` metres below `height` than reflections and noise account for.
pub fn has_points_below(profile: &Profile, height: f64, depth: f64) -> bool {
    let below_count = profile.count_points(height, -depth..-MAX_STEP);
    below_count > 1 && 4 * below_count > profile.count_points(height, -MAX_STEP..MIN_STOREY_HEIGHT)
}

/// Flood-fills from a surface, through the cells that have points above it and none in the `rise` metres below it.
fn measure_support(surface: &Surface, rise: f64, profiles: &Profiles) -> Support {
    let mut visited: FxHashSet<Index> = surface.cells.iter().map(|cell| cell.cell).collect();
    let (mut queue, mut support) = (VecDeque::from(surface.cells.clone()), Support::default());
    while let Some(SurfaceCell { cell, height }) = queue.pop_front().filter(|_| support.area < MAX_TABLE_AREA) {
        let Some(profile) = profiles.get(&cell) else { continue };
        if has_points_below(profile, height, rise + MAX_STEP)
            || profile.count_subcells(height, -MAX_STEP..FURNITURE_HEIGHTS.end) < 2
        {
            continue;
        }
        support.area += CELL_AREA;
        let tops = profile.surfels.iter().filter(|surfel| FURNITURE_HEIGHTS.contains(&(surfel.height - height)));
        support.furniture_area += if tops.into_iter().any(|top| top.coverage > 8) { CELL_AREA } else { 0.0 };
        queue.extend(
            list_adjacent_cells(cell)
                .into_iter()
                .filter(|&cell| visited.insert(cell))
                .map(|cell| SurfaceCell { cell, height }),
        );
    }
    support
}

fn count_contacts(surface: &Surface, profiles: &Profiles) -> Contacts {
    let mut contacts = Contacts::default();
    for (profile, height) in dilate_surface(surface, 1, profiles) {
        let [above, below] = [1.0, -1.0].map(|sign: f64| {
            let bands = CONTACT_BANDS.map(|[near, far]| (sign * near).min(sign * far)..(sign * near).max(sign * far));
            let is_vertical =
                bands.iter().all(|band| profile.count_subcells(height, band.clone()) >= MIN_CONTACT_SUBCELLS);
            u32::from(is_vertical) * profile.count_points(height, bands[1].clone())
        });
        // The ratio tolerates reflections.
        contacts.standing += usize::from(above > 3 * below);
        contacts.hanging += usize::from(below > 3 * above);
    }
    contacts
}

/// Returns the occupied cells within `radius` cells of a surface, each with the surface's height nearby.
fn dilate_surface<'a>(surface: &Surface, radius: i32, profiles: &Profiles<'a>) -> Vec<(&'a Profile, f64)> {
    let mut visited = FxHashSet::default();
    let around = surface.cells.iter().flat_map(|own| list_neighbours(own.cell, radius).map(|cell| (cell, own.height)));
    around
        .filter(|(cell, _)| visited.insert(*cell))
        .filter_map(|(cell, height)| Some((*profiles.get(&cell)?, height)))
        .collect()
}

impl FloorIndex {
    pub fn extend(&mut self, cells: &[SurfaceCell]) {
        cells.iter().for_each(|&floor| self.0.entry(locate_bucket(floor.cell)).or_default().push(floor));
    }

    /// Returns the floor cell nearest to `query` in the plan, within `radius` buckets, whose height relative to it is
    /// in `heights`. The search ends at the first ring of buckets with a hit.
    pub fn find_nearest_cell(&self, query: SurfaceCell, radius: i32, heights: Range<f64>) -> Option<SurfaceCell> {
        let centre = locate_bucket(query.cell);
        (1..=radius).take_while(|_| !self.0.is_empty()).find_map(|ring| {
            let is_new = |bucket: &Index| ring == 1 || (0..2).any(|axis| (bucket[axis] - centre[axis]).abs() == ring);
            let floors =
                list_neighbours(centre, ring).filter(is_new).filter_map(|bucket| self.0.get(&bucket)).flatten();
            let floors = floors.filter(|floor| heights.contains(&(floor.height - query.height)));
            floors.min_by_key(|floor| measure_squared_distance(floor.cell, query.cell)).copied()
        })
    }

    /// Returns the median offset of a surface from the nearest floor within a storey's height of it.
    fn measure_offset(&self, surface: &Surface, radius: i32) -> Option<Offset> {
        let probes = surface.cells.iter().step_by(surface.cells.len().div_ceil(PROBE_COUNT));
        let offsets = probes.filter_map(|&probe| {
            let floor = self.find_nearest_cell(probe, radius, -MIN_STOREY_HEIGHT..MIN_STOREY_HEIGHT)?;
            let gap = f64::from(measure_squared_distance(floor.cell, probe.cell)).sqrt() * CELL_SIDE;
            Some(Offset { rise: probe.height - floor.height, gap })
        });
        let mut offsets: Vec<Offset> = offsets.collect();
        offsets.sort_by(|a, b| a.rise.total_cmp(&b.rise));
        offsets.get(offsets.len() / 2).copied()
    }
}

fn locate_bucket(cell: Index) -> Index {
    cell.map(|index| index.div_euclid(BUCKET_SIDE))
}

fn measure_squared_distance(a: Index, b: Index) -> i32 {
    (a[0] - b[0]).pow(2) + (a[1] - b[1]).pow(2)
}
