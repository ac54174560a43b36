//! Three-valued predicates over the objects of a room.

use groundcap_scene::Cloud;

use super::phrase::{Attribute, Location, Relation};
use crate::colour::COLOURS;
use crate::kinds::Kind;
use crate::layout::{Item, Plan, Wall};
use crate::objects::Object;
use crate::space::{Bounds, V3, v3};

/// A three-valued truth value, ordered so that `min` is conjunction and `max` is disjunction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Doubtful,
    Yes,
}

impl Truth {
    pub fn from_flags(is_certain: bool, is_possible: bool) -> Self {
        match (is_certain, is_possible) {
            (true, _) => Self::Yes,
            (_, true) => Self::Doubtful,
            _ => Self::No,
        }
    }

    /// Returns `Yes` if `value` is at most `threshold`, `No` if it exceeds `limit`, and `Doubtful` in between.
    pub fn from_thresholds(value: f32, threshold: f32, limit: f32) -> Self {
        Self::from_flags(value <= threshold, value <= limit)
    }

    pub fn negate(self) -> Self {
        Self::from_flags(self == Self::No, self == Self::Doubtful)
    }
}

pub struct Facts<'a> {
    pub objects: &'a [Object],
    /// Whether objects can have the classes in `things.txt`, and large distances between them.
    pub is_open_vocabulary: bool,
    /// For each object, its offset from the room's centre as a fraction of the room's side, maximised over both axes.
    centre_offsets: Vec<f32>,
    /// The boxes of large unlabelled items on the floor.
    unknown_objects: Vec<Bounds>,
    /// For each object, its distances from the walls along x and along y, first from scanned walls and then from any.
    wall_gaps: Vec<[[f32; 2]; 2]>,
}

impl<'a> Facts<'a> {
    pub fn new(plan: &Plan, objects: &'a [Object], cloud: &Cloud) -> Self {
        let face = |wall: &Wall| {
            Bounds::from_points([wall.start.position, wall.start.to_world(v3(wall.length, 0.0, plan.size.z))])
        };
        let is_scanned = |face: &Bounds| {
            let slab = face.expanded(v3(0.06, 0.06, -0.3));
            cloud.positions.iter().step_by(16).filter(|&&point| slab.contains(point.into())).count() > 20
        };
        let faces: Vec<_> = plan
            .walls
            .iter()
            .filter(|wall| wall.length > 0.6)
            .map(face)
            .map(|face| (face, is_scanned(&face)))
            .collect();
        let gaps = |object: &Object| {
            [true, false].map(|only_scanned| {
                [true, false].map(|along_x| {
                    let walls = faces.iter().filter(|(face, scanned)| {
                        (face.size().x > face.size().y) == along_x && (*scanned || !only_scanned)
                    });
                    walls.map(|(face, _)| face.compute_gap(&object.bounds).xy().norm()).fold(f32::MAX, f32::min)
                })
            })
        };
        let is_unknown_object = |item: &&Item| {
            item.shape.kind == Kind::Unknown && item.bounds.low.z < 0.05 && (0.4..1.9).contains(&item.size.z)
        };
        let unknown_objects = plan.items.iter().filter(is_unknown_object).map(|item| item.bounds).collect();
        let get_centre_offset =
            |object: &Object| (object.bounds.centre() - plan.size / 2.0).xy().component_div(&plan.size.xy()).amax();
        Self {
            objects,
            is_open_vocabulary: false,
            centre_offsets: objects.iter().map(get_centre_offset).collect(),
            unknown_objects,
            wall_gaps: objects.iter().map(gaps).collect(),
        }
    }

    /// Creates open-vocabulary facts from each object's distances to the walls along +x, +y, -x and -y.
    pub fn from_wall_distances(objects: &'a [Object], wall_distances: &[[f32; 4]]) -> Self {
        let get_centre_offset = |(object, distances): (&Object, &[f32; 4])| {
            let [x, y] = [0, 1].map(|axis| {
                let (ahead, behind) = (distances[axis], distances[axis + 2]);
                (ahead - behind).abs() / 2.0 / (ahead + behind + object.bounds.size()[axis])
            });
            x.max(y)
        };
        Self {
            objects,
            is_open_vocabulary: true,
            centre_offsets: objects.iter().zip(wall_distances).map(get_centre_offset).collect(),
            unknown_objects: Vec::new(),
            wall_gaps: wall_distances.iter().map(|&[a, b, c, d]| [[b.min(d), a.min(c)]; 2]).collect(),
        }
    }

    /// Whether a command can refer to the object, which excludes the class `object`.
    pub fn is_named(&self, index: usize) -> bool {
        self.objects[index].kind != Kind::Unknown
    }

    /// Returns the gap between the boxes of objects `a` and `b`, with the vertical component weighted by 0.5.
    pub fn compute_gap(&self, a: usize, b: usize) -> f32 {
        self.objects[a].bounds.compute_gap(&self.objects[b].bounds).component_mul(&v3(1.0, 1.0, 0.5)).norm()
    }

    /// Returns a perceptual distance: a weighted mean of the gap and the horizontal distance between the centres.
    pub fn compute_distance(&self, a: usize, b: usize) -> f32 {
        0.65 * self.compute_gap(a, b) + 0.35 * self.compute_offset(a, b).norm()
    }

    /// Returns the horizontal offset from the centre of `from` to that of `to`.
    fn compute_offset(&self, from: usize, to: usize) -> V3 {
        (self.objects[to].bounds.centre() - self.objects[from].bounds.centre()).component_mul(&v3(1.0, 1.0, 0.0))
    }

    pub fn has_attribute(&self, index: usize, quality: Attribute) -> Truth {
        let Object { appearance, size, round, supports_items, cluttered, class, kind, .. } = &self.objects[index];
        let elongation = size.x.max(size.y) / size.x.min(size.y);
        let is_one_of = |names: &[&str]| appearance.colour.is_some_and(|name| names.contains(&COLOURS[name]));
        let is_soft = matches!(*class, "sofa" | "ottoman") || matches!(kind, Kind::Armchair | Kind::OfficeChair);
        let is_hard = matches!(*class, "shelf" | "cabinet" | "trash can" | "refrigerator" | "sink" | "stool" | "door");
        match quality {
            Attribute::Colour(name) => {
                Truth::from_flags(appearance.colour == Some(name), appearance.plausible[name] > 0.15)
            }
            Attribute::Wooden => {
                let brownish = (0..COLOURS.len())
                    .any(|name| matches!(COLOURS[name], "brown" | "beige") && appearance.plausible[name] > 0.2);
                Truth::from_flags(appearance.wooden > 0.6, appearance.wooden > 0.15 || brownish)
            }
            Attribute::Dark => Truth::from_thresholds(appearance.lightness, 0.25, 0.42),
            Attribute::Light => Truth::from_thresholds(-appearance.lightness, -0.62, -0.42),
            Attribute::Round => Truth::from_flags(*round && elongation < 1.25, *round),
            Attribute::Square => Truth::from_flags(!round && elongation < 1.15, !round && elongation < 1.5),
            Attribute::Rectangular => Truth::from_flags(!round && elongation > 1.3, !round),
            Attribute::Bare => Truth::from_flags(!supports_items, false),
            Attribute::Cluttered => Truth::from_flags(*cluttered, *supports_items),
            Attribute::Metal => Truth::from_flags(is_one_of(&["grey"]) && is_hard, appearance.wooden < 0.6 && !is_soft),
            Attribute::Plastic => {
                let moulded = matches!(kind, Kind::Chair | Kind::Stool | Kind::TrashCan | Kind::Box | Kind::Basket);
                Truth::from_flags(
                    moulded && appearance.colour.is_some() && !is_one_of(&["brown", "beige"]),
                    appearance.wooden < 0.6 && !is_soft,
                )
            }
            Attribute::Leather => {
                Truth::from_flags(is_soft && is_one_of(&["brown", "black"]), is_soft || kind.is_seat())
            }
            Attribute::Padded => Truth::from_flags(is_soft, kind.is_seat()),
            Attribute::Patterned => Truth::from_flags(appearance.plausible.iter().all(|&share| share < 0.4), true),
        }
    }

    pub fn is_at_location(&self, index: usize, place: Location) -> Truth {
        let (object, [scanned, any]) = (&self.objects[index], self.wall_gaps[index]);
        let [nearer, further] = [f32::min, f32::max].map(|pick| [scanned, any].map(|[x, y]| pick(x, y)));
        match place {
            Location::Corner => Truth::from_flags(further[0] < 0.55, further[1] < 1.05),
            Location::AtWall => Truth::from_flags(nearer[0] < 0.25, nearer[1] < 0.6),
            Location::Middle => {
                let off_centre = self.centre_offsets[index];
                Truth::from_flags(off_centre < 0.17 && nearer[1] > 0.6, off_centre < 0.3 && nearer[1] > 0.3)
            }
            Location::OnWall => Truth::from_flags(
                object.mounted,
                object.bounds.low.z > 0.3 && nearer[1] < 0.15 && object.support.is_none(),
            ),
            Location::OnFloor => {
                Truth::from_flags(object.bounds.low.z < 0.08 && object.support.is_none(), object.bounds.low.z < 0.2)
            }
            Location::Kitchen => self.is_in_area(index, &[Kind::Stove, Kind::BaseCabinet]),
            Location::Bathroom => self.is_in_area(index, &[Kind::Toilet, Kind::Bathtub]),
            Location::Bedroom => self.is_in_area(index, &[Kind::Bed, Kind::BunkBed]),
            Location::ByOddment => {
                let gaps =
                    self.unknown_objects.iter().map(|unknown_object| unknown_object.compute_gap(&object.bounds).norm());
                Truth::from_thresholds(gaps.fold(f32::MAX, f32::min), 0.5, 1.4)
            }
            Location::Alone => {
                let others =
                    (0..self.objects.len()).filter(|&other| other != index && self.objects[other].size.z > 0.3);
                Truth::from_thresholds(
                    others.map(|other| self.compute_gap(index, other)).fold(f32::MAX, f32::min),
                    0.25,
                    0.7,
                )
                .negate()
            }
        }
    }

    /// Whether the object at `index` is near an object whose kind is in `marks`, which identify an area of a home.
    fn is_in_area(&self, index: usize, marks: &[Kind]) -> Truth {
        let marks = (0..self.objects.len()).filter(|&other| marks.contains(&self.objects[other].kind));
        Truth::from_thresholds(marks.map(|other| self.compute_gap(index, other)).fold(f32::MAX, f32::min), 1.4, 3.5)
    }

    /// Whether object `a` has the relation `link` to object `b`, independently of the other objects.
    pub fn has_relation(&self, a: usize, link: Relation, b: usize) -> Truth {
        let (first, second, gap) = (&self.objects[a], &self.objects[b], self.compute_gap(a, b));
        let shared = first.bounds.compute_overlap(&second.bounds);
        let rise = first.bounds.low.z - second.bounds.high.z;
        // The offset of `a` along the front direction of `b`, and its lateral distance from that axis.
        let (ahead, aside) =
            (self.compute_offset(b, a).dot(&second.front), self.compute_offset(b, a).cross(&second.front).z.abs());
        let in_line =
            |ahead: f32, reach: f32| {
                let straight = Truth::from_thresholds(aside, second.size.x * 0.5, second.size.x * 0.5 + 0.7);
                straight
                    .min(Truth::from_flags(ahead > second.size.y * 0.4 + 0.1, ahead > 0.0))
                    .min(Truth::from_thresholds(gap, reach, reach + 1.3))
            };
        let stacked = first.support == Some(b) || second.support == Some(a);
        let unless_stacked = Truth::from_flags(!stacked, true);
        match link {
            Relation::Near | Relation::Nearest | Relation::Farthest => {
                Truth::from_thresholds(gap, 1.35, 2.1).min(unless_stacked)
            }
            Relation::NextTo => {
                Truth::from_thresholds(gap, 0.7, 1.7).min(unless_stacked).min(Truth::from_flags(shared.z > -0.45, true))
            }
            Relation::FarFrom => Truth::from_thresholds(gap, 1.1, 2.0).negate(),
            Relation::On => Truth::from_flags(first.support == Some(b), shared.xy().min() > 0.0 && rise.abs() < 0.25),
            Relation::Bearing => self.has_relation(b, Relation::On, a),
            Relation::Above => {
                let over = shared.xy().min() > -0.12 && shared.xy().max() > 0.5 * first.size.x.min(second.size.x);
                let higher = first.bounds.centre().z > second.bounds.centre().z + 0.2;
                Truth::from_flags(
                    over && rise > -0.08 && first.support != Some(b) && first.bounds.low.z > 0.6,
                    shared.xy().min() > -0.5 && higher,
                )
            }
            Relation::Under => {
                let covered = shared.x.max(0.0) * shared.y.max(0.0) / first.bounds.size().xy().product();
                let tucked = second.kind.is_table()
                    && covered > 0.6
                    && first.bounds.high.z < second.bounds.high.z - 0.04
                    && !stacked;
                self.has_relation(b, Relation::Above, a)
                    .max(Truth::from_flags(tucked, second.kind.is_table() && covered > 0.1 && first.bounds.low.z < 0.2))
            }
            Relation::At => Truth::from_thresholds(gap, 0.3, 0.8).min(Truth::from_flags(
                first.kind.is_seat() && second.kind.is_table() && first.front.dot(&self.compute_offset(a, b)) > 0.0,
                true,
            )),
            Relation::Seating => self.has_relation(b, Relation::At, a),
            Relation::AtEnd => {
                let long = second.size.x > second.size.y * 1.35;
                let close = if first.kind.is_seat() {
                    self.has_relation(a, Relation::At, b)
                } else {
                    Truth::from_thresholds(gap, 0.35, 0.9)
                };
                let has_ends = second.kind.is_table() || second.class == "sofa";
                close.min(Truth::from_flags(
                    long && has_ends
                        && !stacked
                        && shared.z > 0.0
                        && aside > second.size.x * 0.46
                        && ahead.abs() < second.size.y * 0.4,
                    !long || aside > second.size.x * 0.36,
                ))
            }
            Relation::InFront if second.kind.has_front() => in_line(ahead, 1.2).min(unless_stacked),
            Relation::Behind if second.kind.is_seat() || second.class == "sofa" => {
                in_line(-ahead, 1.0).min(unless_stacked)
            }
            Relation::InFront | Relation::Behind => Truth::from_flags(false, gap < 2.0),
            Relation::LeftOf | Relation::RightOf => {
                let towards = if link == Relation::LeftOf { 1.0 } else { -1.0 };
                let sideways = towards * self.compute_offset(b, a).cross(&second.front).z;
                let is_backed = second.mounted || self.wall_gaps[b][1].iter().any(|&gap| gap < 0.35);
                let is_clear = sideways > second.size.x * 0.45 && ahead < sideways && gap < 1.2;
                Truth::from_flags(is_backed && is_clear && !stacked, (sideways > 0.0 || !is_backed) && gap < 3.0)
            }
            Relation::Facing => {
                let aim = first.front.dot(&self.compute_offset(a, b).normalize());
                Truth::from_flags(
                    first.kind.has_front() && aim > 0.9 && (0.4..4.0).contains(&gap) && ahead > 0.0,
                    aim > 0.55 || !first.kind.has_front(),
                )
            }
        }
    }

    pub fn is_between(&self, index: usize, a: usize, b: usize) -> Truth {
        let (span, offset) = (self.compute_offset(a, b), self.compute_offset(a, index));
        let (along, off_line) = (offset.dot(&span) / span.norm_squared(), offset.cross(&span).z.abs() / span.norm());
        let reach = self.compute_gap(index, a).max(self.compute_gap(index, b));
        Truth::from_thresholds((along - 0.5).abs(), 0.32, 0.5)
            .min(Truth::from_thresholds(off_line, 0.45, 1.1))
            .min(Truth::from_thresholds(reach, 1.5, 4.0))
    }
}

#[cfg(test)]
impl<'a> Facts<'a> {
    /// Creates facts for objects with no nearby walls.
    pub fn without_walls(objects: &'a [Object]) -> Self {
        Self {
            is_open_vocabulary: false,
            ..Self::from_wall_distances(objects, &vec![[9.0, 9.0, 99.0, 99.0]; objects.len()])
        }
    }
}
