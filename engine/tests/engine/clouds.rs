//! Tests cloud ingestion in the live engine: frames, topics, invalid messages and diagnostics.

use std::sync::atomic::Ordering::SeqCst;

use groundcap_engine::{CloudMode, Output, Parameters, Severity, Status};
use groundcap_scene::messages::{DiagnosticStatus, PointCloud2};

use crate::robot::*;
use crate::rooms::*;

fn get_value(status: &DiagnosticStatus, key: &str) -> String {
    status.values.iter().find(|value| value.key == key).unwrap().value.clone()
}

#[test]
fn a_map_is_published_in_three_forms_with_its_clouds_header() {
    let robot = Robot::in_room();
    let objects = robot.engine.objects().unwrap();
    assert_eq!((objects.objects.len(), objects.header.stamp.sec, objects.header.frame_id.as_str()), (4, 1, "map"));
    assert!(robot.has_output(|output| *output == Output::Objects(objects.clone())));
    assert!(robot.has_output(|output| matches!(output, Output::Markers(_))));
    let detections = robot
        .collect_outputs(|it| if let Output::Detections(array) = it { Some(array.detections.clone()) } else { None });
    for (detection, object) in detections[0].iter().zip(&objects.objects) {
        assert_eq!((&detection.id, &detection.results[0].hypothesis.class_id), (&object.id.to_string(), &object.label));
        assert_eq!((detection.bbox.size, &detection.header), (object.size.into(), &objects.header));
    }
    assert_eq!(robot.run_command("the sofa").answer.header, objects.header);
    let health = robot.get_diagnostics();
    assert_eq!(
        (health.level, get_value(&health, "map_tiles"), get_value(&health, "model")),
        (0, "1".into(), "fake".into())
    );
}

#[test]
fn points_that_are_not_finite_are_dropped_and_counted() {
    let (robot, mut cloud) = (Robot::new(Parameters::default()), make_cloud(&Site::make_room().to_scan(), "map", 1));
    let points = cloud.width;
    cloud.data[..5 * cloud.point_step as usize].fill(255);
    robot.engine.push_cloud("cloud", cloud);
    assert_eq!(robot.run_command("the sofa").answer.status, Status::Found);
    let counts = ["cloud_points", "cloud_finite_points"].map(|key| get_value(&robot.get_diagnostics(), key));
    assert_eq!(counts, [points, points - 5].map(|count| count.to_string()));
}

#[test]
fn missing_clouds_are_reported_once_with_the_available_topics() {
    let robot = Robot::new(Parameters::default());
    assert!(!robot.engine.is_topic_query_due());
    for _ in 0..5 {
        robot.advance_time(3.0);
        assert!(robot.engine.is_topic_query_due());
        robot.engine.set_cloud_topics(vec!["/rtabmap/cloud_map".into()]);
    }
    assert_eq!(
        robot.collect_outputs(|output| matches!(output, Output::Log(Severity::Warning, _)).then_some(())).len(),
        1
    );
    let answer = robot.run_command("go to the sofa").answer;
    assert!(answer.status == Status::NoScene && answer.reply.contains("/rtabmap/cloud_map"), "{answer:?}");
    robot.push_site(&Site::make_room());
    assert_eq!(robot.get_diagnostics().message, "ready");
}

#[test]
fn cloud_waits_for_its_transform_and_a_timeout_is_reported() {
    let robot = Robot::new(Parameters::default());
    robot.engine.push_cloud("cloud", make_cloud(&Site::make_room().to_scan(), "lidar", 5));
    robot.submit_text("the sofa");
    robot.advance_time(0.5);
    assert!(robot.get_answers().is_empty());
    let health = robot.get_diagnostics();
    assert!(health.level == DiagnosticStatus::ERROR && health.message.contains("\"lidar\" to \"map\""), "{health:?}");
    assert!(
        robot.get_answers()[0].status == Status::NoScene
            && robot.get_answers()[0].reply.contains("\"lidar\" to \"map\"")
    );

    robot.engine.push_transforms(&make_transform("lidar", 4, [10.0, 0.0, 0.0], 0.0), false);
    robot.engine.push_transforms(&make_transform("lidar", 6, [12.0, 0.0, 0.0], 0.0), false);
    assert!(is_at(&robot.run_command("the sofa").answer.candidates[0], [SOFA[0] + 11.0, SOFA[1]]));
    assert_eq!(robot.get_diagnostics().level, DiagnosticStatus::OK);
}

#[test]
fn clouds_are_ingested_despite_tf_lag_and_backward_time_jumps() {
    let robot = Robot::new(Parameters::default());
    let scan = Site::make_room().to_scan();
    for (start, x) in [(100, 0.0), (10, 20.0)] {
        for sec in start..start + 8 {
            robot.engine.push_cloud("cloud", make_cloud(&scan, "lidar", sec));
            robot.engine.push_transforms(&make_transform("lidar", sec - 3, [x, 0.0, 0.0], 0.0), false);
        }
        assert!(is_at(&robot.run_command("the sofa").answer.candidates[0], [SOFA[0] + x, SOFA[1]]));
    }
}

#[test]
fn the_latest_clouds_of_several_topics_make_one_map() {
    let robot = Robot::new(Parameters::default());
    robot.engine.push_cloud(
        "ground",
        make_cloud(&Site::make_room().without_points(|point| point[2] > 0.1).to_colourless_scan(), "map", 1),
    );
    robot.push_site(&Site::make_room().without_points(|point| point[2] <= 0.1));
    assert!(robot.run_command("go to the sofa").moved);
    robot.push_site(
        &Site::make_room().without_points(|[x, y, z]| z <= 0.1 || ((3.3..5.5).contains(&x) && (3.5..4.7).contains(&y))),
    );
    assert_eq!(robot.run_command("go to the sofa").answer.status, Status::NotFound);
    assert!(robot.run_command("go to the table").moved);
}

#[test]
fn invalid_cloud_is_reported_and_the_last_valid_map_is_kept() {
    let good = make_cloud(&Site::make_room().to_scan(), "map", 1);
    let changed = |change: Change| make_cloud(&Site::make_room().map(change).to_scan(), "map", 2);
    for (bad, cause) in [
        (PointCloud2 { fields: good.fields[2..].to_vec(), ..good.clone() }, "no x, y and z"),
        (PointCloud2 { data: good.data[..1000].to_vec(), ..good.clone() }, "1000 bytes"),
        (PointCloud2 { data: vec![255; good.data.len()], ..good.clone() }, "NaN"),
        (PointCloud2 { width: 0, data: Vec::new(), ..good.clone() }, "no points"),
        (PointCloud2 { width: u32::MAX, height: u32::MAX, ..good.clone() }, "limit"),
        (changed(|point| point.map(|at| at * 1000.0)), "millimetres"),
        (changed(|[x, y, _]| [x, y, 0.2]), "flat slice"),
    ] {
        let robot = Robot::new(Parameters::default());
        robot.engine.push_cloud("cloud", bad.clone());
        let answer = robot.run_command("the sofa").answer;
        assert!(answer.status == Status::NoScene && answer.reply.contains(cause), "{answer:?}");
        robot.push_site(&Site::make_room());
        assert_eq!(robot.run_command("the sofa").answer.reply, "I found the sofa.");
        robot.engine.push_cloud("cloud", bad);
        let answer = robot.run_command("the sofa").answer;
        assert!(answer.status == Status::Found && answer.reply.contains("out of date"), "{answer:?}");
        assert!(robot.get_diagnostics().message.contains(cause));
    }
}

#[test]
fn views_accumulate_into_a_map_at_a_bounded_rate() {
    let robot = Robot::new(Parameters { cloud_mode: CloudMode::Accumulate, ..Parameters::default() });
    let camera = [3.0, 2.7, 1.2];
    robot.engine.push_transforms(&make_transform("camera", 0, camera, 0.0), true);
    for is_left in [true, false] {
        let view = Site::make_room().without_points(|point| (point[1] > camera[1]) != is_left);
        robot.engine.push_cloud(
            "cloud",
            make_cloud(&view.map(|at| [0, 1, 2].map(|axis| at[axis] - camera[axis])).to_scan(), "camera", 1),
        );
        assert_eq!(robot.run_command("the table").answer.status, Status::NotFound);
    }
    robot.advance_time(1.0);
    assert!(is_at(&robot.run_command("the table").answer.candidates[0], TABLE));
    assert!(is_at(&robot.run_command("the sofa").answer.candidates[0], SOFA));
}

#[test]
fn commands_wait_for_the_first_map_but_not_for_the_next() {
    let robot = Robot::new(Parameters::default());
    robot.with_workers(|| {
        robot.engine.push_cloud("cloud", make_cloud(&Site::make_room().to_scan(), "map", 1));
        robot.submit_text("the sofa");
        wait_until(|| robot.get_answers().len() == 1);

        let hold = robot.probe.encoding.lock();
        robot.probe.encoded_points.store(0, SeqCst);
        robot.engine.push_cloud(
            "cloud",
            make_cloud(&Site::make_room().with_object("wardrobe", [0.9, 3.0], [0.6, 1.0]).to_scan(), "map", 2),
        );
        wait_until(|| robot.probe.encoded_points.load(SeqCst) > 0);
        robot.submit_text("the wardrobe");
        wait_until(|| robot.get_answers().len() == 2);
        drop(hold);
        wait_until(|| robot.engine.objects().is_some_and(|array| array.objects.len() == 5));
        robot.submit_text("the wardrobe");
        wait_until(|| robot.get_answers().len() == 3);
    });
    let seen: Vec<_> = robot.get_answers().iter().map(|answer| (answer.status, answer.header.stamp.sec)).collect();
    assert_eq!(seen, [(Status::Found, 1), (Status::NotFound, 1), (Status::Found, 2)]);
}

#[test]
fn clear_discards_the_map_and_a_build_in_progress() {
    let robot = Robot::in_room();
    robot.with_workers(|| {
        let hold = robot.probe.encoding.lock();
        robot.probe.encoded_points.store(0, SeqCst);
        robot.engine.push_cloud("cloud", make_cloud(&Site::make_building(1, 2).to_scan(), "map", 2));
        wait_until(|| robot.probe.encoded_points.load(SeqCst) > 0);
        robot.engine.clear();
        drop(hold);
    });
    assert!(robot.has_output(|output| matches!(output, Output::Objects(array) if array.objects.is_empty())));
    assert_eq!((robot.run_command("the sofa").answer.status, robot.engine.objects()), (Status::NoScene, None));
    robot.push_site(&Site::make_room());
    assert_eq!(robot.run_command("the sofa").answer.status, Status::Found);
}

#[test]
fn invalid_parameter_errors_name_the_parameter() {
    let error = |parameters: Parameters| parameters.validate().unwrap_err().to_string();
    assert!(error(Parameters { robot_radius: f64::NAN, ..Parameters::default() }).starts_with("robot_radius"));
    assert!(
        error(Parameters { target_frame: "camera_optical_frame".into(), ..Parameters::default() }).contains("z axis")
    );
}

#[test]
fn ingested_clouds_are_mapped_only_on_demand() {
    let robot = Robot::new(Parameters::default());
    let scan = Site::make_room().transform_by(&nalgebra::Isometry3::translation(0.0, 0.0, 7.0)).to_scan();
    robot.engine.push_cloud("cloud", make_cloud(&scan, "map", 1));
    robot.engine.ingest_clouds();
    assert!(robot.engine.map().is_none());
    robot.engine.run_until_idle();
    let map = robot.engine.map().unwrap();
    assert_eq!(map.to_scan().positions().filter(|point| (6.99..9.41).contains(&point[2])).count(), map.voxel_count());
}

#[test]
fn invalid_transform_warning_expires() {
    let robot = Robot::in_room();
    robot.engine.push_transforms(&make_transform("lidar", 1, [f64::NAN; 3], 0.0), false);
    robot.advance_time(5.0);
    assert!(robot.get_diagnostics().message.contains("so it is ignored"));
    robot.advance_time(6.0);
    assert_eq!(robot.get_diagnostics().message, "ready");
}
