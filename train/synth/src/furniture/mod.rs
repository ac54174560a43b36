//! Generated shapes for every kind of object.

pub mod appliances;
pub mod beds;
pub mod clutter;
pub mod doors;
pub mod equipment;
pub mod fixtures;
mod household;
mod lamps;
mod plants;
pub mod plumbing;
pub mod portable_items;
pub mod seats;
pub mod storage;
pub mod tables;
pub mod variation;

use self::doors::DoorStyle;
use crate::kinds::Kind;
use crate::material::Palette;
use crate::rng::SharedRng;
use crate::shape::Shape;

/// Builds a centred procedural shape of `kind`, with a random typical size.
pub fn build_shape(rng: &SharedRng, kind: Kind) -> Shape {
    let size = |low: [f32; 3], high: [f32; 3]| [0, 1, 2].map(|axis| rng.uniform(low[axis], high[axis]));
    let cabinet = |low, high| storage::build_cabinet(rng, kind, size(low, high), rng.sample_board_finish());
    let shape = match kind {
        Kind::Chair => seats::build_chair(rng),
        Kind::OfficeChair => seats::build_office_chair(rng),
        Kind::Armchair if rng.bernoulli(0.25) => seats::build_framed_seat(rng, rng.uniform(0.58, 0.82)),
        Kind::Sofa if rng.bernoulli(0.1) => seats::build_framed_seat(rng, rng.uniform(1.2, 2.0)),
        Kind::Armchair if rng.bernoulli(0.4) => seats::build_tub_chair(rng),
        Kind::Armchair => seats::build_sofa(rng, rng.uniform(0.68, 1.0), false),
        Kind::Sofa => seats::build_sofa(rng, rng.uniform(1.2, 2.5), false),
        Kind::CornerSofa => seats::build_sofa(rng, rng.uniform(2.1, 3.8), true),
        Kind::Booth => seats::build_booth(rng, rng.uniform(1.1, 2.4)),
        Kind::Stool => seats::build_stool(rng, rng.uniform(0.42, 0.78)),
        Kind::Bench if rng.bernoulli(0.25) => seats::build_fitted_bench(rng, rng.uniform(1.3, 3.0)),
        Kind::Bench => seats::build_bench(rng),
        Kind::Ottoman => seats::build_ottoman(rng),
        Kind::Table => tables::build_dining_table(rng),
        Kind::CoffeeTable if rng.bernoulli(0.3) => {
            tables::build_block_table(rng, size([0.7, 0.45, 0.3], [1.35, 0.9, 0.5]))
        }
        Kind::CoffeeTable => tables::build_table(rng, size([0.7, 0.45, 0.33], [1.4, 0.85, 0.52]), rng.bernoulli(0.25)),
        Kind::SideTable if rng.bernoulli(0.15) => {
            tables::build_block_table(rng, size([0.42, 0.42, 0.4], [0.7, 0.6, 0.62]))
        }
        Kind::SideTable => tables::build_table(rng, size([0.4, 0.35, 0.42], [0.75, 0.6, 0.72]), rng.bernoulli(0.4)),
        Kind::Desk => tables::build_desk(rng),
        Kind::Counter => tables::build_service_counter(rng),
        Kind::Bed => beds::build_bed(rng),
        Kind::BunkBed => beds::build_bunk_bed(rng),
        Kind::Pillow => {
            beds::build_pillow(rng, [rng.uniform(0.36, 0.52); 2], rng.uniform(0.6, 1.25), rng.sample_fabric())
        }
        Kind::Cabinet => {
            cabinet([0.36, 0.35, 0.5], [rng.choose(&[0.9, 1.6, 2.2]), 0.6, rng.choose_between(0.4, 2.1, 1.2)])
        }
        Kind::Wardrobe => cabinet([0.6, 0.45, 1.65], [rng.choose_between(0.5, 1.3, 2.4), 0.66, 2.4]),
        Kind::Dresser => cabinet([0.4, 0.38, 0.65], [1.9, 0.55, 1.3]),
        Kind::FilingCabinet => {
            storage::build_cabinet(rng, kind, size([0.38, 0.45, 0.5], [0.95, 0.65, 1.4]), rng.sample_neutral_material())
        }
        Kind::TvStand => cabinet([0.9, 0.35, 0.38], [2.2, 0.52, 0.8]),
        Kind::BaseCabinet | Kind::Vanity => cabinet([0.6, 0.48, 0.8], [1.5, 0.6, 0.88]),
        Kind::WallCabinet => cabinet([0.45, 0.18, 0.45], [1.6, 0.38, 0.8]),
        Kind::Nightstand if rng.bernoulli(0.3) => build_shape(rng, Kind::SideTable),
        Kind::Nightstand => cabinet([0.36, 0.33, 0.42], [0.68, 0.5, 0.76]),
        Kind::Bookshelf => storage::build_shelving(rng, kind, size([0.45, 0.25, 0.75], [2.6, 0.42, 2.3])),
        Kind::Shelf => storage::build_shelving(
            rng,
            kind,
            size([0.38, 0.26, 0.55], [rng.choose(&[1.0, 1.5, 2.9]), 0.58, rng.choose(&[1.2, 2.2, 2.3])]),
        ),
        Kind::WallShelf if rng.bernoulli(0.2) => {
            storage::build_shelving(rng, kind, size([0.6, 0.28, 1.4], [1.8, 0.45, 2.0]))
        }
        Kind::WallShelf => {
            storage::build_shelving(rng, kind, size([0.6, 0.2, 0.25], [2.4, 0.38, rng.choose(&[0.4, 1.2])]))
        }
        Kind::Door => DoorStyle::sample(rng, true, rng.sample_plaster()).build_leaf(rng),
        Kind::Doorway => DoorStyle::sample(rng, true, rng.sample_plaster()).build_frame(rng, [0.9, 2.05]),
        Kind::Elevator => doors::build_elevator(rng, [rng.uniform(0.9, 1.3), 2.1]),
        Kind::Window | Kind::Blinds => fixtures::build_window(rng, [rng.uniform(0.6, 2.0), rng.uniform(0.8, 1.5)]),
        Kind::Curtain | Kind::ShowerCurtain => {
            fixtures::build_curtain(rng, [rng.uniform(0.6, 2.4), rng.uniform(1.9, 2.2)], rng.sample_fabric())
        }
        Kind::Picture => fixtures::build_picture(rng),
        Kind::Mirror => fixtures::build_mirror(rng),
        Kind::Whiteboard | Kind::Blackboard | Kind::Noticeboard => fixtures::build_board(rng, kind),
        Kind::Clock => fixtures::build_clock(rng),
        Kind::Radiator => fixtures::build_radiator(rng),
        Kind::Fireplace => fixtures::build_fireplace(rng),
        Kind::Towel => fixtures::build_hanging_cloth(rng, size([0.25, 0.06, 0.35], [0.6, 0.12, 0.85])),
        Kind::Clothes => clutter::build_hanging_clothes(rng),
        Kind::Tv if rng.bernoulli(0.08) => appliances::build_tube_television(rng),
        Kind::Tv => appliances::build_display(rng, rng.uniform(0.75, 1.55), rng.uniform(0.04, 0.1)),
        Kind::Monitor => appliances::build_display(rng, rng.uniform(0.4, 0.66), rng.uniform(0.08, 0.18)),
        Kind::Laptop => appliances::build_laptop(rng),
        Kind::Keyboard => appliances::build_keyboard(rng),
        Kind::Printer => appliances::build_printer(rng, size([0.38, 0.32, 0.18], [0.55, 0.48, 0.42])),
        Kind::Copier => appliances::build_printer(rng, size([0.58, 0.55, 0.95], [1.0, 0.72, 1.25])),
        Kind::Refrigerator => appliances::build_refrigerator(rng),
        Kind::Stove => appliances::build_stove(rng, rng.uniform(0.55, 0.78), 0.9),
        Kind::Microwave => appliances::build_microwave(rng),
        Kind::Dishwasher => appliances::build_dishwasher(rng, 0.86),
        Kind::WashingMachine => appliances::build_washing_machine(rng),
        Kind::CoffeeMachine => appliances::build_coffee_machine(rng),
        Kind::Fan => appliances::build_fan(rng),
        Kind::Sink => plumbing::build_washbasin(rng),
        Kind::Toilet => plumbing::build_toilet(rng),
        Kind::Bathtub => plumbing::build_bathtub(rng),
        Kind::TrashCan => portable_items::build_trash_can(rng),
        Kind::FloorLamp => lamps::build_standing_lamp(rng, rng.uniform(1.25, 1.9)),
        Kind::TableLamp => lamps::build_standing_lamp(rng, rng.uniform(0.35, 0.75)),
        Kind::WallLamp => lamps::build_wall_lamp(rng),
        Kind::HangingLamp => lamps::build_hanging_lamp(rng),
        Kind::Plant => plants::build_plant(rng, rng.uniform(0.7, 1.85)),
        Kind::SmallPlant => plants::build_plant(rng, rng.uniform(0.22, 0.62)),
        Kind::Box => portable_items::build_carton(rng),
        Kind::Basket => portable_items::build_basket(rng),
        Kind::Backpack => portable_items::build_backpack(rng),
        Kind::Suitcase => portable_items::build_suitcase(rng),
        Kind::Person | Kind::SeatedPerson => portable_items::build_person(rng, kind == Kind::SeatedPerson),
        Kind::Piano => portable_items::build_piano(rng),
        Kind::Rug => portable_items::build_rug(rng),
        Kind::Bicycle => portable_items::build_bicycle(rng),
        Kind::Shoes => portable_items::build_shoes(rng),
        Kind::VendingMachine => equipment::build_vending_machine(rng),
        Kind::WaterDispenser => equipment::build_water_dispenser(rng),
        Kind::ComputerTower => equipment::build_computer_tower(rng),
        Kind::ProjectorScreen => equipment::build_projector_screen(rng),
        Kind::Partition => equipment::build_partition(rng, rng.uniform(0.8, 1.9)),
        Kind::CoatRack => equipment::build_coat_rack(rng),
        Kind::Cart => equipment::build_cart(rng),
        Kind::Ladder => equipment::build_ladder(rng),
        Kind::Stairs => equipment::build_stairs(rng),
        Kind::FireExtinguisher => equipment::build_fire_extinguisher(rng),
        Kind::RangeHood => equipment::build_range_hood(rng, 0.7),
        Kind::PoolTable => equipment::build_pool_table(rng),
        Kind::ExerciseMachine => equipment::build_exercise_machine(rng),
        Kind::Treadmill => equipment::build_treadmill(rng),
        Kind::Speaker => equipment::build_speaker(rng),
        Kind::AirConditioner => equipment::build_air_conditioner(rng),
        Kind::Wheelchair => equipment::build_wheelchair(rng),
        Kind::Pillar => fixtures::build_pillar(rng, 2.6, rng.sample_plaster()),
        Kind::Shower => plumbing::build_shower(rng),
        Kind::Urinal => plumbing::build_urinal(rng),
        Kind::IroningBoard => household::build_ironing_board(rng),
        Kind::VacuumCleaner => household::build_vacuum_cleaner(rng),
        Kind::Guitar => household::build_guitar(rng),
        Kind::Bucket => household::build_bucket(rng),
        Kind::Kettle => household::build_kettle(rng),
        Kind::Toaster => household::build_toaster(rng),
        Kind::Vase => household::build_vase(rng),
        Kind::Bottle => household::build_bottle(rng),
        Kind::Book => household::build_books(rng),
        Kind::Telephone => household::build_telephone(rng),
        Kind::Unknown => clutter::build_unknown_object(rng),
        Kind::Clutter => clutter::build_random_machine(rng, size([0.15, 0.15, 0.12], [0.5, 0.35, 0.45])),
    };
    Shape { kind, ..shape }.into_centred()
}

/// Returns the palette that recolours meshes of `kind`, or `None` for kinds that keep their own colours.
pub fn get_palette(kind: Kind) -> Option<Palette> {
    Some(match kind.class()? {
        "chair" if kind == Kind::Chair => |rng| rng.choose_between(0.5, rng.sample_wood(), rng.sample_fabric()),
        "chair" | "sofa" | "bed" | "backpack" | "suitcase" => SharedRng::sample_fabric,
        "toilet" | "bathtub" | "radiator" | "washing machine" => SharedRng::sample_white_material,
        "refrigerator" | "stove" | "microwave" => SharedRng::sample_appliance_finish,
        "tv" => SharedRng::sample_black_material,
        "laptop" | "printer" | "lamp" => SharedRng::sample_neutral_material,
        "trash can" => SharedRng::sample_plastic,
        "box" => SharedRng::sample_cardboard,
        "cabinet" | "table" | "desk" | "bookshelf" | "shelf" | "nightstand" | "stool" | "bench" | "piano"
        | "fireplace" | "counter" => SharedRng::sample_board_finish,
        "ottoman" | "pillow" => SharedRng::sample_fabric,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_finite_shape_that_fits_in_a_room() {
        let rng = SharedRng::new(1);
        for &kind in Kind::LABELLED.iter().cycle().take(Kind::LABELLED.len() * 4) {
            let shape = build_shape(&rng, kind);
            let is_valid = |surfel: &crate::shape::Surfel| {
                surfel.position.sum().is_finite() && (surfel.normal.norm() - 1.0).abs() < 0.01
            };
            assert!(shape.surfels.len() > 20 && shape.surfels.iter().all(is_valid), "{kind:?}");
            assert!((0.15..4.3).contains(&shape.size().max()), "{kind:?} measures {:?}", shape.size());
        }
    }
}
