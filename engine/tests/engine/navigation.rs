//! Tests goal reachability and the handling of each navigation result.

use std::f64::consts::FRAC_PI_2;

use groundcap_engine::{AbortCause, Command, GoalId, NavigationResult, Output, Parameters, Source, Status};
use groundcap_scene::messages::{Header, MapMetaData, OccupancyGrid, Pose};

use crate::robot::*;
use crate::rooms::*;

const START: [f64; 2] = [0.8, 2.8];
const RESOLUTION: f64 = 0.05;
const BLOCKED: NavigationResult = NavigationResult::Aborted(AbortCause::NoPath);

type GridChange = fn(&mut OccupancyGrid);

pub fn make_navigating_robot(site: &Site) -> Robot {
    let robot = Robot::new(Parameters::default());
    robot.push_site(site);
    set_robot_position(&robot, START);
    robot.engine.set_navigator_ready(true);
    robot
}

fn set_robot_position(robot: &Robot, [x, y]: [f64; 2]) {
    robot.engine.push_transforms(&make_transform("base_link", 0, [x, y, 0.0], 0.0), true);
}

fn make_grid(get_value: impl Fn([f64; 2]) -> u8) -> OccupancyGrid {
    let [width, height] = [WIDTH, DEPTH].map(|side| (side / RESOLUTION) as u32);
    let get_position = |index: u32| [index % width, index / width].map(|cell| (f64::from(cell) + 0.5) * RESOLUTION);
    OccupancyGrid {
        header: Header { frame_id: "map".into(), ..Header::default() },
        info: MapMetaData { resolution: RESOLUTION as f32, width, height, ..MapMetaData::default() },
        data: (0..width * height).map(get_position).map(get_value).collect(),
    }
}

pub fn get_goal(robot: &Robot) -> Option<(GoalId, [f64; 2])> {
    let mut goals = robot.collect_outputs(|output| match output {
        Output::Navigate(id, goal) => Some((*id, [goal.pose.position.x, goal.pose.position.y])),
        _ => None,
    });
    goals.pop()
}

/// Completes the last goal with `result`, and returns the resulting replies.
fn finish_goal(robot: &Robot, result: NavigationResult) -> Vec<String> {
    let (id, position) = get_goal(robot).unwrap();
    if result == NavigationResult::Succeeded {
        set_robot_position(robot, position);
    }
    robot.take_outputs();
    robot.engine.finish_navigation(id, result);
    robot.engine.run_until_idle();
    robot.get_replies()
}

fn measure_distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

fn is_goal_near(robot: &Robot, position: [f64; 2]) -> bool {
    get_goal(robot).is_some_and(|(_, goal)| measure_distance(goal, position) < 1.7)
}

#[test]
fn goal_is_reachable_through_gaps_wider_than_the_robot() {
    let robot = make_navigating_robot(&Site::make_room());
    let make_wall = |gap: f64| make_grid(move |[x, y]| if (y - 2.4).abs() < 0.05 && x < WIDTH - gap { 100 } else { 0 });
    robot.engine.push_costmap(make_wall(0.8));
    set_robot_position(&robot, [0.5, 0.5]);
    assert!(robot.run_command("go to the sofa").moved);

    for gap in [0.2, 0.0] {
        robot.engine.push_costmap(make_wall(gap));
        let answer = robot.run_command("go to the chair by the sofa").answer;
        assert!(!answer.should_move || answer.goal.position[1] < 2.4 - 0.25, "{answer:?}");
    }
    robot.engine.push_costmap(make_grid(|[x, _]| if x < 1.0 { 0 } else { 255 }));
    let answer = robot.run_command("go to the sofa").answer;
    assert_eq!(answer.reply, "I found the sofa, but I am not going there, as I know no path to it.");
    assert!(answer.status == Status::Found && !answer.has_goal);
}

#[test]
fn inflated_costmap_determines_passable_gaps_and_allows_a_start_in_inflated_cells() {
    let robot = make_navigating_robot(&Site::make_room());
    // Simulates a 0.4 m doorway, inflated for a planner footprint that is smaller than `robot_radius`.
    robot.engine.push_costmap(make_grid(|[x, y]| match (x - 1.0).abs().max(0.2 - (y - 2.5).abs()) {
        ..0.05 => 100,
        ..0.15 => 99,
        _ => 60,
    }));
    set_robot_position(&robot, [0.88, 3.5]);
    assert!(robot.run_command("go to the sofa").moved);
}

#[test]
fn a_costmap_gives_a_goal_where_the_cloud_has_no_floor_in_any_frame() {
    let site = Site::make_room().without_points(|[x, y, z]| z < 0.05 && x > 1.6 && y > 1.9);
    let robot = make_navigating_robot(&site);
    assert!(!robot.run_command("go to the sofa").moved);

    let mut grid = make_grid(|_| 0);
    (grid.header.frame_id, grid.info.origin) =
        ("odom".into(), Pose::from_position_and_yaw([0.0, 20.0, 0.0], -FRAC_PI_2));
    robot.engine.push_costmap(grid);
    assert!(!robot.run_command("go to the sofa").moved);
    assert!(robot.get_diagnostics().message.starts_with("the costmap is ignored"));
    robot.engine.push_transforms(&make_transform("odom", 0, [20.0, 0.0, 0.0], FRAC_PI_2), true);
    let answer = robot.run_command("go to the sofa").answer;
    assert!(answer.should_move && is_goal_near(&robot, SOFA), "{answer:?}");
}

#[test]
fn a_malformed_costmap_is_reported_and_ignored() {
    let robot = make_navigating_robot(&Site::make_room());
    let changes: [(GridChange, &str); 4] = [
        (|grid| grid.info.width += 1, "width * height"),
        (|grid| grid.info.resolution = f32::NAN, "resolution"),
        (|grid| grid.info.origin.position.x = f64::INFINITY, "origin"),
        (|grid| *grid = OccupancyGrid::default(), "0 cells"),
    ];
    for (change, cause) in changes {
        let mut grid = make_grid(|_| 100);
        change(&mut grid);
        robot.engine.push_costmap(grid);
        assert!(robot.get_diagnostics().message.contains(cause));
        assert!(robot.run_command("go to the sofa").moved);
    }
}

#[test]
fn a_costmap_that_tf_does_not_connect_to_the_robot_is_reported_until_it_does() {
    let robot = Robot::in_room();
    robot.advance_time(3.0);
    robot.engine.push_costmap(make_grid(|_| 0));
    assert!(robot.get_diagnostics().message.starts_with("tf has no current pose of robot_frame \"base_link\""));
    set_robot_position(&robot, START);
    assert_eq!(robot.get_diagnostics().message, "ready");

    let grid = OccupancyGrid { header: Header { frame_id: "odom".into(), ..Header::default() }, ..make_grid(|_| 0) };
    for _ in 0..2 {
        robot.engine.push_costmap(grid.clone());
        assert!(robot.get_diagnostics().message.starts_with("the costmap is ignored"));
    }
}

#[test]
fn a_retry_and_a_return_follow_a_loop_closure() {
    const SHIFT: f64 = 3.0;
    let robot = Robot::new(Parameters::default());
    let push_odometry = |sec: i32, correction: f64, [x, y]: [f64; 2]| {
        let mut odometry = make_transform("base_link", sec, [x, y, 0.0], 0.0);
        odometry.transforms[0].header.frame_id = "odom".into();
        robot.engine.push_transforms(&odometry, false);
        robot.engine.push_transforms(&make_transform("odom", sec, [correction, 0.0, 0.0], 0.0), false);
        robot.engine.run_until_idle();
    };
    push_odometry(1, 0.0, START);
    robot.engine.push_cloud("cloud", make_cloud(&Site::make_room().to_scan(), "odom", 1));
    robot.engine.set_navigator_ready(true);
    assert!(robot.run_command("go to the table and come back").moved);
    let (_, [x, y]) = get_goal(&robot).unwrap();
    push_odometry(2, SHIFT, START);

    assert_eq!(finish_goal(&robot, BLOCKED), ["I am trying another spot at the table."]);
    let (id, goal) = get_goal(&robot).unwrap();
    assert!(is_goal_near(&robot, [TABLE[0] + SHIFT, TABLE[1]]) && measure_distance(goal, [x + SHIFT, y]) >= 0.6);
    robot.engine.finish_navigation(id, NavigationResult::Succeeded);
    robot.engine.run_until_idle();
    assert_eq!(get_goal(&robot).unwrap().1, [START[0] + SHIFT, START[1]]);
}

#[test]
fn a_goal_is_in_front_even_when_another_side_is_nearer() {
    for size in [[0.6, 1.0], [0.6, 0.6]] {
        let robot = make_navigating_robot(&Site::make_room().with_object("wardrobe", [WIDTH - 0.55, 1.8], size));
        set_robot_position(&robot, [WIDTH - 0.55, 0.5]);
        let [x, y, _] = robot.run_command("go to the wardrobe").answer.goal.position;
        assert!(x < WIDTH - 1.0 && (y - 1.8).abs() < 0.5, "{size:?}: {x} {y}");
    }
}

#[test]
fn aborted_goal_is_retried_twice_at_other_poses() {
    let robot = make_navigating_robot(&Site::make_room());
    robot.run_command("go to the table and then the sofa");
    let mut goals = vec![get_goal(&robot).unwrap().1];
    for _ in 0..2 {
        assert_eq!(finish_goal(&robot, BLOCKED), ["I am trying another spot at the table."]);
        let (_, goal) = get_goal(&robot).unwrap();
        assert!(goals.iter().all(|&failed| measure_distance(failed, goal) >= 0.6) && is_goal_near(&robot, TABLE));
        goals.push(goal);
    }
    assert_eq!(finish_goal(&robot, BLOCKED), ["I did not reach the table, as the way is blocked."]);
    assert_eq!(get_goal(&robot), None);
}

#[test]
fn any_other_failure_ends_the_command() {
    let robot = make_navigating_robot(&Site::make_room());
    for (result, cause) in [
        (NavigationResult::Rejected, "my navigator refused the goal"),
        (NavigationResult::Canceled, "someone else ended the trip"),
        (NavigationResult::Preempted, "someone else gave me another goal"),
        (NavigationResult::Lost, "I lost contact with my navigator"),
    ] {
        robot.run_command("go to the table and then the sofa");
        assert_eq!(finish_goal(&robot, result), [format!("I did not reach the table, as {cause}.")]);
        assert_eq!(get_goal(&robot), None);
    }
    robot.engine.set_navigator_ready(false);
    assert!(robot.run_command("go to the table").answer.reply.ends_with("as my navigator is not running."));
}

#[test]
fn a_sequence_visits_each_destination_and_returns() {
    for order in [
        "Go to the table and then the sofa, then come back.",
        "robot, first go to the table, then to the sofa and back",
        "Drive to the table. After that, go to the sofa and then return to where you started, please",
        "go to the table and go to the sofa and come back",
        "go to table then sofa then back",
        "go to the table and then the sofa, afterwards go back to where you were before",
    ] {
        let robot = make_navigating_robot(&Site::make_room());
        assert!(robot.run_command(order).moved && is_goal_near(&robot, TABLE), "{order}");
        assert_eq!(finish_goal(&robot, NavigationResult::Succeeded), ["I am at the table.", "I found the sofa."]);
        assert!(is_goal_near(&robot, SOFA) && robot.get_answers().is_empty());
        finish_goal(&robot, NavigationResult::Succeeded);
        assert_eq!(get_goal(&robot).unwrap().1, START);
        assert_eq!(finish_goal(&robot, NavigationResult::Succeeded), ["I am at my starting point."]);
        assert_eq!(get_goal(&robot), None);
    }
}

#[test]
fn go_back_returns_to_the_origin_of_the_last_command() {
    let robot = make_navigating_robot(&Site::make_room());
    assert_eq!(robot.run_command("go back").answer.reply, "I am not moving, as I know no starting point.");
    robot.run_command("go to the sofa");
    finish_goal(&robot, NavigationResult::Succeeded);
    for text in ["go back", "Come back here!", "go back and then go to the table"] {
        assert!(robot.run_command(text).moved && get_goal(&robot).unwrap().1 == START);
    }
    for text in ["go back two metres", "come back later", "come back from the sofa", "I will go back"] {
        assert!(!robot.run_command(text).moved, "{text}");
    }
    assert!(!robot.run_command_from_source(Source::Speech, "go back").moved);
}

#[test]
fn non_commands_are_also_rejected_inside_a_sequence() {
    let robot = make_navigating_robot(&Site::make_room());
    let orders = [
        "go to the table and then the sofa if I call",
        "go to the table and come back in five minutes",
        "go to the table and then, sorry, the sofa",
        "go to the table and then don't go to the sofa",
        "tomorrow go to the table and then the sofa",
        "go to the table, then go to the sofa first",
        "go to the table afterwards",
    ];
    // One of these goals is withheld only because no navigator is running.
    let is_compound = |line: &&str| line.contains(" and ") || line.contains("then");
    let non_orders = include_str!("non_orders.txt").lines().filter(is_compound);
    for order in orders.into_iter().chain(non_orders.filter(|&line| line != "Go to the table, then go to the sofa.")) {
        assert!(!robot.run_command(order).moved, "{order}");
    }
    assert!(!robot.run_command_from_source(Source::Speech, "go to the table and then the sofa").moved);
}

#[test]
fn every_later_goal_passes_the_motion_policy() {
    let robot = make_navigating_robot(&Site::make_room());
    robot.run_command("go to the table, then the wardrobe, then the sofa");
    assert_eq!(finish_goal(&robot, NavigationResult::Succeeded)[1], "I cannot find the wardrobe, so I am not moving.");
    assert_eq!(get_goal(&robot), None);

    for result in [NavigationResult::Succeeded, BLOCKED] {
        robot.push_site(&Site::make_room());
        robot.run_command("go to the table and then the sofa");
        robot.engine.push_cloud("cloud", make_cloud(&Default::default(), "map", 2));
        robot.engine.run_until_idle();
        finish_goal(&robot, result);
        robot.advance_time(6.0);
        assert!(get_goal(&robot).is_none() && robot.get_replies().last().unwrap().contains(", as "));
    }
}

#[test]
fn a_question_suspends_a_sequence_until_it_is_answered() {
    let robot = make_navigating_robot(&Site::make_room());
    robot.run_command("go to the table, then the chair, and come back");
    assert!(finish_goal(&robot, NavigationResult::Succeeded)[1].ends_with('?') && get_goal(&robot).is_none());
    assert!(
        robot.run_command_from_source(Source::Speech, "the one by the sofa").moved
            && is_goal_near(&robot, CHAIR_BY_SOFA)
    );
    finish_goal(&robot, NavigationResult::Succeeded);
    assert_eq!(get_goal(&robot).unwrap().1, START);
}

#[test]
fn a_stop_or_a_new_command_ends_a_sequence() {
    let robot = make_navigating_robot(&Site::make_room());
    for text in ["stop", "go to the chair by the sofa"] {
        robot.run_command("go to the table and then the sofa");
        let (id, _) = get_goal(&robot).unwrap();
        robot.run_command(text);
        robot.take_outputs();
        robot.engine.finish_navigation(id, NavigationResult::Succeeded);
        robot.engine.run_until_idle();
        assert_eq!(robot.take_outputs(), []);
    }
}

#[test]
fn stop_during_grounding_suppresses_the_next_goal() {
    let robot = make_navigating_robot(&Site::make_room());
    robot.run_command("go to the table and then the sofa");
    let (id, _) = get_goal(&robot).unwrap();
    robot.take_outputs();
    robot.with_workers(|| {
        let grounding = robot.probe.grounding.lock().unwrap();
        robot.engine.finish_navigation(id, NavigationResult::Succeeded);
        std::thread::sleep(std::time::Duration::from_millis(50));
        robot.engine.submit_command(Command::new("stop", Source::Speech));
        drop(grounding);
        wait_until(|| !robot.get_answers().is_empty());
    });
    assert_eq!(robot.get_replies(), ["I am at the table.", "Stopping."]);
    assert_eq!(get_goal(&robot), None);
}

#[test]
fn echoed_progress_replies_neither_stop_nor_redirect_the_robot() {
    let robot = make_navigating_robot(&Site::make_room());
    for reply in ["I am at the table.", "I am trying another spot at the table.", "I found my starting point."] {
        assert!(
            !robot.run_command_from_source(Source::Speech, reply).moved
                && !robot.has_output(|output| *output == Output::Cancel)
        );
    }
}
