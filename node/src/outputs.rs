//! The engine's outputs: a channel to the spin thread, and the publishers there.

use std::io;
use std::marker::PhantomData;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use groundcap_engine::{Host, Output};
use groundcap_scene::messages::{
    Answer, Detection3DArray, DiagnosticArray, Empty, MarkerArray, Message, ObjectArray, PointCloud2, PoseStamped,
    Text, Time,
};
use r2r::QosProfile;

use crate::canceler::NavigationCanceler;
use crate::clock::Clock;
use crate::log::Logger;
use crate::navigator::NavigatorClient;
use crate::qos;
use crate::rcl::{Node, Publisher, Waker};

/// Forwards the outputs of all engine threads, in order, to the spin thread.
pub struct ChannelHost {
    sender: Sender<Output>,
    waker: Waker,
    clock: Clock,
    started_at: Instant,
}

impl ChannelHost {
    pub fn new(sender: Sender<Output>, waker: Waker, clock: Clock) -> Self {
        Self { sender, waker, clock, started_at: Instant::now() }
    }
}

impl Host for ChannelHost {
    fn elapsed(&self) -> Duration {
        self.started_at.elapsed()
    }

    fn stamp(&self) -> Time {
        self.clock.now()
    }

    fn publish(&self, output: Output) {
        // The receiver is dropped only at shutdown.
        if self.sender.send(output).is_ok() {
            self.waker.wake();
        }
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn write_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        groundcap_fs::write_file(path, content).map_err(|error| error.cause)
    }
}

pub struct Publishers {
    answer: TypedPublisher<Answer>,
    reply: TypedPublisher<Text>,
    markers: TypedPublisher<MarkerArray>,
    objects: TypedPublisher<ObjectArray>,
    detections: TypedPublisher<Detection3DArray>,
    target_points: TypedPublisher<PointCloud2>,
    goal: TypedPublisher<PoseStamped>,
    cancel: TypedPublisher<Empty>,
    pub canceler: NavigationCanceler,
    pub navigator: Option<NavigatorClient>,
    diagnostics: TypedPublisher<DiagnosticArray>,
    logger: Logger,
}

impl Publishers {
    /// With an empty `navigate_action`, there is no navigator.
    pub fn create(node: &Rc<Node>, navigate_action: &str) -> Result<Self> {
        Ok(Self {
            answer: TypedPublisher::create(node, "~/answer", qos::ANSWERS)?,
            reply: TypedPublisher::create(node, "~/reply", qos::ANSWERS)?,
            markers: TypedPublisher::create(node, "~/markers", qos::LATCHED)?,
            objects: TypedPublisher::create(node, "~/objects", qos::LATCHED)?,
            detections: TypedPublisher::create(node, "~/detections", qos::LATCHED)?,
            target_points: TypedPublisher::create(node, "~/target_points", qos::LATCHED)?,
            goal: TypedPublisher::create(node, "~/goal_pose", qos::STANDARD)?,
            cancel: TypedPublisher::create(node, "~/cancel", qos::STANDARD)?,
            canceler: NavigationCanceler::create(node)?,
            navigator: (!navigate_action.is_empty())
                .then(|| NavigatorClient::create(node, navigate_action))
                .transpose()?,
            diagnostics: TypedPublisher::create(node, "/diagnostics", qos::STANDARD)?,
            logger: Logger::new(node),
        })
    }

    /// Ignores responses and progress, which belong to the service and the action.
    pub fn publish(&mut self, output: Output) -> Result<()> {
        match output {
            Output::Answer(answer) => self.answer.publish(&answer)?,
            Output::Reply(data) => self.reply.publish(&Text { data })?,
            Output::Markers(markers) => self.markers.publish(&markers)?,
            Output::Objects(objects) => self.objects.publish(&objects)?,
            Output::Detections(detections) => self.detections.publish(&detections)?,
            Output::Goal(goal) => {
                self.canceler.record_goal();
                self.goal.publish(&goal)?;
            }
            Output::Navigate(id, pose) => {
                if let Some(navigator) = &mut self.navigator {
                    navigator.queue_goal(id, pose);
                }
            }
            Output::Cancel => {
                self.navigator.iter_mut().for_each(NavigatorClient::cancel_goals);
                self.canceler.cancel_goals().and(self.cancel.publish(&Empty::default()))?;
            }
            Output::CancelNavigation => self.navigator.iter_mut().for_each(NavigatorClient::cancel_goals),
            Output::TargetPoints(points) => self.target_points.publish(&points)?,
            Output::Diagnostics(diagnostics) => self.diagnostics.publish(&diagnostics)?,
            Output::Log(severity, text) => self.logger.log_message(severity, &text),
            Output::Progress(..) | Output::Response(..) => {}
        }
        Ok(())
    }
}

/// A publisher of one of the engine's message types.
struct TypedPublisher<M>(Publisher, PhantomData<M>);

impl<M: Message> TypedPublisher<M> {
    fn create(node: &Rc<Node>, topic: &str, qos: QosProfile) -> Result<Self> {
        Ok(Self(Publisher::create_by_type_name(node, topic, M::TYPE_NAME, qos)?, PhantomData))
    }

    fn publish(&self, message: &M) -> Result<()> {
        self.0.publish(&message.to_cdr()?)
    }
}
