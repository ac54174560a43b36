//! Fuzzes utterance parsing. A stop command must be recognised with any suffix.

#![no_main]

use groundcap_engine::referring_phrase;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let classes = ["trash can".into()];
    referring_phrase(text, &classes);
    assert_eq!(referring_phrase(&format!("Stop! {text}"), &classes), None);
});
