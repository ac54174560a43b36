//! Writes a self-contained HTML file that displays a cloud with its objects and answers.

use std::io::Write;

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use groundcap_scene::messages::Object;
use groundcap_scene::{Cloud, Scan};
use serde::Serialize;

use crate::{Error, ErrorKind, OutputFile};

const PAGE: &str = include_str!("../viewer/page.html");
const LIBRARY: &str = include_str!("../viewer/vendor/three.min.js");
const SCRIPTS: [&str; 3] = [LIBRARY, include_str!("../viewer/stage.js"), include_str!("../viewer/panel.js")];
/// A larger cloud is subsampled to this many points.
const MAX_SHOWN_POINTS: usize = 2_000_000;
/// A prime above `MAX_POINTS`. Its multiples modulo the point count are a pseudo-random permutation.
const PERMUTATION_MULTIPLIER: u64 = 2_654_435_761;

/// The content of the page. `answers` are serialized as JSON.
pub struct View<'a, A> {
    pub title: &'a str,
    pub scan: &'a Scan,
    pub objects: &'a [Object],
    /// Rooms and named locations, which are drawn on the floor.
    pub rooms: &'a [Object],
    pub answers: &'a [A],
}

#[derive(Serialize)]
struct PageData<'a, A> {
    title: &'a str,
    origin: [f64; 3],
    points: usize,
    objects: &'a [Object],
    rooms: &'a [Object],
    answers: &'a [A],
}

impl<A: Serialize> View<'_, A> {
    pub fn write(&self, file: OutputFile) -> Result<(), Error> {
        file.write_with(|writer| self.write_html(writer))
    }

    fn write_html(&self, writer: &mut dyn Write) -> Result<(), ErrorKind> {
        let Self { title, scan: Scan { origin, cloud, .. }, objects, rooms, answers } = *self;
        let data =
            serde_json::to_string(&PageData { title, origin: *origin, points: cloud.len(), objects, rooms, answers })?;
        // Escaping "<" prevents a string from closing the script element.
        writeln!(
            writer,
            "{PAGE}<script type=\"application/json\" id=\"data\">{}</script>",
            data.replace('<', "\\u003c")
        )?;
        let Cloud { positions, colours } = cloud;
        // Every prefix of this permutation is a uniform sample. A slow client renders a prefix while the camera moves.
        let count = cloud.len() as u64;
        let iterate_indices =
            || (0..count).map(|index| (index * PERMUTATION_MULTIPLIER % count) as usize).take(MAX_SHOWN_POINTS);
        write_base64(
            writer,
            "positions",
            iterate_indices().map(|index| positions[index]).flat_map(|point| point.map(f32::to_le_bytes)),
        )?;
        write_base64(
            writer,
            "colours",
            colours.iter().flat_map(|colours| iterate_indices().map(|index| colours[index])),
        )?;
        SCRIPTS.iter().try_for_each(|script| writeln!(writer, "<script>\n{script}</script>"))?;
        Ok(())
    }
}

fn write_base64<const N: usize>(
    writer: &mut dyn Write,
    id: &str,
    items: impl Iterator<Item = [u8; N]>,
) -> Result<(), ErrorKind> {
    write!(writer, "<script type=\"text/plain\" id=\"{id}\">")?;
    let mut encoder = EncoderWriter::new(writer, &STANDARD);
    encoder.write_all(items.collect::<Vec<_>>().as_flattened())?;
    Ok(writeln!(encoder.finish()?, "</script>")?)
}
