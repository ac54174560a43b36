//! The client of `~/cancel_goal`, which the user remaps to a navigation action.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use r2r::action_msgs::srv::CancelGoal;

use crate::qos;
use crate::rcl::{Client, Node};

/// Nav2 converts a pose to an action goal asynchronously, so a cancel request can overtake a goal within this window.
const GOAL_TRANSIT_TIME: Duration = Duration::from_secs(1);
const REPEAT_DELAY: Duration = Duration::from_millis(250);

pub struct NavigationCanceler {
    client: Client<CancelGoal::Service>,
    last_goal_at: Option<Instant>,
    repeat_at: Option<Instant>,
}

impl NavigationCanceler {
    pub fn create(node: &Rc<Node>) -> Result<Self> {
        Ok(Self { client: Client::create(node, "~/cancel_goal", qos::STANDARD)?, last_goal_at: None, repeat_at: None })
    }

    /// Records that a goal was published. It replaces the earlier goal, so a pending cancel retry is dropped.
    pub fn record_goal(&mut self) {
        (self.last_goal_at, self.repeat_at) = (Some(Instant::now()), None);
    }

    /// Cancels every goal, and schedules a retry if a goal may still be in transit.
    pub fn cancel_goals(&mut self) -> Result<()> {
        let is_goal_in_transit = self.last_goal_at.is_some_and(|sent_at| sent_at.elapsed() < GOAL_TRANSIT_TIME);
        self.repeat_at = is_goal_in_transit.then(|| Instant::now() + REPEAT_DELAY);
        self.client.send_request(&CancelGoal::Request::default()).map(drop).context("cannot call ~/cancel_goal")
    }

    /// Repeats the cancel request if that is due. Also discards a response, since an unread one would wake the wait set
    /// immediately.
    pub fn poll_client(&mut self) -> Result<()> {
        if self.repeat_at.is_some_and(|deadline| Instant::now() >= deadline) {
            self.cancel_goals()?;
        }
        self.client.take_response().map(drop)
    }
}
