//! Fuzzes the PCD reader.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| groundcap_fuzz::check_scan("pcd", bytes));
