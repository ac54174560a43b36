//! Fuzzes PointCloud2 ingestion, from CDR bytes to an aligned, tiled map.

#![no_main]

use groundcap_engine::{Parameters, ScanDiagnostics};
use groundcap_scene::messages::{Message, PointCloud2};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(scan) = PointCloud2::from_cdr(bytes).ok().and_then(|cloud| cloud.to_scan().ok()) {
        assert!(scan.cloud.positions.as_flattened().iter().all(|value| value.is_finite()));
        ScanDiagnostics::new(&scan, &Parameters::default()).ok();
    }
});
