//! The command queue and the responder, which answers each command exactly once, in FIFO order.

use std::collections::VecDeque;
use std::time::Duration;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{Answer, Intent, Status, Time};

use super::health::WarningKey;
use super::snapshot::Snapshot;
use super::stops::{Arrival, StopLog};
use super::{Engine, Host, Output, RequestId, Severity, State, lock};
use crate::Source;
use crate::answer::{Outcome, Question, wording};
use crate::limits::{MAX_COMMAND_CHARACTERS, MAX_KEPT_COMMANDS, MAX_WAITING_COMMANDS};
use crate::markers::Highlight;
use crate::speech::{Anaphor, Content, Step, Verb};

/// The timeout of an open question.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Before the first map, a command waits for the mapping round in progress and for the next, but not for more.
const MAX_WAIT_ROUND_COUNT: u64 = 2;
const MAX_LOGGED_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub text: String,
    pub source: Source,
    /// The send time, on a clock that all sources share. It orders the command relative to a stop on another channel.
    pub sent_at: Option<Time>,
}

impl Command {
    pub fn new(text: impl Into<String>, source: Source) -> Self {
        Self { text: text.into(), source, sent_at: None }
    }
}

#[derive(Clone)]
enum Admission {
    /// The first step, and the later ones of a sequence.
    Accepted(Step, VecDeque<Step>),
    /// The queue was full.
    Refused,
    /// The queue had no capacity even for the text.
    Counted,
}

#[derive(Clone)]
struct QueuedCommand {
    text: String,
    admission: Admission,
    /// The number of consecutive commands that this entry represents. It exceeds 1 only for [`Admission::Counted`].
    count: u64,
    arrival: Arrival,
    /// Whether a stop that was sent later arrived before this command.
    is_overtaken: bool,
    /// The engine's count of mapping rounds on arrival.
    mapping_round_count: u64,
}

impl QueuedCommand {
    /// Whether the command is a request, whose answer goes only to its caller and does not affect the dialogue state.
    fn is_request(&self) -> bool {
        matches!(self.arrival.source, Source::Action | Source::Service)
    }
}

pub struct OpenQuestion {
    pub question: Question,
    pub asked_at: Duration,
    /// The rest of the sequence that the question interrupted.
    pub later_steps: VecDeque<Step>,
    /// Whether the robot has already driven a part of that sequence.
    pub is_sequence_started: bool,
}

#[derive(Default)]
pub struct CommandState {
    queue: VecDeque<QueuedCommand>,
    /// The command that is being answered, unless it has been cancelled.
    active_id: Option<RequestId>,
    pub question: Option<OpenQuestion>,
    stops: StopLog,
    /// The commands up to this id arrived before the last deactivation.
    last_invalidated_id: u64,
}

impl CommandState {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn count_pending_commands(&self) -> u64 {
        self.queue.iter().map(|command| command.count).sum()
    }

    fn pop_next_command(&mut self) -> Option<QueuedCommand> {
        let next = self.queue.front_mut()?;
        next.count -= 1;
        if next.count == 0 { self.queue.pop_front() } else { Some(next.clone()) }
    }

    /// Closes the open question, and revokes the motion of the commands with ids up to `last_id`.
    pub fn invalidate_motion_commands(&mut self, last_id: u64) {
        (self.last_invalidated_id, self.question) = (last_id, None);
    }

    /// Returns whether the question stays open after `command`, which is not a follow-up to it.
    fn keeps_question(&self, command: &QueuedCommand, now: Duration) -> bool {
        let Admission::Accepted(Step { utterance, anaphor, .. }, _) = &command.admission else { return false };
        let is_non_command = anaphor.is_none()
            && matches!(utterance.content, Content::NoObject(Verb::None | Verb::Other) | Content::Affirmation);
        // Unaddressed speech may be the robot's TTS output, so it cannot cancel a question before `QUESTION_TIMEOUT`.
        let is_protected =
            |open: &OpenQuestion| open.question.is_addressed() && now.saturating_sub(open.asked_at) < QUESTION_TIMEOUT;
        is_non_command || (!utterance.is_addressed && self.question.as_ref().is_some_and(is_protected))
    }

    /// Returns the question that `command` may answer.
    fn get_open_question(&self, command: &QueuedCommand) -> Option<Question> {
        let OpenQuestion { question, asked_at, .. } = self.question.as_ref().filter(|_| !command.is_request())?;
        let Arrival { source, received_at, .. } = command.arrival;
        // A program may queue its follow-up, but speech received before `asked_at` is not a follow-up.
        let is_too_early = source == Source::Speech && received_at < *asked_at;
        (!is_too_early && received_at.saturating_sub(*asked_at) < QUESTION_TIMEOUT).then(|| question.clone())
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    /// Queues a command. A stop publishes [`Output::Cancel`] at once.
    ///
    /// A command from the action or the service is answered by an [`Output::Response`] with the returned id, and
    /// publishes no goal. Any other is answered by an [`Output::Answer`], and may be a follow-up.
    pub fn submit_command(&self, Command { text, source, sent_at }: Command) -> RequestId {
        let is_request = matches!(source, Source::Action | Source::Service);
        let allows_sequence = !is_request && lock(&self.state).navigation.has_navigator();
        let (step, later_steps) = self.parse_steps(&text, source, allows_sequence);
        let text: String = text.chars().take(MAX_COMMAND_CHARACTERS).collect();
        let state = &mut *lock(&self.state);
        let received_at = self.host.elapsed();
        state.health.commands.record_event(received_at);
        let id = RequestId(state.health.commands.count);
        let arrival = Arrival { id, source, sent_at, received_at };
        let is_stop = step.utterance.content == Content::Stop;
        if is_stop {
            self.host.publish(Output::Cancel);
            state.commands.stops.record(arrival);
            state.commands.question = None;
            state.navigation.cancel_mission();
        }
        let (text, admission) = match state.commands.queue.len() {
            MAX_KEPT_COMMANDS.. => (String::new(), Admission::Counted),
            MAX_WAITING_COMMANDS.. if !is_stop => (text, Admission::Refused),
            _ => (text, Admission::Accepted(step, later_steps)),
        };
        if !matches!(admission, Admission::Accepted(..)) {
            let warning = format!("over {MAX_WAITING_COMMANDS} commands are waiting, so more are refused; send fewer");
            state.health.set_warning(&self.host, WarningKey::Queue, Some(warning));
        }
        let is_overtaken = state.commands.stops.supersedes_command(arrival);
        let command = QueuedCommand {
            text,
            admission,
            count: 1,
            arrival,
            is_overtaken,
            mapping_round_count: state.mapping_round_count,
        };
        match (&command.admission, state.commands.queue.back_mut()) {
            (Admission::Counted, _) if command.is_request() => {
                let (answer, _) = make_overflow_outcome().finish(false, None);
                self.host.publish(Output::Response(id, Answer { header: self.make_blank_header(), ..answer }));
            }
            (Admission::Counted, Some(QueuedCommand { admission: Admission::Counted, count, .. })) => *count += 1,
            _ => {
                if command.is_request() {
                    self.host.publish(Output::Progress(id, "queued"));
                }
                state.commands.queue.push_back(command);
                self.state_changed.notify_all();
            }
        }
        id
    }

    /// Cancels a command from the action or the service. Returns false if its response has been published already.
    pub fn cancel_request(&self, id: RequestId) -> bool {
        let commands = &mut lock(&self.state).commands;
        let index = commands.queue.iter().position(|command| command.arrival.id == id);
        index.and_then(|index| commands.queue.remove(index)).is_some()
            || commands.active_id.take_if(|active| *active == id).is_some()
    }

    /// Withdraws `should_move` from the response to `id` if a stop or a deactivation has come since. The host calls
    /// this just before it passes a response on to the caller.
    pub fn recheck_response(&self, id: RequestId, mut answer: Answer) -> Answer {
        let commands = &lock(&self.state).commands;
        if answer.should_move && (commands.stops.has_stop_after(id) || id.0 <= commands.last_invalidated_id) {
            (answer.should_move, answer.reply) = (false, wording::format_stopped_reply(&answer));
        }
        answer
    }

    pub(super) fn can_answer(&self, state: &State<G>) -> bool {
        state.commands.queue.front().is_some_and(|next| {
            let is_map_pending = state.is_active
                && state.map.is_none()
                && (state.is_mapping || state.has_unmapped_points || state.cloud_queue.expects_cloud());
            !is_map_pending || state.mapping_round_count >= next.mapping_round_count + MAX_WAIT_ROUND_COUNT
        })
    }

    pub(super) fn answer_next_command(&self) {
        let mut state = lock(&self.state);
        let Some(command) = state.commands.pop_next_command() else { return };
        let Arrival { id, source, .. } = command.arrival;
        state.commands.active_id = Some(id);
        if command.is_request() {
            self.host.publish(Output::Progress(id, "grounding"));
        }
        let (question, is_active) = (state.commands.get_open_question(&command), state.is_active);
        let snapshot = self.take_snapshot(&mut state);
        drop(state);

        let outcome = match &command.admission {
            Admission::Counted => make_overflow_outcome(),
            Admission::Refused => {
                Outcome::new(Status::Error, Intent::Other, "I have too many commands waiting, so I dropped this one")
            }
            Admission::Accepted(Step { utterance, .. }, _) if !is_active && utterance.content != Content::Stop => {
                Outcome::new(Status::Error, utterance.get_intent(), "I am inactive, and take no commands")
            }
            Admission::Accepted(step, _) => self.apply_teaching(snapshot.respond(step, source, question.as_ref())),
        };

        // The verdict and the goal are issued under the lock that a stop acquires, so no goal can follow its cancel.
        let state = &mut *lock(&self.state);
        if state.commands.active_id.take() == Some(id) {
            self.deliver_outcome(state, command, outcome, &snapshot);
        }
    }

    /// Applies the motion policy, and publishes the goal, the markers and the answer.
    fn deliver_outcome(
        &self,
        state: &mut State<G>,
        command: QueuedCommand,
        mut outcome: Outcome,
        snapshot: &Snapshot<G>,
    ) {
        let (id, now, is_request) = (command.arrival.id, self.host.elapsed(), command.is_request());
        let is_stopped = command.is_overtaken
            || state.commands.stops.has_stop_after(id)
            || id.0 <= state.commands.last_invalidated_id;
        outcome.is_navigator_missing = !is_request && state.navigation.is_navigator_missing();
        let members = std::mem::take(&mut outcome.members);
        let (is_follow_up, destination) = (outcome.is_follow_up, outcome.destination.clone());
        let (answer, question) = outcome.finish(is_stopped, snapshot.format_staleness_cause(state));
        let answer = Answer { header: snapshot.get_header(), command: command.text.clone(), ..answer };

        state.health.command_latency = now.saturating_sub(command.arrival.received_at);
        if state.commands.is_empty() {
            state.health.set_warning(&self.host, WarningKey::Queue, None);
        }
        let logged_text: String = command.text.chars().take(MAX_LOGGED_CHARACTERS).collect();
        let line = format!("{logged_text:?}: {}. {}", answer.status.name(), answer.reply);
        self.host.publish(Output::Log(Severity::Info, line));
        // Building the markers of a large map takes milliseconds, so they are published after the goal and the answer.
        let publish_result = |state: &mut State<G>, output: Output| {
            self.host.publish(output);
            if members.len() > 1 && state.map.is_some() {
                state.highlight = Highlight::for_members(&members);
                self.publish_markers(state);
            } else {
                self.highlight_answer(state, &answer, question.as_ref());
            }
        };
        let has_one_referent = destination.is_some() || members.len() == 1;
        if let (Status::Found, Some(target), true) = (answer.status, answer.candidates.first(), has_one_referent) {
            state.naming.last_found = Some((target.id, snapshot.robot, now));
        }
        if is_request {
            return publish_result(state, Output::Response(id, answer.clone()));
        }

        let keeps_question = !is_follow_up && !answer.should_move && state.commands.keeps_question(&command, now);
        let closed_question = state.commands.question.take_if(|_| !keeps_question).filter(|_| is_follow_up);
        let (later_steps, keeps_origin) = match (closed_question, command.admission) {
            (Some(question), _) => (question.later_steps, question.is_sequence_started),
            (None, Admission::Accepted(step, later_steps)) => (later_steps, step.anaphor == Some(Anaphor::Return)),
            (None, _) => Default::default(),
        };
        if let Some(destination) = destination.filter(|_| answer.should_move) {
            if !keeps_origin {
                state.navigation.record_origin(snapshot.robot);
            }
            self.start_waypoint(state, destination, answer.goal, later_steps);
        } else if let Some(question) = question.clone().filter(|_| !keeps_question && !is_stopped) {
            let is_sequence_started = keeps_origin;
            state.commands.question = Some(OpenQuestion { question, asked_at: now, later_steps, is_sequence_started });
        }
        self.host.publish(Output::Reply(answer.reply.clone()));
        publish_result(state, Output::Answer(answer.clone()));
    }

    pub(super) fn highlight_answer(&self, state: &mut State<G>, answer: &Answer, question: Option<&Question>) {
        if matches!(answer.status, Status::Found | Status::Ambiguous | Status::NotFound) && state.map.is_some() {
            state.highlight = Highlight::new(answer, question.map_or(0, Question::option_count));
            self.publish_markers(state);
        }
    }
}

fn make_overflow_outcome() -> Outcome {
    Outcome::new(
        Status::Error,
        Intent::Other,
        "I have too many commands waiting, so I dropped this one, unless it was a stop",
    )
}
