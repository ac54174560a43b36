//! Fuzzes the reader for delimited text point files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| groundcap_fuzz::check_scan("xyz", bytes));
