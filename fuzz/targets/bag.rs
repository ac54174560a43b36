//! Fuzzes the MCAP and SQLite bag readers, with and without compression.

#![no_main]

use std::ops::ControlFlow;

use groundcap_formats::bag::Bag;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = groundcap_fuzz::write_temporary_file("mcap", bytes);
    if let Ok(bag) = Bag::open(file.path()) {
        bag.read(&bag.topics().iter().collect::<Vec<_>>(), |_| ControlFlow::Continue(())).ok();
    }
});
