//! Room templates and the items that each contains.

use super::Plan;
use crate::kinds::Kind::{self, *};
use crate::rng::SharedRng;
use crate::space::{Pose, V3};
use crate::{Catalogue, Difficulty, Split};

struct RoomTemplate {
    weight: f32,
    width: [f32; 2],
    depth: [f32; 2],
    is_domestic: bool,
    /// Places the main groups of furniture.
    add_main_furniture: fn(&mut Plan),
    /// Further items, each with the expected count in a room of 20 square metres.
    extra_items: &'static [(f32, Kind)],
}

#[rustfmt::skip]
const TEMPLATES: &[RoomTemplate] = &[
    RoomTemplate { weight: 17.0, width: [3.4, 7.0], depth: [3.2, 5.5], is_domestic: true,
        add_main_furniture: furnish_living_room, extra_items: &[
        (0.5, Bookshelf), (0.7, Cabinet), (0.3, Dresser), (0.2, Fireplace), (0.12, Piano), (0.5, Armchair),
        (0.3, SideTable), (0.3, Ottoman), (1.0, Plant), (0.6, FloorLamp), (1.6, Picture), (0.25, WallShelf),
        (0.2, Clock), (0.15, Mirror), (0.55, Shelf), (0.06, Bicycle), (0.15, Fan), (0.2, Shoes), (0.2, Stool),
        (0.2, Speaker), (0.12, Guitar), (0.2, Basket), (0.15, WallLamp), (0.08, AirConditioner), (0.08, CoatRack),
        (0.07, VacuumCleaner), (0.05, IroningBoard), (0.15, Rug)] },
    RoomTemplate { weight: 14.0, width: [2.9, 5.5], depth: [2.8, 4.8], is_domestic: true,
        add_main_furniture: furnish_bedroom, extra_items: &[
        (0.7, Wardrobe), (0.7, Dresser), (0.3, Bookshelf), (0.25, Armchair), (0.25, Chair), (1.2, Picture),
        (0.3, Mirror), (0.3, WallShelf), (0.35, FloorLamp), (0.4, Basket), (0.3, Suitcase), (0.45, Clothes),
        (0.5, Shoes), (0.5, Backpack), (0.2, Rug), (0.2, Fan), (0.45, Shelf), (0.15, Towel), (0.15, Ottoman),
        (0.3, Plant), (0.12, Guitar), (0.1, IroningBoard), (0.12, CoatRack), (0.15, WallLamp), (0.1, AirConditioner),
        (0.06, Refrigerator)] },
    RoomTemplate { weight: 13.0, width: [3.0, 6.5], depth: [2.7, 5.5], is_domestic: true,
        add_main_furniture: furnish_kitchen, extra_items: &[
        (1.0, TrashCan), (0.3, Cabinet), (0.4, Shelf), (0.2, Stool), (0.5, Picture), (0.3, Clock), (0.2, WallShelf),
        (0.15, WashingMachine), (0.2, Towel), (0.2, Noticeboard), (0.12, Tv), (0.15, Refrigerator),
        (0.2, WaterDispenser), (0.1, VendingMachine), (0.12, FireExtinguisher), (0.08, Cart), (0.08, Bucket)] },
    RoomTemplate { weight: 8.0, width: [2.0, 3.8], depth: [1.7, 2.9], is_domestic: true,
        add_main_furniture: furnish_bathroom, extra_items: &[
        (1.8, Towel), (0.9, TrashCan), (0.3, Cabinet), (0.3, WallShelf), (0.3, Basket), (0.3, WashingMachine),
        (0.4, Rug), (0.3, Picture), (0.2, Shelf), (0.2, Radiator), (0.15, Bucket), (0.15, WallLamp)] },
    RoomTemplate { weight: 20.0, width: [2.8, 8.0], depth: [2.7, 6.0], is_domestic: false,
        add_main_furniture: furnish_office, extra_items: &[
        (0.55, Bookshelf), (0.7, FilingCabinet), (0.6, Cabinet), (0.8, Whiteboard), (0.2, Noticeboard), (0.2, Copier),
        (0.5, OfficeChair), (0.4, Chair), (0.8, TrashCan), (0.4, Backpack), (0.9, Box), (0.6, Picture), (0.65, Shelf),
        (0.3, WallShelf), (0.2, WallCabinet), (0.15, Sofa), (0.12, Refrigerator), (0.12, Clothes), (0.12, Clock),
        (0.3, Plant), (0.15, FloorLamp), (0.12, CoatRack), (0.1, WaterDispenser), (0.12, Cart), (0.12, Partition),
        (0.25, Table), (0.1, Fan), (0.08, AirConditioner), (0.1, ComputerTower)] },
    RoomTemplate { weight: 9.0, width: [3.6, 9.0], depth: [3.2, 5.5], is_domestic: false,
        add_main_furniture: furnish_meeting_room, extra_items: &[
        (0.8, Whiteboard), (0.4, Tv), (0.5, Cabinet), (0.6, Picture), (0.5, TrashCan), (0.25, Clock), (0.3, Plant),
        (0.35, ProjectorScreen), (0.6, OfficeChair), (0.1, Cart), (0.08, CoatRack)] },
    RoomTemplate { weight: 3.0, width: [4.5, 8.5], depth: [4.5, 7.0], is_domestic: false,
        add_main_furniture: furnish_classroom, extra_items: &[
        (0.6, Whiteboard), (0.4, Blackboard), (0.3, Noticeboard), (0.4, Cabinet), (0.2, Bookshelf), (0.4, TrashCan),
        (0.3, Clock), (0.3, Backpack), (0.4, Picture), (0.06, Piano), (0.3, ProjectorScreen), (0.25, Shelf)] },
    RoomTemplate { weight: 7.0, width: [4.0, 8.5], depth: [3.8, 7.0], is_domestic: false,
        add_main_furniture: furnish_cafe, extra_items: &[
        (0.8, Picture), (0.4, Plant), (0.5, TrashCan), (0.3, Tv), (0.25, Shelf), (0.2, Bench), (0.15, Cabinet),
        (0.15, Whiteboard), (0.1, Refrigerator), (0.15, Person), (0.2, Armchair), (0.25, VendingMachine),
        (0.12, WaterDispenser), (0.15, WallLamp)] },
    RoomTemplate { weight: 8.0, width: [4.0, 8.0], depth: [3.4, 6.5], is_domestic: false,
        add_main_furniture: furnish_lobby, extra_items: &[
        (0.7, Armchair), (0.4, CoffeeTable), (0.3, Bench), (0.7, Plant), (0.9, Picture), (0.5, TrashCan),
        (0.2, Bookshelf), (0.3, Ottoman), (0.2, Tv), (0.15, Person), (0.4, FloorLamp), (0.25, VendingMachine),
        (0.15, WaterDispenser), (0.12, Elevator), (0.12, FireExtinguisher), (0.08, Wheelchair), (0.2, Shelf)] },
    RoomTemplate { weight: 7.0, width: [2.4, 6.5], depth: [2.2, 5.0], is_domestic: false,
        add_main_furniture: furnish_store, extra_items: &[
        (0.9, Shelf), (0.6, Cabinet), (0.4, Table), (0.2, Desk), (0.25, Copier), (3.0, Box), (0.5, Basket),
        (0.4, Suitcase), (0.25, Bicycle), (1.5, Unknown), (0.5, Chair), (0.6, TrashCan), (0.4, WallShelf),
        (0.3, Clothes), (0.2, Refrigerator), (0.4, Picture), (0.2, Dresser), (0.2, Stool), (0.2, Fan), (0.45, Ladder),
        (0.4, Cart), (0.4, Bucket), (0.35, VacuumCleaner), (0.2, IroningBoard), (0.15, FireExtinguisher)] },
    RoomTemplate { weight: 7.0, width: [4.5, 10.0], depth: [1.4, 3.2], is_domestic: false,
        add_main_furniture: furnish_corridor, extra_items: &[
        (1.6, Picture), (0.4, Bench), (0.5, Cabinet), (0.4, Noticeboard), (0.7, TrashCan), (0.5, Plant), (0.3, Shoes),
        (0.3, Clothes), (0.2, Mirror), (0.12, Bicycle), (0.25, Radiator), (0.2, Copier), (0.2, Rug), (0.2, Person),
        (0.35, Elevator), (0.45, FireExtinguisher), (0.2, WaterDispenser), (0.2, VendingMachine), (0.2, CoatRack),
        (0.15, Cart), (0.15, Wheelchair), (0.2, WallLamp), (0.2, Shelf), (0.2, Sofa)] },
    RoomTemplate { weight: 7.0, width: [5.5, 8.5], depth: [4.5, 7.0], is_domestic: true,
        add_main_furniture: furnish_flat, extra_items: &[
        (0.35, Cabinet), (0.3, Wardrobe), (0.25, Bookshelf), (0.7, Picture), (0.5, TrashCan), (0.3, Backpack),
        (0.2, Stool), (0.35, Shelf), (0.1, Bicycle), (0.2, Shoes), (0.4, Plant), (0.15, Clock), (0.25, FloorLamp),
        (0.08, Guitar), (0.08, CoatRack)] },
];

/// The expected counts of items that occur in every template.
#[rustfmt::skip]
const COMMON_ITEMS: &[(f32, Kind)] = &[
    (0.4, TrashCan), (0.35, Box), (0.3, Chair), (0.15, OfficeChair), (0.1, Bookshelf), (0.15, Backpack), (0.2, Plant),
    (0.04, Person), (0.02, Bicycle), (0.04, Fan),
    (0.07, Tv), (0.08, SideTable), (0.05, CoffeeTable), (0.35, Cabinet), (0.02, WashingMachine), (0.04, Bench),
    (0.04, Suitcase), (0.3, Picture), (0.3, Shelf), (0.1, WallShelf), (0.12, FloorLamp), (0.15, HangingLamp),
    (0.03, Radiator), (0.02, Ladder), (0.02, VacuumCleaner), (0.02, FireExtinguisher), (0.02, AirConditioner),
    (0.01, Wheelchair),
];

/// Rare kinds of large items. They are placed first, because placement usually fails in a furnished room.
#[rustfmt::skip]
const RARE_KINDS: &[Kind] = &[
    Piano, Piano, Fireplace, Bench, WashingMachine, Bicycle, Tv, Stairs, Stairs, Stairs, PoolTable, PoolTable,
    Treadmill, ExerciseMachine, ExerciseMachine,
];

/// Samples a template and furnishes a room from it.
pub fn furnish_room<'a>(
    rng: &'a SharedRng,
    catalogue: &'a Catalogue,
    split: Split,
    difficulty: Difficulty,
) -> Plan<'a> {
    let template =
        rng.choose_weighted(&TEMPLATES.iter().map(|template| (template.weight, template)).collect::<Vec<_>>());
    furnish_plan(template.sample_empty_plan(rng, catalogue, split), template, difficulty)
}

/// The names of the first templates, which are those of a home.
pub const HOME_ROOM_NAMES: [&str; 5] = ["living room", "bedroom", "kitchen", "bathroom", "office"];

/// Furnishes an uncluttered room of the type `HOME_ROOM_NAMES[type_index]`. Reserves a clearance box of size `doorway`,
/// centred at the returned x on the wall at y = 0.
pub fn furnish_home_room<'a>(
    rng: &'a SharedRng,
    catalogue: &'a Catalogue,
    type_index: usize,
    doorway: V3,
) -> (Plan<'a>, f32) {
    let template = &TEMPLATES[type_index];
    loop {
        let mut plan = template.sample_empty_plan(rng, catalogue, Split::HeldOut);
        let pose = Pose::from_xyz(rng.uniform(0.0, plan.size.x), doorway.y / 2.0, 0.0);
        if plan.is_free(doorway, pose) {
            plan.reserve_clearance(doorway, pose);
            return (furnish_plan(plan, template, Difficulty::Easy), pose.position.x);
        }
    }
}

impl RoomTemplate {
    fn sample_empty_plan<'a>(&self, rng: &'a SharedRng, catalogue: &'a Catalogue, split: Split) -> Plan<'a> {
        let sides = [self.width, self.depth].map(|[low, high]| rng.uniform(low, high));
        Plan::new(rng, catalogue, split, sides, self.is_domestic != rng.bernoulli(0.15))
    }
}

fn furnish_plan<'a>(mut plan: Plan<'a>, template: &RoomTemplate, difficulty: Difficulty) -> Plan<'a> {
    let rng = plan.rng;
    let density = match difficulty {
        Difficulty::Easy => {
            plan.clutter_level = 0.0;
            0.6
        }
        Difficulty::Realistic => rng.uniform(0.6, 1.7),
    };
    let scale = (plan.area() / 20.0).powf(0.6).max(0.75) * density;
    // In a small room, the doors and windows are placed after the furniture.
    let is_cramped = plan.area() < 9.0;
    if is_cramped {
        (template.add_main_furniture)(&mut plan);
    }
    if difficulty == Difficulty::Realistic && !is_cramped {
        plan.add_items_with_probability(0.22, Plan::add_dividing_wall);
        plan.add_items_with_probability(0.22, Plan::add_alcove);
    }
    for _ in 0..rng.choose_weighted(&[(0.5, 0), (4.0, 1), (2.8 * scale, 2), (1.0 * scale, 3)]) {
        plan.add_door();
    }
    for _ in 0..rng.choose_weighted(&[(if is_cramped { 12.0 } else { 3.0 }, 0), (5.0, 1), (1.5, 2)]) {
        (0..2).find_map(|_| plan.add_windows());
    }
    if !is_cramped {
        plan.add_items_with_probability(0.2, |plan| plan.add_item(rng.choose(RARE_KINDS)));
        (template.add_main_furniture)(&mut plan);
    }
    plan.add_items_with_probability(plan.clutter_level * 0.25, Plan::add_stored_items);
    // An out-of-context item prevents a model from inferring classes from the room type alone.
    let outlier_kind =
        rng.choose(&[Chair, Table, Sofa, Cabinet, Bookshelf, Desk, Refrigerator, Stool, Bench, Dresser, Shelf]);
    let loose_items = [(0.25, outlier_kind), (plan.clutter_level * 1.4, Unknown), (plan.clutter_level * 1.5, Clutter)];
    let mut kinds = Vec::new();
    for &(expected, kind) in template.extra_items.iter().chain(COMMON_ITEMS).chain(&loose_items) {
        kinds.extend((0..4).filter(|_| rng.bernoulli(expected * scale / 4.0)).map(|_| kind));
    }
    kinds.retain(|&kind| kind != Unknown || difficulty == Difficulty::Realistic);
    // The order is shuffled, so that placement failures in a full room are not biased towards one kind.
    while !kinds.is_empty() {
        plan.add_item(kinds.swap_remove(rng.uniform_integer(0, kinds.len() - 1)));
    }
    plan.populate_surfaces();
    plan.add_fittings();
    let is_tiled = plan.items.iter().any(|item| item.shape.kind == Toilet) && rng.bernoulli(0.6);
    let [plaster, flooring] =
        if is_tiled { [rng.sample_tiles(), rng.sample_tiles()] } else { [plan.wall_material, plan.floor_material] };
    plan.build_shell(plaster, flooring);
    plan
}

impl Plan<'_> {
    pub fn area(&self) -> f32 {
        self.size.x * self.size.y
    }

    /// Samples a count of about one per `area` square metres, and at least 1.
    fn sample_count_per_area(&self, area: f32) -> usize {
        (self.area() / area * self.rng.uniform(0.6, 1.3)).round().max(1.0) as usize
    }

    fn add_items_with_probability<T>(&mut self, probability: f32, add_items: impl FnOnce(&mut Self) -> T) {
        if self.rng.bernoulli(probability) {
            add_items(self);
        }
    }
}

fn furnish_living_room(plan: &mut Plan) {
    let sofa = (0..3).find_map(|_| plan.add_lounge());
    plan.add_items_with_probability(0.7, |plan| plan.add_television(sofa));
    plan.add_items_with_probability(0.45, |plan| plan.add_dining_tables(1));
    plan.add_items_with_probability(0.25, |plan| plan.add_desks(1, 0.5));
    plan.add_items_with_probability(0.15, Plan::add_lounge);
}

fn furnish_bedroom(plan: &mut Plan) {
    let bed = (0..3).find_map(|_| plan.add_beds());
    plan.add_items_with_probability(0.65, |plan| plan.add_desks(plan.rng.choose(&[1, 1, 2]), 0.45));
    plan.add_items_with_probability(0.3, |plan| plan.add_television(bed));
    plan.add_items_with_probability(0.1, Plan::add_lounge);
}

fn furnish_kitchen(plan: &mut Plan) {
    plan.add_kitchen(plan.rng.choose(&[1, 2, 2, 3]));
    plan.add_items_with_probability(0.8, |plan| plan.add_dining_tables(plan.sample_count_per_area(18.0)));
    plan.add_items_with_probability(0.15, Plan::add_bar);
}

fn furnish_bathroom(plan: &mut Plan) {
    plan.add_bathroom();
}

fn furnish_office(plan: &mut Plan) {
    plan.add_desks(plan.sample_count_per_area(6.0).min(7), 0.8);
    plan.add_items_with_probability(0.3, |plan| plan.add_dining_tables(1));
    plan.add_items_with_probability(0.25, |plan| {
        plan.add_row(plan.rng.choose(&[Bookshelf, Shelf, FilingCabinet, Cabinet]), 3)
    });
}

fn furnish_meeting_room(plan: &mut Plan) {
    if plan.add_meeting_table().is_none() {
        plan.add_dining_tables(2);
    }
    plan.add_items_with_probability(0.5, |plan| {
        plan.add_row(plan.rng.choose(&[Chair, OfficeChair]), plan.rng.uniform_integer(2, 6))
    });
}

fn furnish_classroom(plan: &mut Plan) {
    plan.add_seat_rows();
    plan.add_items_with_probability(0.5, |plan| plan.add_desks(1, 0.5));
}

fn furnish_cafe(plan: &mut Plan) {
    plan.add_items_with_probability(0.25, Plan::add_booths);
    plan.add_items_with_probability(0.3, Plan::add_banquette);
    plan.add_items_with_probability(0.3, Plan::add_bar);
    plan.add_items_with_probability(0.15, |plan| plan.add_kitchen(1));
    plan.add_dining_tables(plan.sample_count_per_area(6.0).min(7));
}

fn furnish_lobby(plan: &mut Plan) {
    for _ in 0..plan.sample_count_per_area(18.0) {
        plan.add_lounge();
    }
    plan.add_items_with_probability(0.15, Plan::add_booths);
    plan.add_items_with_probability(0.15, Plan::add_banquette);
    plan.add_items_with_probability(0.3, |plan| plan.add_item(Counter));
    plan.add_items_with_probability(0.4, |plan| plan.add_row(plan.rng.choose(&[Chair, Armchair]), 3));
    plan.add_items_with_probability(0.4, |plan| plan.add_dining_tables(2));
}

/// Furnishes a store room, a library or a laundry.
fn furnish_store(plan: &mut Plan) {
    let kind = plan.rng.choose(&[Shelf, Shelf, Shelf, Bookshelf, Bookshelf, Cabinet, WashingMachine]);
    for _ in 0..plan.sample_count_per_area(9.0) {
        plan.add_row(kind, plan.rng.uniform_integer(1, 3));
    }
    plan.add_items_with_probability(0.4, |plan| {
        let aisle = plan.sample_shape(kind);
        plan.find_floor_pose(aisle.size(), 0.7).map(|pose| plan.place_item(&aisle, pose))
    });
}

fn furnish_corridor(plan: &mut Plan) {
    for _ in 0..plan.rng.uniform_integer(1, 2) {
        plan.add_door_row(plan.rng.uniform_integer(1, 4));
    }
    plan.add_items_with_probability(0.3, |plan| plan.add_row(plan.rng.choose(&[Chair, Armchair]), 3));
}

/// Furnishes an open-plan space with several room functions.
fn furnish_flat(plan: &mut Plan) {
    plan.add_items_with_probability(0.7, Plan::add_partition);
    plan.add_items_with_probability(0.8, |plan| plan.add_kitchen(plan.rng.uniform_integer(1, 2)));
    plan.add_items_with_probability(0.6, Plan::add_beds);
    furnish_living_room(plan);
    plan.add_items_with_probability(0.3, |plan| plan.add_dining_tables(1));
    plan.add_items_with_probability(0.25, Plan::add_bar);
    plan.add_items_with_probability(0.25, Plan::add_bathroom);
}
