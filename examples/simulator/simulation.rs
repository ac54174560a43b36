//! A robot that runs the engine on a simulated clock, and drives to its goals along planned paths.

use std::f64::consts::{PI, TAU};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use groundcap_engine::{AbortCause, Engine, GoalId, Host, NavigationResult, Output, Parameters};
use groundcap_model::{AnyModel, Settings};
use groundcap_scene::Cloud;
use groundcap_scene::messages::{Header, PointCloud2, Quaternion, TfMessage, Time, Transform, TransformStamped};
use nalgebra::{Isometry3, Vector3};

use crate::camera;
use crate::floor_grid::FloorGrid;

pub const STEP_PERIOD: Duration = Duration::from_millis(100);
/// The turn rate in radians per step. A step also advances the robot by one cell of its path.
pub const TURN_RATE: f64 = 0.12;
const MAX_DRIVING_HEADING_ERROR: f64 = 0.6;
const LOOKAHEAD_CELL_COUNT: usize = 8;
/// The start position, in the middle of a home's corridor.
const START_POSITION: [f64; 2] = [0.8, 0.0];

pub struct SimulatedHost {
    step_count: AtomicU64,
    sender: Sender<Output>,
}

impl Host for SimulatedHost {
    fn elapsed(&self) -> Duration {
        STEP_PERIOD * self.step_count.load(Ordering::Relaxed) as u32
    }

    fn stamp(&self) -> Time {
        Time::from_nanos(self.elapsed().as_nanos() as i64)
    }

    fn publish(&self, output: Output) {
        self.sender.send(output).ok();
    }
}

pub struct Trip {
    /// `None` if the engine did not request this navigation.
    pub goal_id: Option<GoalId>,
    /// The remaining path in reverse order, with the next position last.
    pub path: Vec<[f64; 2]>,
    pub final_yaw: Option<f64>,
}

pub struct Simulation {
    pub engine: Engine<AnyModel, SimulatedHost>,
    pub grid: FloorGrid,
    pub position: [f64; 2],
    /// The heading, unwrapped so that it can be interpolated.
    pub yaw: f64,
    pub trip: Option<Trip>,
    outputs: Receiver<Output>,
}

impl Simulation {
    pub fn new(grid: FloorGrid, parameters: Parameters) -> Result<Self> {
        let settings = Settings::from_parameters(&parameters.device, &parameters.precision, parameters.threads)?;
        let model = groundcap_starter::load_model(parameters.model_directory(), &settings)?;
        let (sender, outputs) = mpsc::channel();
        let engine = Engine::new(model, parameters, SimulatedHost { step_count: AtomicU64::new(1), sender })?;
        engine.set_navigator_ready(true);
        let simulation = Self { engine, grid, position: START_POSITION, yaw: 0.0, trip: None, outputs };
        simulation.push_transform("base_link", "camera", &camera::get_mount_pose(), true);
        simulation.push_transform("map", "base_link", &simulation.get_pose(), false);
        Ok(simulation)
    }

    pub fn push_cloud(&self, frame: &str, cloud: Cloud) {
        self.engine.push_cloud("cloud", PointCloud2::from_scan(self.make_header(frame), &cloud.into()));
    }

    pub fn push_depth_frame(&self, world: &Cloud) {
        let frame = camera::capture_frame(world, &(self.get_pose() * camera::get_mount_pose()));
        if !frame.is_empty() {
            self.push_cloud("camera", frame);
        }
    }

    /// Advances the clock and the robot by one step.
    pub fn advance_time(&mut self) {
        self.engine.host().step_count.fetch_add(1, Ordering::Relaxed);
        let has_arrived = self.follow_path();
        self.push_transform("map", "base_link", &self.get_pose(), false);
        if let Some(goal_id) = self.trip.take_if(|_| has_arrived).and_then(|trip| trip.goal_id) {
            self.engine.finish_navigation(goal_id, NavigationResult::Succeeded);
        }
        self.engine.tick();
    }

    /// Runs the engine until it is idle, executes its goals and stops, and returns all of its outputs.
    pub fn run_engine(&mut self) -> Vec<Output> {
        let mut outputs = Vec::new();
        loop {
            self.engine.run_until_idle();
            let Ok(output) = self.outputs.try_recv() else { return outputs };
            match &output {
                Output::Navigate(goal_id, goal) => {
                    let (position, Quaternion { z, w, .. }) = (goal.pose.position, goal.pose.orientation);
                    let path = self.grid.plan_path(self.position, [position.x, position.y]);
                    self.trip =
                        path.map(|path| Trip { goal_id: Some(*goal_id), path, final_yaw: Some(2.0 * z.atan2(w)) });
                    if self.trip.is_none() {
                        self.engine.finish_navigation(*goal_id, NavigationResult::Aborted(AbortCause::NoPath));
                    }
                }
                Output::Cancel | Output::CancelNavigation => self.trip = None,
                _ => {}
            }
            outputs.push(output);
        }
    }

    pub fn make_header(&self, frame: &str) -> Header {
        Header { stamp: self.engine.host().stamp(), frame_id: frame.into() }
    }

    /// Advances the robot by one step along its path. Returns whether navigation is complete.
    fn follow_path(&mut self) -> bool {
        let Some(Trip { path, final_yaw, .. }) = &mut self.trip else { return false };
        let heading = match path.len().checked_sub(LOOKAHEAD_CELL_COUNT) {
            Some(index) => (path[index][1] - self.position[1]).atan2(path[index][0] - self.position[0]),
            None => final_yaw.filter(|_| path.is_empty()).unwrap_or(self.yaw),
        };
        let error = (heading - self.yaw + PI).rem_euclid(TAU) - PI;
        self.yaw += error.clamp(-TURN_RATE, TURN_RATE);
        let has_arrived = path.is_empty() && error.abs() <= TURN_RATE;
        self.position = path.pop_if(|_| error.abs() < MAX_DRIVING_HEADING_ERROR).unwrap_or(self.position);
        has_arrived
    }

    fn get_pose(&self) -> Isometry3<f64> {
        Isometry3::new(Vector3::new(self.position[0], self.position[1], 0.0), Vector3::z() * self.yaw)
    }

    fn push_transform(&self, parent: &str, child: &str, pose: &Isometry3<f64>, is_static: bool) {
        let [x, y, z, w] = pose.rotation.coords.into();
        let translation = <[f64; 3]>::from(pose.translation.vector).into();
        let transform = Transform { translation, rotation: Quaternion { x, y, z, w } };
        let transforms =
            vec![TransformStamped { header: self.make_header(parent), child_frame_id: child.into(), transform }];
        self.engine.push_transforms(&TfMessage { transforms }, is_static);
    }
}
