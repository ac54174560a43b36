//! The client of Nav2's `NavigateToPose`, through the services and the status topic that make up a ROS action.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use groundcap_engine::{AbortCause, GoalId, NavigationResult};
use groundcap_scene::messages::PoseStamped;
use r2r::WrappedTypesupport;
use r2r::action_msgs::msg::{GoalInfo, GoalStatus, GoalStatusArray};
use r2r::action_msgs::srv::CancelGoal;
use r2r::nav2_msgs::action::NavigateToPose::{self, GetResult, SendGoal};
use r2r::unique_identifier_msgs::msg::UUID;

use crate::qos;
use crate::rcl::{Client, Node, Subscription};
use crate::services::convert_message;
use crate::shell::Engine;

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);
/// The resend period of a result request. A restarted server drops the pending one, but answers a new one with
/// "unknown".
const RESULT_REQUEST_PERIOD: Duration = Duration::from_secs(5);
const CANCEL_PERIOD: Duration = Duration::from_millis(250);
const MAX_CANCEL_REQUESTS: u32 = 40;
/// The timeout for a cancelled goal's result before a new goal is sent, since Nav2 also terminates pending goals during
/// a cancellation.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout after an abort for the status that shows whether another client's goal caused it.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TRACKED_GOALS: usize = 32;

struct SentGoal {
    id: GoalId,
    uuid: UUID,
    sent_at: Instant,
    goal_request_number: i64,
    is_accepted: bool,
    result_request_numbers: Vec<i64>,
    next_result_request: Instant,
    /// The goal's terminal status, and its time.
    result: Option<(NavigationResult, Instant)>,
    canceled_at: Option<Instant>,
    cancel_count: u32,
    next_cancel_request: Instant,
}

pub struct NavigatorClient {
    send_goal: Client<SendGoal::Service>,
    cancel_goal: Client<CancelGoal::Service>,
    get_result: Client<GetResult::Service>,
    status: Subscription,
    statuses: Vec<GoalStatus>,
    /// The goals without a terminal status. All except possibly the last are being cancelled.
    goals: Vec<SentGoal>,
    queued_goal: Option<(GoalId, PoseStamped)>,
    /// The first half of each of this client's UUIDs.
    uuid_prefix: [u8; 8],
    goal_count: u64,
    is_server_available: bool,
}

impl NavigatorClient {
    pub fn create(node: &Rc<Node>, action: &str) -> Result<Self> {
        let prefix = node.resolve_name(action)? + "/_action";
        let status_type = "action_msgs/msg/GoalStatusArray";
        Ok(Self {
            send_goal: Client::create(node, &format!("{prefix}/send_goal"), qos::STANDARD)?,
            cancel_goal: Client::create(node, &format!("{prefix}/cancel_goal"), qos::STANDARD)?,
            get_result: Client::create(node, &format!("{prefix}/get_result"), qos::SERVICES)?,
            status: Subscription::create(node, &format!("{prefix}/status"), status_type, qos::LATCHED)?,
            statuses: Vec::new(),
            goals: Vec::new(),
            queued_goal: None,
            uuid_prefix: RandomState::new().hash_one(std::process::id()).to_le_bytes(),
            goal_count: 0,
            is_server_available: false,
        })
    }

    /// Replaces this client's goal, at the next [`Self::poll_server`].
    pub fn queue_goal(&mut self, id: GoalId, pose: PoseStamped) {
        self.cancel_goals();
        self.queued_goal = Some((id, pose));
    }

    /// Cancels this client's goals and no others, at the next [`Self::poll_server`].
    pub fn cancel_goals(&mut self) {
        self.queued_goal = None;
        self.goals.iter_mut().for_each(SentGoal::cancel);
    }

    /// Whether a recently cancelled goal has not yet reached a terminal status.
    pub fn is_canceling(&self) -> bool {
        self.goals.iter().any(|goal| goal.canceled_at.is_some_and(|time| time.elapsed() < CANCEL_TIMEOUT))
    }

    pub fn poll_graph(&mut self, engine: &Engine) -> Result<()> {
        self.is_server_available = self.send_goal.is_server_available()?
            && self.cancel_goal.is_server_available()?
            && self.get_result.is_server_available()?;
        engine.set_navigator_ready(self.is_server_available);
        Ok(())
    }

    /// Takes the server's messages, reports the goals that have ended, and sends the requests that are due.
    pub fn poll_server(&mut self, engine: &Engine) -> Result<()> {
        let receive_result = self.take_messages();
        for mut goal in std::mem::take(&mut self.goals) {
            if let Some(result) = self.resolve_result(&goal) {
                engine.finish_navigation(goal.id, result);
                continue;
            }
            let is_unanswered = !goal.is_accepted && goal.sent_at.elapsed() > ACCEPT_TIMEOUT;
            if goal.canceled_at.is_none() && goal.result.is_none() && (is_unanswered || !self.is_server_available) {
                // The server may reappear and execute the goal, so the goal is tracked until it is cancelled.
                goal.cancel();
                engine.finish_navigation(goal.id, NavigationResult::Lost);
            }
            self.goals.push(goal);
        }
        receive_result.and(self.send_follow_up_requests()).and(self.send_queued_goal(engine))
    }

    fn take_messages(&mut self) -> Result<()> {
        while self.cancel_goal.take_response()?.is_some() {}
        while let Some((number, response)) = self.send_goal.take_response()? {
            if let Some(goal) = self.goals.iter_mut().find(|goal| goal.goal_request_number == number) {
                // A cancel request can overtake its goal, so the requests start again on its acceptance.
                (goal.is_accepted, goal.cancel_count) = (response.accepted, 0);
                goal.next_cancel_request = Instant::now();
                goal.result = (!response.accepted).then(|| (NavigationResult::Rejected, Instant::now()));
            }
        }
        while let Some((number, response)) = self.get_result.take_response()? {
            if let Some(goal) = self.goals.iter_mut().find(|goal| goal.result_request_numbers.contains(&number)) {
                goal.result.get_or_insert((convert_result(&response), Instant::now()));
            }
        }
        while let Some((bytes, _)) = self.status.take_message()? {
            self.statuses = GoalStatusArray::from_serialized_bytes(bytes)?.status_list;
        }
        Ok(())
    }

    /// Returns the result of `goal`. Nav2 also aborts a preempted goal, whose retry would override the other client.
    fn resolve_result(&self, goal: &SentGoal) -> Option<NavigationResult> {
        let (result @ NavigationResult::Aborted(_), received_at) = goal.result? else { return Some(goal.result?.0) };
        let is_final = |status: &&GoalStatus| {
            status.goal_info.goal_id == goal.uuid && status.status == GoalStatus::STATUS_ABORTED as i8
        };
        let Some(own_status) = self.statuses.iter().find(is_final) else {
            return (received_at.elapsed() > STATUS_TIMEOUT).then_some(result);
        };
        let get_stamp = |status: &GoalStatus| (status.goal_info.stamp.sec, status.goal_info.stamp.nanosec);
        let is_preempting = |status: &GoalStatus| {
            !status.goal_info.goal_id.uuid.starts_with(&self.uuid_prefix) && get_stamp(status) > get_stamp(own_status)
        };
        Some(if self.statuses.iter().any(is_preempting) { NavigationResult::Preempted } else { result })
    }

    fn send_follow_up_requests(&mut self) -> Result<()> {
        let now = Instant::now();
        for goal in self.goals.iter_mut().filter(|goal| self.is_server_available && goal.result.is_none()) {
            // The server may drive even if its acceptance never arrives, so a cancel does not wait for that.
            if goal.canceled_at.is_some() && goal.cancel_count < MAX_CANCEL_REQUESTS && now >= goal.next_cancel_request
            {
                (goal.cancel_count, goal.next_cancel_request) = (goal.cancel_count + 1, now + CANCEL_PERIOD);
                let goal_info = GoalInfo { goal_id: goal.uuid.clone(), ..GoalInfo::default() };
                self.cancel_goal.send_request(&CancelGoal::Request { goal_info })?;
            }
            if goal.is_accepted && now >= goal.next_result_request {
                goal.next_result_request = now + RESULT_REQUEST_PERIOD;
                let request = GetResult::Request { goal_id: goal.uuid.clone() };
                goal.result_request_numbers.push(self.get_result.send_request(&request)?);
            }
        }
        Ok(())
    }

    fn send_queued_goal(&mut self, engine: &Engine) -> Result<()> {
        let is_canceling = self.is_canceling();
        let Some((id, pose)) = self.queued_goal.take_if(|_| !is_canceling) else { return Ok(()) };
        self.goal_count += 1;
        let uuid = UUID { uuid: [self.uuid_prefix, self.goal_count.to_be_bytes()].concat() };
        let goal = NavigateToPose::Goal { pose: convert_message(&pose)?, ..Default::default() };
        let goal_request_number = (self.send_goal.send_request(&SendGoal::Request { goal_id: uuid.clone(), goal }))
            .inspect_err(|_| engine.finish_navigation(id, NavigationResult::Lost))?;
        let now = Instant::now();
        self.goals.drain(..self.goals.len().saturating_sub(MAX_TRACKED_GOALS));
        self.goals.push(SentGoal {
            id,
            uuid,
            sent_at: now,
            goal_request_number,
            is_accepted: false,
            result_request_numbers: Vec::new(),
            next_result_request: now,
            result: None,
            canceled_at: None,
            cancel_count: 0,
            next_cancel_request: now,
        });
        Ok(())
    }
}

impl SentGoal {
    fn cancel(&mut self) {
        self.canceled_at.get_or_insert_with(Instant::now);
    }
}

fn convert_result(response: &GetResult::Response) -> NavigationResult {
    // Humble's result has no `error_code`. The codes are those of the actions ComputePathToPose and FollowPath.
    let cause = match serde_json::json!(response.result)["error_code"].as_u64() {
        Some(204 | 206 | 208) => AbortCause::NoPath,
        Some(104..=106 | 205) => AbortCause::Stuck,
        _ => AbortCause::Unknown,
    };
    match response.status {
        status if status == GoalStatus::STATUS_SUCCEEDED as i8 => NavigationResult::Succeeded,
        status if status == GoalStatus::STATUS_ABORTED as i8 => NavigationResult::Aborted(cause),
        status if status == GoalStatus::STATUS_CANCELED as i8 => NavigationResult::Canceled,
        _ => NavigationResult::Lost,
    }
}
