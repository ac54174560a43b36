//! The node's QoS profiles. Sensor inputs adapt theirs to the publishers.

use r2r::QosProfile;

pub const STANDARD: QosProfile = QosProfile::default();
pub const LATCHED: QosProfile = STANDARD.keep_last(1).transient_local();
pub const CLOUDS: QosProfile = STANDARD.keep_last(2);
pub const TRANSFORMS: QosProfile = STANDARD.keep_last(100);
pub const STATIC_TRANSFORMS: QosProfile = TRANSFORMS.transient_local();
pub const CLOCK: QosProfile = STANDARD.keep_last(1).best_effort();
/// `keep_all` makes the middleware queue a burst of any length.
pub const COMMANDS: QosProfile = STANDARD.keep_all();
/// The depth is bounded, since with `keep_all` a stalled subscriber could block the node.
pub const ANSWERS: QosProfile = STANDARD.keep_last(4096);
pub const SERVICES: QosProfile = ANSWERS;
/// Transient local, as the first event is published before discovery has finished.
pub const PARAMETER_EVENTS: QosProfile = QosProfile::parameter_events().transient_local();
