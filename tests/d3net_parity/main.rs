//! Compares D3Net with the outputs of its authors' implementation.
//!
//! `tests/golden/README.md` describes the golden files, and `GROUNDCAP_TEST_DEVICE` selects the device. The authors'
//! proposals are scattered over slots and ours are contiguous, so rows are compared per proposal.

#![allow(clippy::unwrap_used)]

#[path = "../parity/checkpoint.rs"]
mod checkpoint;
mod detector;
mod golden;
#[path = "../golden/mod.rs"]
mod golden_files;
mod import;
mod language;
mod measures;
mod slots;

use groundcap_kernels::Backend;
use groundcap_model::Mode;

const TRAINING: Mode = Mode::Training { dropout_seed: None, frozen: &[] };

/// Returns the fastest backend with f32 matmuls.
fn get_f32_backend() -> Backend {
    groundcap_kernels::testing::list_test_backends().unwrap().into_iter().find(Backend::is_f32).unwrap()
}

/// Declares two tests for each check: one on the committed values, and one on the full golden file.
macro_rules! declare_golden_tests {
    ($($name:ident: $check:path,)*) => {$(
        mod $name {
            use crate::*;

            #[test]
            fn matches_committed_values() -> anyhow::Result<()> {
                $check(golden::Golden::open_committed())
            }

            #[test]
            #[ignore = "needs the golden files"]
            fn matches_full_file() -> anyhow::Result<()> {
                $check(golden::Golden::open())
            }
        }
    )*};
}

declare_golden_tests! {
    convolutions_match_golden: detector::check_convolutions,
    detector_matches_golden: detector::check_detector,
    detector_gradients_match_golden: detector::check_detector_gradients,
    graph_and_speaker_loss_match_golden: language::check_graph_and_speaker_loss,
    dense_captions_match_golden: language::check_dense_captions,
    listener_matches_golden: language::check_listener,
    reinforce_matches_golden: language::check_reinforce,
    box_matching_matches_golden: measures::check_box_matching,
    mean_average_precision_matches_golden: measures::check_mean_average_precision,
}
