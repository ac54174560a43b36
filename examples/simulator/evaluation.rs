//! Counts the goals that the planner reaches, in generated homes with one unreachable room.

use anyhow::{Context, Result};
use groundcap_engine::{Command, Object, Output, Parameters, Source};
use groundcap_scene::OrientedBox;
use groundcap_scene::messages::PointStamped;
use groundcap_synth::{Catalogue, Home, generate_home, has_front};

use crate::floor_grid::{FloorGrid, measure_distance};
use crate::simulation::Simulation;

const ROOM_COUNT: usize = 4;
const MAX_TARGET_COUNT: usize = 20;
/// The side length in metres of the obstacle that the last condition adds at each first goal. The costmap omits it.
const OBSTACLE_SIDE: f64 = 0.3;
/// The minimum distance in metres between the robot and a goal for an obstacle to be added there.
const MIN_OBSTACLE_DISTANCE: f64 = 0.6;
/// A front is reachable if a path leads to the point this many metres from its middle.
const FRONT_DISTANCE: f64 = 0.5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of homes
    #[arg(long, default_value_t = 30)]
    homes: u64,
    /// The seed of the first home
    #[arg(long, default_value_t = 1000)]
    seed: u64,
    /// A model directory, instead of the starter
    #[arg(long, default_value = "")]
    model: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Condition {
    WithoutCostmap,
    WithCostmap,
    FirstGoalBlocked,
}

#[derive(Debug, Default)]
struct Counts {
    orders: usize,
    /// The number of motion commands that produced a goal. `arrivals` counts those whose final reply is "I am at".
    accepted_orders: usize,
    arrivals: usize,
    /// The number of goals sent, including retries. `goals_in_pockets` counts those in free but unreachable cells.
    goals: usize,
    goals_in_pockets: usize,
    /// Arrivals at an object that has a front, those where it is reachable, and those of them within 45 degrees of it.
    arrivals_at_fronted_objects: usize,
    arrivals_at_reachable_fronts: usize,
    arrivals_in_front: usize,
}

pub fn evaluate_goals(arguments: &Arguments) -> Result<()> {
    let conditions = [Condition::WithoutCostmap, Condition::WithCostmap, Condition::FirstGoalBlocked];
    let mut results = conditions.map(|condition| (condition, Counts::default()));
    for seed in arguments.seed..arguments.seed + arguments.homes {
        let home = generate_home(&Catalogue::procedural(), seed, ROOM_COUNT);
        let mut grid = FloorGrid::new(&home);
        grid.add_obstacle(&make_barrier(&home));
        let mut simulation =
            Simulation::new(grid, Parameters { model: arguments.model.clone(), ..Parameters::default() })?;
        simulation.push_cloud("map", home.cloud.clone());
        simulation.run_engine();
        let objects = simulation.engine.objects().with_context(|| format!("no map for home seed {seed}"))?.objects;
        for (condition, counts) in &mut results {
            if *condition == Condition::WithCostmap {
                simulation.engine.push_costmap(simulation.grid.to_message());
            }
            for object in objects.iter().take(MAX_TARGET_COUNT) {
                run_navigation_command(&mut simulation, &home, object, *condition, counts);
            }
        }
    }
    results.iter().for_each(|(condition, counts)| println!("{condition:?}: {counts:?}"));
    Ok(())
}

/// Returns a barrier between the corridor and the last room. It is absent from the cloud, like a door closed after
/// mapping.
fn make_barrier(home: &Home) -> OrientedBox {
    let OrientedBox { center: [x, y, _], size: [width, depth, _], .. } = home.rooms[ROOM_COUNT].bounds;
    OrientedBox::axis_aligned([x, y - y.signum() * (depth / 2.0 + 0.1), 0.0], [width, 0.1, 1.0])
}

/// Selects `object` by a clicked point and submits "go there", so that the result is independent of grounding accuracy.
fn run_navigation_command(
    simulation: &mut Simulation,
    home: &Home,
    object: &Object,
    condition: Condition,
    counts: &mut Counts,
) {
    let header = simulation.make_header("map");
    simulation.engine.push_clicked_point(PointStamped { header, point: object.center.into() });
    let (start, original_grid) = (simulation.position, simulation.grid.clone());
    if condition == Condition::FirstGoalBlocked {
        simulation.engine.submit_command(Command::new("go there", Source::Service));
        for output in simulation.run_engine() {
            if let Output::Response(_, answer) = output
                && let position @ [x, y, _] = answer.goal.position
                && answer.has_goal
                && measure_distance([x, y], start) > MIN_OBSTACLE_DISTANCE
            {
                simulation.grid.add_obstacle(&OrientedBox::axis_aligned(position, [OBSTACLE_SIDE; 3]));
            }
        }
    }
    simulation.engine.submit_command(Command::new("go there", Source::Command));
    let mut outputs = simulation.run_engine();
    while simulation.trip.is_some() {
        simulation.advance_time();
    }
    outputs.extend(simulation.run_engine());
    simulation.grid = original_grid;

    counts.orders += 1;
    let mut target = object.bounds();
    for output in outputs {
        match output {
            Output::Answer(answer) if answer.should_move => {
                (counts.accepted_orders, target) = (counts.accepted_orders + 1, answer.candidates[0].bounds());
            }
            Output::Goal(goal) => {
                let (grid, goal) = (&simulation.grid, [goal.pose.position.x, goal.pose.position.y]);
                counts.goals += 1;
                let is_in_pocket =
                    goal != simulation.position && grid.is_free(goal) && grid.plan_path(start, goal).is_none();
                counts.goals_in_pockets += usize::from(is_in_pocket);
            }
            Output::Reply(reply) if reply.starts_with("I am at") => {
                counts.arrivals += 1;
                let mut labels = home.labels.objects.iter().filter(|label| has_front(&label.class));
                if let Some(label) = labels.find(|label| label.is_matched_by(&target)) {
                    let OrientedBox { center: [x, y, _], size, yaw } = label.bounds;
                    let distance = size[0] / 2.0 + FRONT_DISTANCE;
                    let front = [x + distance * yaw.cos(), y + distance * yaw.sin()];
                    let is_front_reachable = simulation.grid.plan_path(simulation.position, front).is_some();
                    let [ahead, aside] = label.bounds.to_local(simulation.position);
                    counts.arrivals_at_fronted_objects += 1;
                    counts.arrivals_at_reachable_fronts += usize::from(is_front_reachable);
                    counts.arrivals_in_front += usize::from(is_front_reachable && ahead > aside.abs());
                }
            }
            _ => {}
        }
    }
}
