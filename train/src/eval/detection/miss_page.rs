//! A static HTML page with an image of each labelled object that is not listed.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use groundcap_scene::labels::LabelledObject;
use groundcap_scene::{Cloud, OrientedBox};
use image::{ImageFormat, Rgb, RgbImage};

use super::{MatchedDetection, ScanDetections};
use crate::eval::benchmark::misses::{PAGE_HEADER, escape_html};
use crate::{Error, Result};

const MAX_PICTURE_COUNT: usize = 200;
const PICTURE_PIXELS: u32 = 96;
/// Points up to this many metres outside a label's box are drawn.
const CONTEXT_MARGIN: f64 = 0.5;
/// The side of a drawn point in metres.
const POINT_SIZE: f64 = 0.04;
const CAMERA_PITCH: f64 = 0.45;

pub fn render_miss_page(scans: &[ScanDetections], model_classes: &[String]) -> Result<String> {
    let (mut figures, mut miss_count) = (Vec::new(), 0);
    for ScanDetections { scan, detections } in scans {
        let is_listed =
            |label: &LabelledObject| detections.iter().any(|entry| entry.is_listed && entry.label == Some(label));
        let misses =
            scan.labels.objects.iter().filter(|label| model_classes.contains(&label.class) && !is_listed(label));
        miss_count += misses.clone().count();
        if figures.len() < MAX_PICTURE_COUNT {
            let (cloud, name) =
                (scan.load_scan()?.into_cloud(), scan.path.file_stem().unwrap_or_default().to_string_lossy());
            for label in misses.take(MAX_PICTURE_COUNT - figures.len()) {
                let figure = render_figure(&cloud, &name, label, detections);
                figures.push(figure.map_err(|cause| Error::with_path(&scan.path)(std::io::Error::other(cause)))?);
            }
        }
    }
    Ok(format!(
        "{PAGE_HEADER}<p>{miss_count} labelled objects are not listed with their class. These are the first {}, each seen \
         from the middle of its room.</p>\n<main>\n{}</main>\n",
        figures.len(),
        figures.concat()
    ))
}

fn render_figure(
    cloud: &Cloud,
    scan_name: &str,
    label: &LabelledObject,
    detections: &[MatchedDetection],
) -> image::ImageResult<String> {
    let camera = Camera::new(cloud, &label.bounds);
    let picture = STANDARD.encode(camera.render_png(cloud)?);
    let answer =
        detections.iter().map(|detection| &detection.object).find(|object| label.is_matched_by(&object.bounds()));
    let outcome = answer.map_or("no box".into(), |object| {
        format!(
            "{}, score {:.2}, IoU {:.2}",
            object.label,
            object.score,
            label.bounds.compute_hull_iou(&object.bounds())
        )
    });
    Ok(format!(
        "<figure><svg viewBox=\"0 0 1 1\" role=\"img\" aria-label=\"The missed object\">\
         <image width=\"1\" height=\"1\" href=\"data:image/png;base64,{picture}\"/>\
         <path class=\"target\" d=\"{}\"/><path class=\"answer\" d=\"{}\"/></svg>\n<figcaption>\
         <b class=\"target\">Target</b> {}<br><b class=\"answer\">Answer</b> {}</figcaption></figure>\n",
        camera.format_wireframe(&label.bounds),
        answer.map(|object| camera.format_wireframe(&object.bounds())).unwrap_or_default(),
        escape_html(&format!("{} {} in {scan_name}", label.class, label.id)),
        escape_html(&outcome),
    ))
}

/// An orthographic view of a box and its surroundings.
struct Camera {
    subject: OrientedBox,
    /// The right, down and forward axes, scaled so that the image is one unit wide.
    axes: [[f64; 3]; 3],
    width: f64,
}

impl Camera {
    fn new(cloud: &Cloud, subject: &OrientedBox) -> Self {
        let mean =
            |axis: usize| cloud.positions.iter().map(|point| f64::from(point[axis])).sum::<f64>() / cloud.len() as f64;
        let (sin, cos) = (subject.center[1] - mean(1)).atan2(subject.center[0] - mean(0)).sin_cos();
        let (pitch_sin, pitch_cos) = CAMERA_PITCH.sin_cos();
        let width = subject.size.iter().map(|side| side * side).sum::<f64>().sqrt() + CONTEXT_MARGIN;
        let axes = [
            [sin, -cos, 0.0],
            [-cos * pitch_sin, -sin * pitch_sin, -pitch_cos],
            [cos * pitch_cos, sin * pitch_cos, -pitch_sin],
        ];
        Self { subject: *subject, axes: axes.map(|axis| axis.map(|component| component / width)), width }
    }

    /// Returns the image coordinates of `position`, from 0 to 1, and its depth.
    fn project(&self, position: [f64; 3]) -> [f64; 3] {
        self.axes.map(|axis| 0.5 + (0..3).map(|i| axis[i] * (position[i] - self.subject.center[i])).sum::<f64>())
    }

    fn render_png(&self, cloud: &Cloud) -> image::ImageResult<Vec<u8>> {
        let project_point = |(index, position): (usize, &[f32; 3])| {
            let [x, y, z] = position.map(f64::from);
            let is_near = self.subject.compute_xy_distance([x, y]) < CONTEXT_MARGIN
                && z < self.subject.center[2] + self.subject.size[2] / 2.0 + CONTEXT_MARGIN / 2.0;
            is_near.then(|| (self.project([x, y, z]), index))
        };
        let mut points: Vec<_> = cloud.positions.iter().enumerate().filter_map(project_point).collect();
        points.sort_by(|a, b| b.0[2].total_cmp(&a.0[2]));
        let mut picture = RgbImage::from_pixel(PICTURE_PIXELS, PICTURE_PIXELS, Rgb([230; 3]));
        let to_pixels = |centre: f64| {
            let to_pixel = |side: f64| (centre + side * POINT_SIZE / self.width) * f64::from(PICTURE_PIXELS);
            to_pixel(-0.5) as u32..(to_pixel(0.5).ceil() as u32).min(PICTURE_PIXELS)
        };
        for ([right, down, depth], index) in points {
            let colour = cloud.colours.as_ref().map_or([(220.0 * (1.0 - depth)) as u8; 3], |colours| colours[index]);
            to_pixels(down)
                .for_each(|row| to_pixels(right).for_each(|column| picture.put_pixel(column, row, Rgb(colour))));
        }
        let mut png = Cursor::new(Vec::new());
        picture.write_to(&mut png, ImageFormat::Png)?;
        Ok(png.into_inner())
    }

    /// Returns the twelve edges of `bounds` as SVG path data.
    fn format_wireframe(&self, bounds: &OrientedBox) -> String {
        let (sin, cos) = bounds.yaw.sin_cos();
        let format_corner = |corner: usize| {
            let [x, y, z] = [0, 1, 2].map(|axis| bounds.size[axis] * ((corner >> axis & 1) as f64 - 0.5));
            let offset = [cos * x - sin * y, sin * x + cos * y, z];
            let [right, down, _] = self.project([0, 1, 2].map(|axis| bounds.center[axis] + offset[axis]));
            format!("{right:.3} {down:.3}")
        };
        let edges = (0..8).flat_map(|corner| [1, 2, 4].map(|bit| (corner, corner | bit))).filter(|(a, b)| a != b);
        edges.map(|(start, end)| format!("M{}L{}", format_corner(start), format_corner(end))).collect()
    }
}
