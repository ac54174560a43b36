//! Points clicked in RViz: the clicked object is described, and becomes the referent of "this".

use std::time::Duration;

use groundcap_scene::Grounder;
use groundcap_scene::messages::{PointStamped, Time};
use nalgebra::Point3;

use super::{Engine, Host, Output, Severity, State, lock};
use crate::speech::Verb;

/// The timeout after which "this" no longer refers to the clicked object.
const CLICK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct PointingState {
    /// The latest point that has not been handled, in the target frame.
    pub pending_point: Option<[f64; 3]>,
    /// The id of the clicked object, and when it was clicked.
    click: Option<(u32, Duration)>,
}

impl<G: Grounder> State<G> {
    /// Returns the id of the clicked object while that object is highlighted.
    pub fn get_clicked_id(&self, now: Duration) -> Option<u32> {
        let (id, clicked_at) = self.pointing.click?;
        let is_highlighted = self.highlight.get_target().is_some_and(|target| target.id == id);
        (is_highlighted && now.saturating_sub(clicked_at) < CLICK_TIMEOUT).then_some(id)
    }
}

impl<G: Grounder, H: Host> Engine<G, H> {
    /// Queues a clicked point. It produces an [`Output::Reply`], and never moves the robot.
    pub fn push_clicked_point(&self, PointStamped { header, point }: PointStamped) {
        let mut state = lock(&self.state);
        state.pointing = PointingState::default();
        match state.transforms.lookup(&self.get_parameters().target_frame, &header.frame_id, Time::default()) {
            Ok(pose) if state.is_active => {
                state.pointing.pending_point = Some((pose * Point3::from(<[f64; 3]>::from(point))).into());
                self.state_changed.notify_all();
            }
            Ok(_) => {}
            Err(error) => {
                self.host.publish(Output::Log(Severity::Warning, format!("the clicked point is ignored: {error}")))
            }
        }
    }

    pub(super) fn describe_clicked_point(&self) {
        let mut state = lock(&self.state);
        let Some(point) = state.pointing.pending_point.take() else { return };
        let snapshot = self.take_snapshot(&mut state);
        drop(state);

        let Some(map) = &snapshot.map else { return self.publish_reply("I have no map yet.".into()) };
        let id = map.find_object_at(point).map(|object| object.id);
        let outcome = id.map_or(Ok(None), |id| map.answer_with_object(id, Verb::Find, true, snapshot.robot));
        let state = &mut *lock(&self.state);
        match outcome {
            Ok(Some(outcome)) => {
                let (answer, _) = outcome.finish(false, None);
                state.pointing.click = id.map(|id| (id, self.host.elapsed()));
                self.highlight_answer(state, &answer, None);
                self.publish_reply(answer.reply);
            }
            Ok(None) => self.publish_reply("I see no object there.".into()),
            Err(error) => self.publish_reply(format!("I cannot answer, as {error}.")),
        }
    }
}
