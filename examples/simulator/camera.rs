//! A simulated depth camera, which returns the unoccluded points of a home.

use groundcap_scene::Cloud;
use nalgebra::{Isometry3, Point3, Vector3};

/// The tangent of half the field of view, horizontally and vertically.
const HALF_EXTENTS: [f32; 2] = [1.0, 0.75];
const IMAGE_SIZE: [usize; 2] = [96, 72];
/// The camera's depth range. This and the next two constants are in metres.
const DEPTH_RANGE: std::ops::Range<f32> = 0.3..5.0;
const POINT_RADIUS: f32 = 0.04;
const DEPTH_TOLERANCE: f32 = 0.16;

/// Returns the camera's pose on the robot. Its optical axis is x, pitched slightly downwards.
pub fn get_mount_pose() -> Isometry3<f64> {
    Isometry3::new(Vector3::new(0.0, 0.0, 1.25), Vector3::y() * 0.3)
}

/// Returns the visible points of `world`, in the frame of a camera at `pose`.
pub fn capture_frame(world: &Cloud, pose: &Isometry3<f64>) -> Cloud {
    let world_to_camera = pose.inverse().cast::<f32>();
    let locate_pixel = |point: Point3<f32>, offset: f32| {
        [0, 1].map(|axis| {
            let tangent = (point[axis + 1] + offset) / point.x;
            (((tangent / HALF_EXTENTS[axis] + 1.0) / 2.0 * IMAGE_SIZE[axis] as f32) as usize).min(IMAGE_SIZE[axis] - 1)
        })
    };
    let is_in_frustum = |point: &Point3<f32>| {
        (0.05..DEPTH_RANGE.end).contains(&point.x)
            && (0..2).all(|axis| point[axis + 1].abs() < HALF_EXTENTS[axis] * point.x)
    };
    let points = world.positions.iter().map(|&position| world_to_camera * Point3::from(position)).enumerate();
    let mut points: Vec<_> = points.filter(|(_, point)| is_in_frustum(point)).collect();

    let mut depths = vec![[f32::MAX; IMAGE_SIZE[0]]; IMAGE_SIZE[1]];
    for &(_, point) in &points {
        let [low, high] = [-POINT_RADIUS, POINT_RADIUS].map(|offset| locate_pixel(point, offset));
        let splat = depths[low[1]..=high[1]].iter_mut().flat_map(|row| &mut row[low[0]..=high[0]]);
        splat.for_each(|depth| *depth = depth.min(point.x));
    }
    points.retain(|&(_, point)| {
        let [column, row] = locate_pixel(point, 0.0);
        DEPTH_RANGE.contains(&point.x) && point.x < depths[row][column] + DEPTH_TOLERANCE
    });
    Cloud {
        positions: points.iter().map(|&(_, point)| point.into()).collect(),
        colours: world.colours.as_ref().map(|colours| points.iter().map(|&(index, _)| colours[index]).collect()),
    }
}
