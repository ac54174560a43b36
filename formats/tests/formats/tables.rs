//! Tests of colour column inference in NumPy arrays and delimited text.

use groundcap_scene::{Cloud, Scan};

use crate::{assert_near, assert_rejected, encode_variants, parse_scan};

const POINT_COUNT: usize = 600;

fn encode_npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}   \n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// Returns a pseudo-random value in `0..limit` for the point `index`. Each `stream` is independent.
fn hash_index(index: usize, stream: u64, limit: u64) -> f32 {
    let state = (index as u64 + 1 + (stream << 20)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (((state ^ (state >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) % limit) as f32
}

/// Returns a shared brightness plus a tint for each channel, as in a real scan.
fn generate_colour(index: usize) -> [f32; 3] {
    [1, 2, 3].map(|stream| hash_index(index, 0, 190) + hash_index(index, stream, 66))
}

/// Generates rows of x, y, z and the named `attributes`.
fn generate_rows(attributes: &str) -> Vec<Vec<f32>> {
    let generate_row = |index: usize| {
        let colour @ [red, green, blue] = generate_colour(index);
        let (sine, cosine) = (index as f32).sin_cos();
        let mut row = vec![index as f32 / 8.0, 1.5, -2.0];
        for attribute in attributes.split_whitespace() {
            match attribute {
                "rgb8" => row.extend(colour),
                "rgb16" => row.extend(colour.map(|channel| channel * 257.0)),
                "rgb_unit" => row.extend(colour.map(|channel| channel / 255.0)),
                "rgb_signed" => row.extend(colour.map(|channel| channel / 127.5 - 1.0)),
                "normal" => row.extend([[sine, cosine, 0.0], [0.0, 0.0, 1.0], [0.0, 0.6, -0.8]][index % 3]),
                "intensity8" => row.push(hash_index(index, 4, 256)),
                "intensity_unit" => row.push(hash_index(index, 4, 256) / 255.0),
                "intensity_leica" => row.push(hash_index(index, 4, 4096) - 2048.0),
                "luminance" => row.push((0.299 * red + 0.587 * green + 0.114 * blue).round()),
                "label" => row.push(hash_index(index, 5, 13)),
                "alpha" => row.push(255.0),
                "time" => row.push(index as f32 / 6000.0),
                "noise" => row.push(hash_index(index, row.len() as u64 + 10, 256)),
                _ => panic!("unknown attribute {attribute}"),
            }
        }
        row
    };
    (0..POINT_COUNT).map(generate_row).collect()
}

/// Returns `rows` as a NumPy file and as a text file, each with its extension.
fn encode_table(rows: &[Vec<f32>]) -> [(&'static str, Vec<u8>); 2] {
    let data: Vec<u8> = rows.iter().flatten().flat_map(|value| value.to_le_bytes()).collect();
    let format_row = |row: &Vec<f32>| row.iter().map(f32::to_string).collect::<Vec<_>>().join(" ") + "\n";
    [
        ("npy", encode_npy("'<f4'", "False", &format!("({}, {})", rows.len(), rows[0].len()), &data)),
        ("xyz", rows.iter().map(format_row).collect::<String>().into()),
    ]
}

#[test]
fn colour_columns_are_found_among_other_attributes() {
    let expected: Vec<[u8; 3]> =
        (0..POINT_COUNT).map(|index| generate_colour(index).map(|value| value as u8)).collect();
    for attributes in [
        "rgb8",
        "rgb16",
        "rgb_unit",
        "rgb_signed",
        "intensity8 rgb8",
        "intensity_unit rgb8",
        "intensity_unit rgb_unit",
        "intensity_unit rgb_signed",
        "intensity_leica rgb8",
        "intensity8 rgb16",
        "luminance rgb8",
        "rgb8 luminance",
        "rgb8 intensity8",
        "rgb8 alpha",
        "rgb8 label label",
        "rgb_signed label",
        "label rgb8",
        "intensity8 rgb8 intensity8",
        "rgb8 normal",
        "rgb_unit normal label",
        "rgb_signed normal",
        "normal rgb8",
        "normal rgb_unit",
        "normal intensity8 rgb8",
    ] {
        for (extension, bytes) in encode_table(&generate_rows(attributes)) {
            let colours =
                parse_scan(extension, bytes).unwrap_or_else(|error| panic!("{attributes}: {error}")).cloud.colours;
            assert!(colours.as_ref() == Some(&expected), "{attributes} in {extension}");
        }
    }
}

#[test]
fn other_attributes_are_not_read_as_colour() {
    for attributes in
        ["", "intensity8", "normal", "normal intensity_unit", "intensity_unit normal", "intensity8 label time"]
    {
        for (extension, bytes) in encode_table(&generate_rows(attributes)) {
            let cloud = parse_scan(extension, bytes).unwrap().cloud;
            assert!(cloud.colours.is_none() && cloud.len() == POINT_COUNT, "{attributes} in {extension}");
        }
    }
}

#[test]
fn ambiguous_colour_is_an_error_except_in_pts() {
    let rows = generate_rows("noise noise noise noise");
    let [npy, (_, text)] = encode_table(&rows);
    for (extension, bytes) in [npy, ("xyz", text.clone())] {
        assert_rejected(extension, bytes, "ambiguous: red, green and blue could start at column 4 or at column 5");
    }
    let colours = parse_scan("pts", [format!("{POINT_COUNT}\n").into(), text].concat()).unwrap().cloud.colours.unwrap();
    assert_eq!(colours[0].map(f32::from), rows[0][4..]);
}

#[test]
fn npy_is_read_in_any_dtype_and_order() {
    let rows = [[1.0, 2.0, 3.0, 255.0, 0.0, 51.0_f32], [-4.0, 5.0, 6.0, 0.0, 102.0, 0.0]];
    let row_major = rows.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let column_major =
        (0..6).flat_map(|column| rows.map(|row| f64::from(row[column]) / if column < 3 { 1.0 } else { 255.0 }));
    let column_major = column_major.flat_map(f64::to_be_bytes).collect::<Vec<_>>();
    let padded: Vec<u8> = row_major.chunks(24).flat_map(|row| [&row[..12], &[9; 4], &row[12..]].concat()).collect();
    let structured =
        "[('x', '<f4'), ('y', '<f4'), ('z', '<f4'), ('', '|V4'), ('r', '<f4'), ('g', '<f4'), ('b', '<f4')]";
    for file in [
        encode_npy("'<f4'", "False", "(2, 6)", &row_major),
        encode_npy("'<f4'", "False", "(1, 2, 6)", &row_major),
        encode_npy("'>f8'", "True", "(2, 6)", &column_major),
        encode_npy(structured, "False", "(2,)", &padded),
    ] {
        let cloud = parse_scan("npy", &file).unwrap().into_cloud();
        assert_eq!(cloud.positions, [[1.0, 2.0, 3.0], [-4.0, 5.0, 6.0]]);
        assert_eq!(cloud.colours.unwrap(), [[255, 0, 51], [0, 102, 0]]);
        assert!((0..file.len()).all(|length| parse_scan("npy", &file[..length]).is_err()));
    }
    for (descr, shape, expected) in [
        ("'<f4'", "(12,)", "the shape is [12]"),
        ("'|O'", "(2, 6)", "the dtype is |O"),
        ("'<U4'", "(2, 6)", "the dtype is <U4"),
        ("[('x', '<f4')]", "(12,)", "no x, y and z"),
        ("'<f4'", "(4000000000, 6)", "point count 4000000000 exceeds"),
    ] {
        assert_rejected("npy", encode_npy(descr, "False", shape, &row_major), expected);
    }
}

#[test]
fn text_dialects_give_the_same_points() {
    let expected: Scan =
        Cloud { positions: vec![[1.5, -2.0, 0.25], [3.0, 4.5, 10.0]], colours: Some(vec![[10, 20, 30], [40, 50, 60]]) }
            .into();
    for text in [
        "1.5 -2 0.25 10 20 30\n3 4.5 1e1 40 50 60\n",
        "  1.5   -2\t 0.25 10 20 30\n  3    4.5\t 10   40 50 60\n",
        "1.5\t-2\t0.25\t10\t20\t30\n3\t4.5\t10\t40\t50\t60\n",
        "\t1.5\t\t-2\t0.25\t10\t20\t30\n\t3\t\t4.5\t10\t40\t50\t60\n",
        "1.5,-2,0.25,10,20,30,\n,,,,,,\n3,4.5,10,40,50,60,\n",
        "1.5, -2, 0.25, 10, 20, 30\n3, 4.5, 10, 40, 50, 60\n",
        "1,5;-2;0,25;10;20;30\n3;4,5;10;40;50;60\n",
        "1,5 -2 0,25 10 20 30\n3 4,5 10 40 50 60\n",
        "\"1,5\",\"-2\",\"0,25\",10,20,30\n3,\"4,5\",10,40,50,60\n",
        "Scan 3 of room 12, exported with x y z in metres\n# 1 2 3\n1.5 -2 0.25 10 20 30 wall\n3 4.5 10 40 50 60 door\n",
        "1\n1.5 -2 0.25 -900 10 20 30\n1\n3 4.5 10 12 40 50 60\n",
        "//X Y Z B G R Scalar field\n2\n1.5 -2 0.25 30 20 10 7\n3 4.5 10 60 50 40 7\n",
        "# x [m] y [m] z [m] red green blue\n1.5 -2 0.25 10 20 30\n3 4.5 10 40 50 60\n",
        ",normal_x,\"Z (m)\",Y,X,color_r,color_g,color_b\n0,1,0.25,-2,1.5,10,20,30\n1,,10,4.5,3,40,50,60\n",
        "x,y,z,r,g,b\n1.5,-2,0.25,10,20,30\nx,y,z,r,g,b\n3,4.5,10,40,50,60\n",
    ] {
        for bytes in encode_variants(text).into_iter().chain([text.into()]) {
            let variant = String::from_utf8_lossy(&bytes).into_owned();
            assert_eq!(
                parse_scan("xyz", bytes).unwrap_or_else(|error| panic!("{variant:?}: {error}")),
                expected,
                "{variant:?}"
            );
        }
    }
}

#[test]
fn text_keeps_utm_precision_and_drops_missing_positions() {
    let scan =
        parse_scan("csv", "Easting,Northing,Elevation\n500000.001,4649776.002,31.5\n500001,,30\nn/a,0,0\n").unwrap();
    assert_eq!((scan.stored_points, scan.cloud.len()), (3, 1));
    assert_near(scan.positions().next().unwrap(), [500_000.001, 4_649_776.002, 31.5], 1e-4);
}

#[test]
fn text_errors_name_the_line() {
    for (text, expected) in [
        ("", "the file is empty"),
        ("go to the sofa\n", "no line holds three numbers"),
        ("1 2 3 4\n\n1 2 3\n", "line 3: 3 values, but the first point has 4"),
        ("1 2 3\r\n1 two 3\r\n", "line 2: \"two\" is not a number"),
        ("x,y,z\none,2,3\n4,5,6\n", "line 2: \"one\" is not a number"),
        ("3\n1 2 3\n4 5 6\n", "truncated"),
    ] {
        assert_rejected("pts", text, expected);
    }
}
