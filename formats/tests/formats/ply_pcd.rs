//! Tests of the readers for PLY, PCD, command and label files.

use groundcap_formats::{ScanFile, read_commands, read_labels, read_scan, write_labels, write_ply};
use groundcap_scene::labels::{LabelledObject, Labels};
use groundcap_scene::{Cloud, Scan};

use crate::{assert_rejected, encode_variants, parse_scan, with_file};

const PLY_HEADER: &str = "element vertex 3\nproperty uchar blue\nproperty double z\nproperty float x\n\
                          property short y\nproperty uchar red\nproperty uchar green\nend_header\n";
const PLY_ROWS: &str = "30 0.5 1.25 -2 10 20\n0 nan 0 0 0 0\n60 1e1 -3 4 40 50\n";
const PCD_HEADER: &str = "# .PCD v0.7\nFIELDS x y z _ rgb\nSIZE 4 4 4 1 4\nTYPE F F F U U\nCOUNT 1 1 1 2 1\n\
                          WIDTH 3\nHEIGHT 1\nPOINTS 3\n";
const POSITIONS: [[f32; 3]; 3] = [[1.25, -2.0, 0.5], [0.0, 0.0, f32::NAN], [-3.0, 4.0, 10.0]];
const COLOURS: [[u8; 3]; 3] = [[10, 20, 30], [0; 3], [40, 50, 60]];

/// Returns the scan that every sample file encodes.
fn create_expected_scan() -> Scan {
    let cloud = Cloud { positions: vec![POSITIONS[0], POSITIONS[2]], colours: Some(vec![COLOURS[0], COLOURS[2]]) };
    Scan { stored_points: 3, ..cloud.into() }
}

fn format_ascii_ply() -> String {
    format!("ply\nformat ascii 1.0\ncomment café\n{PLY_HEADER}{PLY_ROWS}")
}

fn format_ascii_pcd() -> String {
    format!("{PCD_HEADER}DATA ascii\n1.25 -2 0.5 0 0 660510\n0 0 nan 0 0 0\n-3 4 10 0 0 2634300\n")
}

fn encode_samples() -> Vec<(&'static str, Vec<u8>)> {
    let mut big_endian = format!("ply\nformat binary_big_endian 1.0\n{PLY_HEADER}").into_bytes();
    let mut records = Vec::new();
    for ([x, y, z], [red, green, blue]) in POSITIONS.into_iter().zip(COLOURS) {
        let (z_bytes, y_bytes) = (f64::from(z).to_be_bytes(), (y as i16).to_be_bytes());
        big_endian.extend([&[blue][..], &z_bytes, &x.to_be_bytes(), &y_bytes, &[red, green]].concat());
        records.push([[x, y, z].map(f32::to_le_bytes).as_flattened(), &[0, 0, blue, green, red, 0]].concat());
    }
    let fields = [0..4, 4..8, 8..12, 12..14, 14..18];
    let column_major: Vec<u8> =
        fields.iter().flat_map(|offset| records.iter().flat_map(|record| record[offset.clone()].to_vec())).collect();
    let compressed = lzf::compress(&column_major).unwrap();
    let sizes = [compressed.len(), column_major.len()].map(|size| (size as u32).to_le_bytes());
    vec![
        ("ply", format_ascii_ply().into()),
        ("ply", big_endian),
        ("pcd", format_ascii_pcd().into()),
        ("pcd", [PCD_HEADER.as_bytes(), b"DATA binary\n", &records.concat()].concat()),
        ("PCD", [PCD_HEADER.as_bytes(), b"DATA binary_compressed\n", sizes.as_flattened(), &compressed].concat()),
    ]
}

#[test]
fn every_encoding_gives_the_same_points() {
    for (extension, bytes) in encode_samples() {
        assert_eq!(parse_scan(extension, bytes).unwrap(), create_expected_scan());
    }
}

#[test]
fn pcd_point_count_comes_from_points_or_width() {
    for omitted in ["POINTS 3\n", "WIDTH 3\nHEIGHT 1\n"] {
        assert_eq!(parse_scan("pcd", format_ascii_pcd().replace(omitted, "")).unwrap(), create_expected_scan());
    }
}

#[test]
fn line_ends_and_encodings_give_the_same_result() {
    for (extension, text) in [("ply", format_ascii_ply()), ("pcd", format_ascii_pcd())] {
        encode_variants(&text)
            .into_iter()
            .for_each(|bytes| assert_eq!(parse_scan(extension, bytes).unwrap(), create_expected_scan()));
    }
    for bytes in encode_variants("go to the café\n# 2, \"the red one\"\n") {
        assert_eq!(
            with_file("txt", bytes, |path| read_commands(path)).unwrap(),
            ["go to the café", "# 2, \"the red one\""]
        );
    }
    assert!(with_file("txt", b"caf\xe9", |path| read_commands(path)).unwrap_err().to_string().contains("UTF-8"));
}

#[test]
fn truncated_file_is_rejected_and_corrupt_file_never_panics() {
    for (extension, bytes) in encode_samples() {
        // Truncation within the last number of a text file is undetectable.
        for length in 0..bytes.len() - 8 {
            assert!(
                parse_scan(extension, &bytes[..length]).is_err(),
                "{:?}",
                String::from_utf8_lossy(&bytes[..length])
            );
        }
        for (offset, byte) in (0..bytes.len()).flat_map(|offset| [b'9', 0xff].map(|byte| (offset, byte))) {
            let corrupt = [&bytes[..offset], &[byte], &bytes[offset + 1..]].concat();
            assert!(parse_scan(extension, corrupt).map_or(true, |scan| scan.cloud.len() <= scan.stored_points));
        }
    }
}

#[test]
fn errors_name_the_file_and_the_cause() {
    for (text, cause) in [
        (String::new(), "the file is empty"),
        ("solid cube\n".into(), "not a PLY file"),
        (format_ascii_ply().replace("vertex 3", "vertex 4"), "truncated"),
        (format_ascii_ply().replace("vertex 3", "vertex 90000000"), "truncated"),
        (format_ascii_ply().replace("vertex 3", "vertex 4000000000"), "point count 4000000000 exceeds"),
        (
            format_ascii_ply().replace("float x", "float u"),
            "no x, y and z fields (the fields are: blue z u y red green)",
        ),
        (format_ascii_ply().replace("short", "long"), "cannot parse \"property long y\""),
        (format_ascii_ply().replace("1.25", "1,25"), "line 12: \"1,25\" is not a number"),
        (format_ascii_ply().replace("1.25", "1 25"), "line 12: 7 values"),
    ] {
        assert_rejected("ply", text, cause);
    }
}

#[test]
fn large_faces_are_sampled() {
    let header = "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n\
                  element face 1\nproperty list uchar int vertex_indices\nend_header\n0 0 1\n2 0 1\n2 1 1\n0 1 1\n";
    let square = format!("{header}4 0 1 2 3\n");
    assert_eq!(with_file("ply", &square, |path| ScanFile::read(path)).unwrap().scan.cloud.len(), 4);
    let mut cells = parse_scan("ply", square).unwrap().into_cloud().voxel_downsample(0.05).positions;
    cells.retain(|&[x, y, z]| (0.0..2.0).contains(&x) && (0.0..1.0).contains(&y) && (z - 1.0).abs() < 1e-3);
    assert_eq!(cells.len(), 40 * 20);
    assert!(parse_scan("ply", format!("{header}3 0 1 4\n")).unwrap_err().to_string().contains("vertex 4"));
}

#[test]
fn ply_and_labels_round_trip() {
    let directory = tempfile::tempdir().unwrap();
    let (ply, json) = (directory.path().join("room.ply"), directory.path().join("room.json"));
    let positions: Vec<[f32; 3]> = (0..30_000).map(|index| [index as f32, 0.1, -7.0]).collect();
    for colours in [None, Some((0..30_000).map(|index| [index as u8, 1, 2]).collect())] {
        let cloud = Cloud { positions: positions.clone(), colours };
        write_ply(&ply, &cloud).unwrap();
        assert_eq!(read_scan(&ply).unwrap().into_cloud(), cloud);
    }
    let labels =
        Labels { objects: vec![LabelledObject { class: "bed".into(), ..Default::default() }], commands: vec![] };
    write_labels(&json, &labels).unwrap();
    assert_eq!(read_labels(&json).unwrap(), labels);
    assert_eq!(directory.path().read_dir().unwrap().count(), 2);
}

#[test]
fn extra_ply_properties_may_have_any_name_and_type() {
    for (property, size) in [
        ("float scalar_Planarity_(0.05)", 4),
        ("double scalar_Höhe über NN [m]", 8),
        ("int64 label", 8),
        ("uint64 1st.timestamp", 8),
        ("half confidence", 2),
        ("bool is_valid", 1),
    ] {
        // The property occurs twice, as CloudCompare writes two scalar fields of one name.
        let header = format!(
            "ply\nformat binary_little_endian 1.0\nobj_info scan\nelement vertex 2\nproperty {property}\n\
             property float x\nproperty float y\nproperty float z\nproperty {property}\nend_header\n"
        );
        let record = [&vec![0xff; size], POSITIONS[0].map(f32::to_le_bytes).as_flattened(), &vec![7; size]].concat();
        let scan = parse_scan("ply", [header.into_bytes(), record.repeat(2)].concat()).unwrap();
        assert_eq!(scan.cloud.positions, [POSITIONS[0]; 2], "{property}");
    }
}

#[test]
fn gaussian_splat_colour_is_decoded_and_clamped() {
    let properties =
        ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"].map(|name| format!("property float {name}\n"));
    let text = format!("ply\nformat ascii 1.0\nelement vertex 2\n{}end_header\n", properties.concat());
    let scan = parse_scan("ply", text + "0 0 0 1 -1 0.01 5\n0 0 0 9 -9 -1.5 5\n").unwrap();
    assert_eq!(scan.cloud.colours.unwrap(), [[199, 56, 128], [255, 0, 20]]);
}

#[test]
fn pcd_padding_with_count_zero_has_no_bytes() {
    for (extension, bytes) in encode_samples().into_iter().filter(|(extension, _)| *extension != "ply") {
        let header = "FIELDS x _ y z _ rgb _\nSIZE 4 1 4 4 1 4 1\nTYPE F U F F U U U\nCOUNT 1 0 1 1 2 1 0\nPOINTS 3\n";
        let bytes = [header.as_bytes(), &bytes[PCD_HEADER.len()..]].concat();
        assert_eq!(parse_scan(extension, bytes).unwrap(), create_expected_scan());
    }
}
