//! Helpers of the fuzz targets.

use groundcap_formats::ScanFile;
use tempfile::NamedTempFile;

pub fn write_temporary_file(extension: &str, bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(format!(".{extension}")).expect("the temporary directory is writable");
    std::fs::write(&file, bytes).expect("the temporary directory has free space");
    file
}

/// Asserts that a scan file is rejected, or yields finite positions and either no colours or one per position.
pub fn check_scan(extension: &str, bytes: &[u8]) {
    if let Ok(ScanFile { scan, .. }) = ScanFile::read(write_temporary_file(extension, bytes).path()) {
        assert!(scan.cloud.len() <= scan.stored_points);
        assert!(scan.cloud.positions.as_flattened().iter().all(|value| value.is_finite()));
        assert!(scan.cloud.colours.is_none_or(|colours| colours.len() == scan.cloud.positions.len()));
    }
}
