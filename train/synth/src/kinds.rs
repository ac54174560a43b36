//! The labelled classes, and the fine-grained kinds that shapes and nouns refer to.

use serde::Deserialize;

/// Every class of labelled object. The first 17 are ScanNet's named ones; `object` is an item of no other class.
#[rustfmt::skip]
pub const CLASSES: &[&str] = &[
    "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf", "picture", "counter", "desk", "curtain",
    "refrigerator", "shower curtain", "toilet", "sink", "bathtub", "trash can", "monitor", "tv", "lamp", "plant",
    "stool", "bench", "box", "backpack", "pillow", "whiteboard", "microwave", "stove", "person", "radiator",
    "nightstand", "shelf", "printer", "laptop", "mirror", "towel", "washing machine", "dishwasher", "ottoman",
    "suitcase", "piano", "fireplace", "clock", "keyboard", "rug", "basket", "coffee machine", "bicycle", "clothes",
    "fan", "shoes",
    "vending machine", "water dispenser", "computer tower", "projector screen", "partition", "coat rack", "cart",
    "ladder", "stairs", "elevator", "fire extinguisher", "range hood", "shower", "urinal", "pool table",
    "exercise machine", "ironing board", "vacuum cleaner", "guitar", "speaker", "air conditioner", "wheelchair",
    "pillar", "bucket", "kettle", "toaster", "vase", "bottle", "book", "telephone", "object",
];

#[rustfmt::skip]
const CLASSES_WITHOUT_FRONT: &[&str] = &[
    "table", "trash can", "lamp", "plant", "stool", "box", "backpack", "pillow", "ottoman", "suitcase", "rug", "basket",
    "bicycle", "clothes", "shoes", "towel", "partition", "coat rack", "cart", "ladder", "fire extinguisher",
    "pool table", "exercise machine", "ironing board", "vacuum cleaner", "guitar", "pillar", "bucket", "kettle",
    "toaster", "vase", "bottle", "book", "telephone", "object",
];

/// Whether the yaw of a box of `class` is the direction of the object's front. Otherwise it is any axis of the box.
pub fn has_front(class: &str) -> bool {
    CLASSES.contains(&class) && !CLASSES_WITHOUT_FRONT.contains(&class)
}

macro_rules! kinds {
    ($($class:literal: $($kind:ident)+,)+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
        pub enum Kind {
            /// Unlabelled small items and building parts.
            #[default]
            Clutter,
            $($($kind,)+)+
        }

        impl Kind {
            pub const LABELLED: &[Kind] = &[$($(Kind::$kind,)+)+];

            pub fn class(self) -> Option<&'static str> {
                match self {
                    Kind::Clutter => None,
                    $($(Kind::$kind)|+ => Some($class),)+
                }
            }
        }
    };
}

kinds! {
    "cabinet": Cabinet Wardrobe Dresser FilingCabinet TvStand BaseCabinet WallCabinet Vanity,
    "bed": Bed BunkBed, "chair": Chair OfficeChair Armchair, "sofa": Sofa CornerSofa Booth,
    "table": Table CoffeeTable SideTable, "door": Door Doorway, "window": Window Blinds, "bookshelf": Bookshelf,
    "picture": Picture, "counter": Counter, "desk": Desk, "curtain": Curtain, "refrigerator": Refrigerator,
    "shower curtain": ShowerCurtain, "toilet": Toilet, "sink": Sink, "bathtub": Bathtub, "trash can": TrashCan,
    "monitor": Monitor, "tv": Tv, "lamp": FloorLamp TableLamp WallLamp HangingLamp, "plant": Plant SmallPlant, "stool": Stool,
    "bench": Bench, "box": Box, "backpack": Backpack, "pillow": Pillow, "whiteboard": Whiteboard Blackboard Noticeboard,
    "microwave": Microwave, "stove": Stove, "person": Person SeatedPerson, "radiator": Radiator,
    "nightstand": Nightstand, "shelf": Shelf WallShelf, "printer": Printer Copier, "laptop": Laptop, "mirror": Mirror,
    "towel": Towel, "washing machine": WashingMachine, "dishwasher": Dishwasher, "ottoman": Ottoman,
    "suitcase": Suitcase, "piano": Piano, "fireplace": Fireplace, "clock": Clock, "keyboard": Keyboard, "rug": Rug,
    "basket": Basket, "coffee machine": CoffeeMachine, "bicycle": Bicycle, "clothes": Clothes, "fan": Fan,
    "shoes": Shoes, "vending machine": VendingMachine, "water dispenser": WaterDispenser,
    "computer tower": ComputerTower, "projector screen": ProjectorScreen, "partition": Partition, "coat rack": CoatRack,
    "cart": Cart, "ladder": Ladder, "stairs": Stairs, "elevator": Elevator, "fire extinguisher": FireExtinguisher,
    "range hood": RangeHood, "shower": Shower, "urinal": Urinal, "pool table": PoolTable,
    "exercise machine": ExerciseMachine Treadmill, "ironing board": IroningBoard, "vacuum cleaner": VacuumCleaner,
    "guitar": Guitar, "speaker": Speaker, "air conditioner": AirConditioner, "wheelchair": Wheelchair, "pillar": Pillar,
    "bucket": Bucket, "kettle": Kettle, "toaster": Toaster, "vase": Vase, "bottle": Bottle, "book": Book,
    "telephone": Telephone, "object": Unknown,
}

impl Kind {
    /// Returns the kind whose variant is called `name`.
    pub fn parse(name: &str) -> Option<Self> {
        Self::LABELLED.iter().copied().chain([Self::Clutter]).find(|kind| format!("{kind:?}") == name)
    }

    pub fn has_front(self) -> bool {
        self.class().is_some_and(has_front)
    }

    /// Whether this kind has no named class: `Clutter` (no box) or `Unknown` (with a box).
    pub fn is_unnamed(self) -> bool {
        matches!(self, Kind::Clutter | Kind::Unknown)
    }

    pub fn is_table(self) -> bool {
        matches!(self.class(), Some("table" | "desk" | "counter"))
    }

    /// Whether this kind consists of large planar faces, which a scan reconstructs as smoothly as walls.
    pub fn is_planar(self) -> bool {
        matches!(
            self.class(),
            Some(
                "door"
                    | "picture"
                    | "whiteboard"
                    | "rug"
                    | "cabinet"
                    | "refrigerator"
                    | "table"
                    | "desk"
                    | "counter"
                    | "partition"
                    | "pillar"
                    | "projector screen"
                    | "elevator"
            )
        )
    }

    pub fn is_seat(self) -> bool {
        matches!(self.class(), Some("chair" | "stool" | "bench")) || self == Kind::Booth
    }

    /// Whether objects of this kind are large enough that a scan of their surroundings rarely omits them.
    pub fn is_bulky(self) -> bool {
        matches!(
            self.class(),
            Some("bed" | "sofa" | "table" | "toilet" | "bathtub" | "refrigerator" | "piano" | "stove" | "chair")
        )
    }

    /// Returns the weight with which this kind is sampled as a command's target. The default is 1.
    pub fn get_target_weight(self) -> f32 {
        match self.class() {
            Some("chair") => 4.0,
            Some("table" | "sofa" | "bed" | "desk" | "cabinet") => 2.5,
            Some("bookshelf" | "refrigerator" | "sink" | "toilet" | "tv" | "picture") => 1.7,
            Some("keyboard" | "shoes" | "clothes" | "rug" | "clock" | "pillow" | "bottle" | "book") => 0.5,
            Some("door") => 1.7,
            Some("object") => 0.0,
            _ => 1.0,
        }
    }
}
