//! `~/ground_action`, served through the three services and two topics that make up a ROS action.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use groundcap_engine::{Command, RequestId, Source};
use groundcap_scene::messages::{Answer, Header, Pose, PoseStamped};
use r2r::WrappedTypesupport;
use r2r::action_msgs::msg::{GoalInfo, GoalStatus, GoalStatusArray};
use r2r::action_msgs::srv::CancelGoal;
use r2r::builtin_interfaces::msg::Time;
use r2r::groundcap_msgs::action::Ground::{self, Feedback, FeedbackMessage, GetResult, SendGoal};

use crate::clock::Clock;
use crate::qos;
use crate::rcl::{Node, Publisher, Request, Service};
use crate::services::convert_message;
use crate::shell::Engine;

/// The retention time of a result after its goal reaches a terminal state.
const RESULT_TIMEOUT: Duration = Duration::from_secs(30);

enum GoalState {
    Executing,
    Canceled,
    Answered(Box<Answer>),
}

struct Goal {
    info: GoalInfo,
    request_id: RequestId,
    state: GoalState,
    ended_at: Option<Instant>,
}

impl Goal {
    fn is_executing(&self) -> bool {
        matches!(self.state, GoalState::Executing)
    }

    fn set_terminal_state(&mut self, state: GoalState) {
        (self.state, self.ended_at) = (state, Some(Instant::now()));
    }

    fn get_status(&self) -> i8 {
        match &self.state {
            GoalState::Executing => GoalStatus::STATUS_EXECUTING as i8,
            GoalState::Canceled => GoalStatus::STATUS_CANCELED as i8,
            GoalState::Answered(answer) if answer.should_move => GoalStatus::STATUS_SUCCEEDED as i8,
            GoalState::Answered(_) => GoalStatus::STATUS_ABORTED as i8,
        }
    }

    /// Without `should_move`, `goal_pose` has no frame either, so that a planner refuses it.
    fn build_result(&self, clock: &Clock) -> Result<Ground::Result> {
        let mut result = Ground::Result::default();
        if let GoalState::Answered(answer) = &self.state {
            result.answer = convert_message(&**answer)?;
            if answer.should_move {
                let header = Header { stamp: clock.now(), frame_id: answer.header.frame_id.clone() };
                let pose = Pose::from_position_and_yaw(answer.goal.position, answer.goal.yaw);
                result.goal_pose = convert_message(&PoseStamped { header, pose })?;
            }
        }
        Ok(result)
    }
}

pub struct ActionServer {
    send_goal: Service<SendGoal::Service>,
    cancel_goal: Service<CancelGoal::Service>,
    get_result: Service<GetResult::Service>,
    feedback: Publisher,
    status: Publisher,
    goals: Vec<Goal>,
    result_requests: Vec<Request<GetResult::Service>>,
    clock: Clock,
}

impl ActionServer {
    pub fn create(node: &Rc<Node>, clock: Clock) -> Result<Self> {
        let prefix = node.resolve_name("~/ground_action")? + "/_action";
        Ok(Self {
            feedback: Publisher::create::<FeedbackMessage>(node, &format!("{prefix}/feedback"), qos::STANDARD)?,
            status: Publisher::create::<GoalStatusArray>(node, &format!("{prefix}/status"), qos::LATCHED)?,
            get_result: Service::create(node, &format!("{prefix}/get_result"), qos::SERVICES)?,
            cancel_goal: Service::create(node, &format!("{prefix}/cancel_goal"), qos::SERVICES)?,
            send_goal: Service::create(node, &format!("{prefix}/send_goal"), qos::SERVICES)?,
            goals: Vec::new(),
            result_requests: Vec::new(),
            clock,
        })
    }

    /// Accepts the next goal request. It is submitted before the response, so that a stop takes effect even if its
    /// client has disconnected.
    pub fn submit_command(&mut self, engine: &Engine) -> Result<()> {
        let Some(request) = self.send_goal.take_request()? else { return Ok(()) };
        let SendGoal::Request { goal_id, goal } = request.message.clone();
        let stamp = self.clock.get_r2r_stamp();
        let accepted = self.goals.iter().all(|goal| goal.info.goal_id != goal_id);
        if accepted {
            let command = Command { text: goal.command, source: Source::Action, sent_at: request.sent_at };
            let (info, request_id) = (GoalInfo { goal_id, stamp: stamp.clone() }, engine.submit_command(command));
            self.goals.push(Goal { info, request_id, state: GoalState::Executing, ended_at: None });
        }
        self.send_goal.send_response(request, &SendGoal::Response { accepted, stamp }).and(self.publish_status())
    }

    /// Does nothing unless `request_id` belongs to an executing goal.
    pub fn publish_feedback(&mut self, request_id: RequestId, stage: &str) -> Result<()> {
        let Some(goal) = self.find_executing_goal(request_id) else { return Ok(()) };
        let message =
            FeedbackMessage { goal_id: goal.info.goal_id.clone(), feedback: Feedback { stage: stage.into() } };
        self.feedback.publish(&message.to_serialized_bytes()?)
    }

    /// Does nothing unless `request_id` belongs to an executing goal.
    pub fn finish_goal(&mut self, request_id: RequestId, answer: Answer) -> Result<()> {
        let Some(goal) = self.find_executing_goal(request_id) else { return Ok(()) };
        goal.set_terminal_state(GoalState::Answered(answer.into()));
        self.publish_status()
    }

    pub fn handle_requests(&mut self, engine: &Engine) -> Result<()> {
        self.goals.retain(|goal| goal.ended_at.is_none_or(|ended_at| ended_at.elapsed() < RESULT_TIMEOUT));
        self.result_requests.extend(self.get_result.take_request()?);
        self.handle_cancel_request(engine).and(self.send_results(engine))
    }

    /// Cancels the goals that the request selects by `goal_id`, by `stamp` or by both. With neither, it cancels all
    /// goals.
    fn handle_cancel_request(&mut self, engine: &Engine) -> Result<()> {
        let Some(request) = self.cancel_goal.take_request()? else { return Ok(()) };
        let GoalInfo { goal_id, stamp } = &request.message.goal_info;
        let to_tuple = |time: &Time| (time.sec, time.nanosec);
        let (has_id, has_stamp) = (goal_id.uuid.iter().any(|&byte| byte != 0), to_tuple(stamp) != (0, 0));
        let is_selected = |info: &GoalInfo| {
            info.goal_id == *goal_id || if has_stamp { to_tuple(&info.stamp) <= to_tuple(stamp) } else { !has_id }
        };

        let mut goals_canceling = Vec::new();
        for goal in self.goals.iter_mut().filter(|goal| goal.is_executing() && is_selected(&goal.info)) {
            engine.cancel_request(goal.request_id);
            goal.set_terminal_state(GoalState::Canceled);
            goals_canceling.push(goal.info.clone());
        }
        let return_code = if !goals_canceling.is_empty() || !has_id {
            CancelGoal::Response::ERROR_NONE as i8
        } else if self.goals.iter().any(|goal| goal.info.goal_id == *goal_id) {
            CancelGoal::Response::ERROR_GOAL_TERMINATED as i8
        } else {
            CancelGoal::Response::ERROR_UNKNOWN_GOAL_ID as i8
        };
        let response = CancelGoal::Response { return_code, goals_canceling };
        self.cancel_goal.send_response(request, &response).and(self.publish_status())
    }

    /// Responds to every result request whose goal is not executing.
    fn send_results(&mut self, engine: &Engine) -> Result<()> {
        let mut send_result = Ok(());
        for request in std::mem::take(&mut self.result_requests) {
            let response = match self.goals.iter_mut().find(|goal| goal.info.goal_id == request.message.goal_id) {
                None => GetResult::Response { status: GoalStatus::STATUS_UNKNOWN as i8, result: Default::default() },
                Some(goal) if goal.is_executing() => {
                    self.result_requests.push(request);
                    continue;
                }
                Some(goal) => {
                    // A stop between the goal's completion and the result request still clears `should_move`.
                    if let GoalState::Answered(answer) = &mut goal.state {
                        **answer = engine.recheck_response(goal.request_id, (**answer).clone());
                    }
                    GetResult::Response { status: goal.get_status(), result: goal.build_result(&self.clock)? }
                }
            };
            send_result = send_result.and(self.get_result.send_response(request, &response));
        }
        send_result
    }

    fn publish_status(&self) -> Result<()> {
        let statuses =
            self.goals.iter().map(|goal| GoalStatus { goal_info: goal.info.clone(), status: goal.get_status() });
        self.status.publish(&GoalStatusArray { status_list: statuses.collect() }.to_serialized_bytes()?)
    }

    fn find_executing_goal(&mut self, request_id: RequestId) -> Option<&mut Goal> {
        self.goals.iter_mut().find(|goal| goal.request_id == request_id && goal.is_executing())
    }
}
