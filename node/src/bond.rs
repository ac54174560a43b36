//! The heartbeat that Nav2's lifecycle manager expects from a node that it has activated.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use anyhow::Result;
use r2r::WrappedTypesupport;
use r2r::bond::msg::Status;

use crate::qos;
use crate::rcl::{Node, Publisher};
use crate::shell::TICK_PERIOD;

/// The heartbeat timeout in seconds, as in Nav2's servers. The node publishes it, but does not enforce it.
const HEARTBEAT_TIMEOUT: f32 = 4.0;

pub struct Bond {
    publisher: Publisher,
    status: Status,
}

impl Bond {
    pub fn create(node: &Rc<Node>) -> Result<Self> {
        let status = Status {
            id: node.get_full_name().rsplit('/').next().unwrap_or_default().into(),
            instance_id: format!("{:016x}", RandomState::new().hash_one(std::process::id())),
            heartbeat_timeout: HEARTBEAT_TIMEOUT,
            heartbeat_period: TICK_PERIOD.as_secs_f32(),
            ..Status::default()
        };
        Ok(Self { publisher: Publisher::create::<Status>(node, "bond", qos::STANDARD)?, status })
    }

    /// Forms or breaks the bond.
    pub fn set_active(&mut self, is_active: bool) -> Result<()> {
        self.status.active = is_active;
        self.publisher.publish(&self.status.to_serialized_bytes()?)
    }

    pub fn publish_heartbeat(&mut self) -> Result<()> {
        if self.status.active { self.set_active(true) } else { Ok(()) }
    }
}
