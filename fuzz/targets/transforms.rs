//! Fuzzes TFMessage decoding from CDR bytes, and transform lookups between the decoded frames.

#![no_main]

use groundcap_scene::TransformBuffer;
use groundcap_scene::messages::{Message, TfMessage};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(TfMessage { transforms }) = TfMessage::from_cdr(bytes) else { return };
    let mut buffer = TransformBuffer::default();
    for (index, transform) in transforms.iter().enumerate() {
        buffer.insert(transform, index % 4 == 0).ok();
    }
    for pair in transforms.windows(2) {
        buffer.lookup(&pair[0].header.frame_id, &pair[1].child_frame_id, pair[0].header.stamp).ok();
    }
});
