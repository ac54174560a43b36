//! One input topic, whose subscriptions adapt to its publishers' QoS.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use groundcap_engine::Severity;
use groundcap_scene::messages::Time;
use r2r::QosProfile;
use r2r::qos::ReliabilityPolicy;

use crate::deduplicator::Deduplicator;
use crate::log::Logger;
use crate::rcl::{Node, Subscription};

/// The policy for a publisher whose QoS differs from the input's default.
#[derive(Clone, Copy, PartialEq)]
pub enum QosMismatch {
    /// Add a subscription with that QoS.
    Subscribe,
    /// Only warn if it is incompatible. Subscribing would replay old, latched messages, and could repeat others.
    Warn,
}

/// No single QoS receives from every publisher, so an input may hold several subscriptions.
pub struct Input {
    node: Rc<Node>,
    topic: String,
    resolved_topic: String,
    type_name: &'static str,
    default_qos: QosProfile,
    on_mismatch: QosMismatch,
    subscriptions: Vec<(QosProfile, Subscription)>,
    deduplicator: Deduplicator,
    logged_warnings: HashSet<String>,
}

impl Input {
    pub fn create(
        node: &Rc<Node>,
        topic: &str,
        type_name: &'static str,
        default_qos: QosProfile,
        on_mismatch: QosMismatch,
    ) -> Result<Self> {
        let mut input = Self {
            node: node.clone(),
            topic: topic.into(),
            resolved_topic: node.resolve_name(topic)?,
            type_name,
            default_qos: default_qos.clone(),
            on_mismatch,
            subscriptions: Vec::new(),
            deduplicator: Deduplicator::default(),
            logged_warnings: HashSet::new(),
        };
        input.add_subscription(default_qos)?;
        Ok(input)
    }

    /// An inactive input has no subscription, so that the middleware does no work for it.
    pub fn set_active(&mut self, is_active: bool) -> Result<()> {
        if is_active {
            return self.add_subscription(self.default_qos.clone());
        }
        (self.subscriptions, self.deduplicator) = Default::default();
        Ok(())
    }

    pub fn resolved_topic(&self) -> &str {
        &self.resolved_topic
    }

    /// Takes up to `max_count` messages from each subscription, and calls `handler` once for each distinct message,
    /// with the resolved topic, the CDR bytes and the source timestamp.
    pub fn take_messages(
        &mut self,
        max_count: usize,
        mut handler: impl FnMut(&str, &[u8], Option<Time>) -> Result<()>,
    ) -> Result<()> {
        let topic = &self.resolved_topic;
        for _ in 0..max_count {
            let mut is_drained = true;
            for (index, (_, subscription)) in self.subscriptions.iter_mut().enumerate() {
                let Some((bytes, sent_at)) = subscription.take_message().with_context(|| topic.clone())? else {
                    continue;
                };
                is_drained = false;
                if self.deduplicator.insert_message(index, bytes) {
                    handler(topic, bytes, sent_at).with_context(|| topic.clone())?;
                }
            }
            if is_drained {
                break;
            }
        }
        Ok(())
    }

    /// Adapts to the topic's publishers, and warns once about incompatible ones. Returns the number of publishers with
    /// the expected message type.
    pub fn match_publishers(&mut self, logger: &Logger) -> Result<usize> {
        let publishers = self.node.list_publishers(&self.resolved_topic)?;
        for publisher in &publishers {
            let (topic, expected_type) = (&self.resolved_topic, self.type_name);
            let warning = if publisher.type_name != expected_type {
                format!("{topic} has a publisher of {}, expected {expected_type}", publisher.type_name)
            } else if self.on_mismatch == QosMismatch::Subscribe {
                let qos = self.default_qos.clone();
                let qos = if publisher.is_best_effort { qos.best_effort() } else { qos.reliable() };
                self.add_subscription(if publisher.is_transient_local {
                    qos.transient_local()
                } else {
                    qos.volatile()
                })?;
                continue;
            } else if publisher.is_best_effort && self.default_qos.reliability == ReliabilityPolicy::Reliable {
                format!("{topic} has a best-effort publisher, whose messages are not received; make it reliable")
            } else {
                continue;
            };
            if self.logged_warnings.insert(warning.clone()) {
                logger.log_message(Severity::Warning, &warning);
            }
        }
        Ok(publishers.iter().filter(|publisher| publisher.type_name == self.type_name).count())
    }

    fn add_subscription(&mut self, qos: QosProfile) -> Result<()> {
        if self.subscriptions.iter().all(|(existing_qos, _)| *existing_qos != qos) {
            let subscription = Subscription::create(&self.node, &self.topic, self.type_name, qos.clone())?;
            self.subscriptions.push((qos, subscription));
        }
        Ok(())
    }
}
