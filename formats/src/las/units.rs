//! The length units of a LAS file's coordinate reference system (CRS), from WKT or from GeoTIFF keys.

use las::Header;

const FOOT: f64 = 0.3048;
const US_SURVEY_FOOT: f64 = 1200.0 / 3937.0;
/// Lines of a unit's EPSG code, followed by the codes and code ranges of the CRSs that use it.
const CRS_CODES_BY_UNIT: &str = include_str!("epsg_units.txt");

const GEO_KEY_DIRECTORY_RECORD_ID: u16 = 34735;
const PROJECTED_CRS_KEY: u16 = 3072;
const PROJECTED_UNITS_KEY: u16 = 3076;
const VERTICAL_CRS_KEY: u16 = 4096;
const VERTICAL_UNITS_KEY: u16 = 4099;

/// Returns the metres per unit of x, y and z. The horizontal unit defaults to 1, and the vertical unit to the horizontal.
pub fn read_units(header: &Header) -> [f64; 3] {
    let wkt = String::from_utf8_lossy(header.get_wkt_crs_bytes().unwrap_or_default()).to_ascii_uppercase();
    let (wkt_horizontal, wkt_vertical) = parse_wkt_units(&wkt);
    let horizontal = wkt_horizontal.or_else(|| read_geotiff_unit(header, PROJECTED_UNITS_KEY, PROJECTED_CRS_KEY));
    let vertical = wkt_vertical.or_else(|| read_geotiff_unit(header, VERTICAL_UNITS_KEY, VERTICAL_CRS_KEY));
    let horizontal = horizontal.unwrap_or(1.0);
    [horizontal, horizontal, vertical.unwrap_or(horizontal)]
}

/// Returns the horizontal and the vertical unit of an upper-case WKT 1 or WKT 2 string.
fn parse_wkt_units(wkt: &str) -> (Option<f64>, Option<f64>) {
    // A BOUNDCRS ends with the CRS that it can be transformed to.
    let wkt = wkt.split("TARGETCRS[").next().unwrap_or(wkt);
    let vertical_start = ["VERT_CS[", "VERTCS[", "VERTCRS["].iter().find_map(|keyword| wkt.find(keyword));
    let (horizontal, vertical) = wkt.split_at(vertical_start.unwrap_or(wkt.len()));
    // The unit of a geographic CRS is an angle.
    let is_cartesian =
        ["PROJCS[", "PROJCRS[", "LOCAL_CS[", "ENGCRS["].iter().any(|keyword| horizontal.contains(keyword));
    (parse_last_unit(horizontal).filter(|_| is_cartesian), parse_last_unit(vertical))
}

/// Returns the factor of the last `UNIT["name", factor]` or `LENGTHUNIT[...]`. The units of nested nodes precede it.
fn parse_last_unit(wkt: &str) -> Option<f64> {
    let (_, unit) = wkt.rsplit_once("UNIT[")?;
    let mut parts = unit.splitn(3, '"').skip(1);
    let (name, arguments) = (parts.next()?, parts.next()?);
    let factor = arguments.split([',', ']']).nth(1)?.trim().parse().ok()?;
    ((1e-6..=1e4).contains(&factor) && !name.contains("DEGREE")).then_some(factor)
}

/// Returns the unit that `units_key` declares or, without that key, the unit of the EPSG code in `crs_key`.
fn read_geotiff_unit(header: &Header, units_key: u16, crs_key: u16) -> Option<f64> {
    let unit_code = read_geo_key(header, units_key).or_else(|| find_crs_unit(read_geo_key(header, crs_key)?))?;
    match unit_code {
        9001 => Some(1.0),
        9002 => Some(FOOT),
        9003 => Some(US_SURVEY_FOOT),
        1025 => Some(0.001),
        1033 => Some(0.01),
        _ => None,
    }
}

/// Returns the value of `key`, unless it is undefined (0) or user-defined (32767).
fn read_geo_key(header: &Header, key: u16) -> Option<u16> {
    let directory = header.all_vlrs().find(|record| record.record_id == GEO_KEY_DIRECTORY_RECORD_ID)?;
    let words: Vec<u16> = directory.data.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    // After a header of the same size, an entry is: key, location (0 for an inline value), count, value.
    let entry = words.as_chunks::<4>().0.iter().skip(1).find(|entry| entry[..2] == [key, 0])?;
    Some(entry[3]).filter(|value| (1..32767).contains(value))
}

fn find_crs_unit(crs_code: u16) -> Option<u16> {
    let contains_code = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().ok().zip(last.parse().ok()).is_some_and(|(first, last)| (first..=last).contains(&crs_code))
    };
    let mut lines =
        CRS_CODES_BY_UNIT.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(": "));
    lines.find(|(_, ranges)| ranges.split(' ').any(contains_code))?.0.parse().ok()
}
