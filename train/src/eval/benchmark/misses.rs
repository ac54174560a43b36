//! A static HTML page of the highest-scoring incorrect answers, each on a top-down view of its scan.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use groundcap_model::boxes::find_best_overlap;
use groundcap_scene::OrientedBox;
use image::{ImageFormat, Rgb, RgbImage};

use super::predict::Answer;
use super::{EvalOptions, IOU_THRESHOLDS, Prediction};
use crate::Result;
use crate::data::store::{DataError, Points, Sentence, Store, compute_bounding_box};

pub(crate) const PAGE_HEADER: &str = include_str!("misses.html");
const MAX_MISSES: usize = 60;
/// The length of a top-down view's longer side, in pixels.
const IMAGE_SIZE: f64 = 160.0;
/// Points more than this many metres above the lowest point are omitted, since the ceiling would occlude the room.
const CUT_HEIGHT: f64 = 2.1;

pub fn render_page(store: &Store, options: &EvalOptions, predictions: &[Prediction]) -> Result<String> {
    let sentences = store.list_sentences(options.dataset, options.split)?;
    let answers = || predictions.iter().flat_map(|prediction| &prediction.answers);
    let mut misses: Vec<&Answer> = answers().filter(|answer| answer.iou() <= IOU_THRESHOLDS[0]).collect();
    misses.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.iou().total_cmp(&b.iou())));
    let (dataset, split, missed, all) = (options.dataset, options.split, misses.len(), answers().count());
    misses.truncate(MAX_MISSES);
    let cards: String =
        misses.iter().map(|miss| render_card(store, sentences[miss.sentence], miss)).collect::<Result<_>>()?;
    Ok(format!(
        "{PAGE_HEADER}<p>{dataset} {split}: {missed} of {all} answers missed at IoU 0.25. These are the {} with the highest \
         scores, seen from above.</p>\n<main>\n{cards}</main>\n",
        misses.len()
    ))
}

fn render_card(store: &Store, sentence: &Sentence, answer: &Answer) -> Result<String> {
    let scan = &store.scans()[sentence.scan];
    let points = store.load_points(sentence.scan)?;
    let room = compute_bounding_box(points.positions().iter().copied()).unwrap_or_default();
    let make_error = |cause: image::ImageError| DataError::Scan { scan: scan.id.clone(), cause: cause.to_string() };
    let image = STANDARD.encode(render_top_view(&points, &room).map_err(make_error)?);
    let boxes = scan.objects.iter().map(|object| &object.bounds).enumerate();
    let hit = find_best_overlap(&answer.bounds, boxes).filter(|&(_, iou)| iou > IOU_THRESHOLDS[0]);
    let chosen = hit.map(|(index, _)| &scan.objects[index]);
    let chosen = chosen.map_or("no labelled object".into(), |object| format!("{} {}", object.label, object.id));
    let [left, top, width, height] = to_svg_rectangle(&room);
    Ok(format!(
        "<figure><svg viewBox=\"{left} {top} {width} {height}\" role=\"img\" aria-label=\"The room from above\">\
         <image {} preserveAspectRatio=\"none\" href=\"data:image/png;base64,{image}\"/>\
         <rect class=\"target\" {}/><rect class=\"answer\" {}/></svg>\n<figcaption><q>{}</q>{}<br>\
         <b class=\"target\">Target</b> {}<br><b class=\"answer\">Answer</b> {}, score {:.2}, IoU {:.2}\
         </figcaption></figure>\n",
        format_rectangle_attributes(&room),
        format_rectangle_attributes(&answer.target.unwrap_or_default()),
        format_rectangle_attributes(&answer.bounds),
        escape_html(&sentence.text),
        escape_html(&format!("{}, sentence {}", scan.id, sentence.ann_id)),
        escape_html(&format!("{} {}", sentence.object_name, sentence.object_id)),
        escape_html(&chosen),
        answer.score,
        answer.iou(),
    ))
}

/// Escapes `text` for an HTML element's content.
pub(crate) fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Returns left, top, width and height in SVG coordinates, where y points down.
fn to_svg_rectangle(bounds: &OrientedBox) -> [f64; 4] {
    let OrientedBox { center: [x, y, _], size: [width, depth, _], .. } = bounds.hull();
    [x - width / 2.0, -y - depth / 2.0, width, depth]
}

fn format_rectangle_attributes(bounds: &OrientedBox) -> String {
    let [left, top, width, height] = to_svg_rectangle(bounds);
    format!("x=\"{left:.3}\" y=\"{top:.3}\" width=\"{width:.3}\" height=\"{height:.3}\"")
}

/// Renders a PNG image with the colour of the highest point in each pixel.
fn render_top_view(points: &Points, room: &OrientedBox) -> image::ImageResult<Vec<u8>> {
    let [left, top, width, height] = to_svg_rectangle(room);
    let [columns, rows] = [width, height].map(|side| ((side / width.max(height) * IMAGE_SIZE) as u32).max(1));
    let cut = room.center[2] - room.size[2] / 2.0 + CUT_HEIGHT;
    let shown = points.positions().iter().map(|position| position.map(f64::from)).zip(points.colours());
    let mut shown: Vec<_> = shown.filter(|([_, _, z], _)| *z < cut).collect();
    shown.sort_by(|a, b| a.0[2].total_cmp(&b.0[2]));
    let mut image = RgbImage::from_pixel(columns, rows, Rgb([230; 3]));
    let pixel = |fraction: f64, pixels: u32| ((fraction * f64::from(pixels)) as u32).min(pixels - 1);
    for ([x, y, _], &colour) in shown {
        image.put_pixel(pixel((x - left) / width, columns), pixel((-y - top) / height, rows), Rgb(colour));
    }
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, ImageFormat::Png)?;
    Ok(file.into_inner())
}
