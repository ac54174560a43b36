//! The JSON form of an answer.

use groundcap_scene::messages::{Answer, Goal, Intent, Object, Status};
use serde::Serialize;

/// Serialises to an answer's JSON form, which has no header and a goal that may be null.
#[derive(Debug, Serialize)]
pub struct AnswerJson<'a> {
    command: &'a str,
    status: Status,
    reply: &'a str,
    candidates: &'a [Object],
    goal: Option<Goal>,
    intent: Intent,
    should_move: bool,
}

impl<'a> From<&'a Answer> for AnswerJson<'a> {
    fn from(answer: &'a Answer) -> Self {
        let Answer { command, status, reply, candidates, has_goal, goal, intent, should_move, .. } = answer;
        Self {
            command,
            status: *status,
            reply,
            candidates,
            goal: has_goal.then_some(*goal),
            intent: *intent,
            should_move: *should_move,
        }
    }
}
