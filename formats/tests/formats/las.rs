//! Tests of the LAS and LAZ reader.

use std::io::Cursor;

use las::{Builder, Color, Point, Transform, Vlr, Writer};

use crate::{assert_near, assert_rejected, parse_scan};

const CORNER: [f64; 3] = [500_000.0, 4_649_776.0, 30.0];

/// Encodes 10,000 points at 1 mm spacing with a large offset. Their colour channels are multiples of `unit`.
fn encode_las(format: u8, is_compressed: bool, unit: u16) -> Vec<u8> {
    encode_las_with(format, is_compressed, unit, Vec::new())
}

fn encode_las_with(format: u8, is_compressed: bool, unit: u16, records: Vec<Vlr>) -> Vec<u8> {
    let mut builder = Builder::from((1, if format > 5 { 4 } else { 2 }));
    builder.point_format = las::point::Format { is_compressed, ..las::point::Format::new(format).unwrap() };
    let [x, y, z] = CORNER.map(|offset| Transform { scale: 0.001, offset });
    builder.vlrs = records;
    builder.transforms = las::Vector { x, y, z };
    let gps_time = builder.point_format.has_gps_time.then_some(0.0);
    let mut writer = Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for index in 0..10_000 {
        let [x, y, z] = CORNER.map(|corner| corner + 0.001 * f64::from(index));
        let color = Some(Color::new(255 * unit, index % 256 * unit, 0));
        writer.write_point(Point { x, y, z, color, gps_time, ..Point::default() }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

#[test]
fn las_and_laz_keep_millimetres_and_colours() {
    for (format, is_compressed, unit) in [(2, false, 257), (3, true, 256), (7, false, 1), (7, true, 257)] {
        let scan = parse_scan("LAZ", encode_las(format, is_compressed, unit)).unwrap();
        let last = scan.positions().last().unwrap();
        assert!((0..3).all(|axis| (last[axis] - CORNER[axis] - 9.999).abs() < 1e-4), "{last:?}");
        assert_eq!((scan.stored_points, scan.cloud.colours.unwrap()[200]), (10_000, [255, 200, 0]));
    }
}

#[test]
fn truncated_file_and_excessive_point_count_are_rejected() {
    const POINT_COUNT_OFFSET: usize = 107;
    for bytes in [encode_las(2, false, 1), encode_las(2, true, 1), encode_las(7, true, 1)] {
        for length in [1, 100, bytes.len() / 2, bytes.len() - 20] {
            assert_rejected("las", &bytes[..length], "truncated");
        }
        for (count, cause) in [(90_000_000_u32, "truncated"), (4_000_000_000, "point count 4000000000 exceeds")] {
            let corrupt =
                [&bytes[..POINT_COUNT_OFFSET], &count.to_le_bytes(), &bytes[POINT_COUNT_OFFSET + 4..]].concat();
            assert_rejected("las", &corrupt, cause);
        }
    }
}

#[test]
fn layer_sizes_must_match_the_chunk_size() {
    const DATA_OFFSET_FIELD: usize = 96;
    // The chunk table offset, one uncompressed point, and the point count.
    const LAYER_SIZES_OFFSET: usize = 8 + 36 + 4;
    let bytes = encode_las(7, true, 1);
    let data_offset = u32::from_le_bytes(bytes[DATA_OFFSET_FIELD..][..4].try_into().unwrap()) as usize;
    for layer in 0..10 {
        let mut corrupt = bytes.clone();
        corrupt[data_offset + LAYER_SIZES_OFFSET + 4 * layer + 3] = 0xff;
        assert_rejected("laz", &corrupt, "corrupt");
    }
}

#[test]
fn units_come_from_the_coordinate_system() {
    const SURVEY_FOOT: f64 = 1200.0 / 3937.0;
    let create_record = |record_id, data| Vlr { user_id: "LASF_Projection".into(), record_id, data, ..Vlr::default() };
    let create_wkt = |wkt: &str| create_record(2112, format!("{wkt}\0").into());
    let create_geo_keys = |keys: &[[u16; 2]]| {
        let entries = keys.iter().flat_map(|&[key, value]| [key, 0, 1, value]);
        create_record(
            34735,
            [1, 1, 0, keys.len() as u16].into_iter().chain(entries).flat_map(u16::to_le_bytes).collect(),
        )
    };
    let geographic = r#"GEOGCS["NAD83",UNIT["degree",0.0174532925199433]]"#;
    let projected = format!(
        r#"PROJCS["Long Island",{geographic},UNIT["US survey foot",0.304800609601219,AUTHORITY["EPSG","9003"]]]"#
    );
    let compound = format!(r#"COMPD_CS["site",{projected},VERT_CS["NAVD88",UNIT["metre",1]]]"#);
    let wkt2 = r#"PROJCRS["Arizona",ELLIPSOID["GRS",6378137,LENGTHUNIT["metre",1]],AXIS["X",east,LENGTHUNIT["foot", 0.3048]]]"#;
    for (record, horizontal, vertical) in [
        (create_wkt(&projected), SURVEY_FOOT, SURVEY_FOOT),
        (create_wkt(&compound), SURVEY_FOOT, 1.0),
        (create_wkt(wkt2), 0.3048, 0.3048),
        (create_wkt(geographic), 1.0, 1.0),
        (create_geo_keys(&[[3076, 9002]]), 0.3048, 0.3048),
        (create_geo_keys(&[[3072, 32618], [4099, 9003]]), 1.0, SURVEY_FOOT),
        (create_geo_keys(&[[3072, 2263]]), SURVEY_FOOT, SURVEY_FOOT),
        (create_geo_keys(&[[3072, 2263], [4096, 5703]]), SURVEY_FOOT, 1.0),
    ] {
        let scan = parse_scan("las", encode_las_with(2, false, 1, vec![record])).unwrap();
        let expected = [CORNER[0] * horizontal, CORNER[1] * horizontal, CORNER[2] * vertical];
        assert_near(scan.positions().next().unwrap(), expected, 1e-3);
    }
}
