//! The services and events of a managed node, as rclcpp_lifecycle serves them. No transition can fail.

use std::rc::Rc;

use anyhow::Result;
use r2r::WrappedTypesupport;
use r2r::lifecycle_msgs::msg::{State, Transition, TransitionDescription, TransitionEvent};
use r2r::lifecycle_msgs::srv::{ChangeState, GetAvailableStates, GetAvailableTransitions, GetState};

use crate::bond::Bond;
use crate::qos;
use crate::rcl::{Node, Publisher, Service};

/// The id and the label of a state or a transition, from `lifecycle_msgs`.
type Key = (u8, &'static str);

const UNCONFIGURED: Key = (1, "unconfigured");
const INACTIVE: Key = (2, "inactive");
const ACTIVE: Key = (3, "active");
const FINALIZED: Key = (4, "finalized");
const SHUTTING_DOWN: Key = (12, "shuttingdown");

/// A transition between primary states: `transition` leads to `intermediate`, and `success_id` from there to `goal`.
struct Edge {
    start: Key,
    transition: Key,
    intermediate: Key,
    success_id: u8,
    goal: Key,
}

const EDGES: [Edge; 7] = [
    Edge::new(UNCONFIGURED, (1, "configure"), (10, "configuring"), 10, INACTIVE),
    Edge::new(INACTIVE, (2, "cleanup"), (11, "cleaningup"), 20, UNCONFIGURED),
    Edge::new(INACTIVE, (3, "activate"), (13, "activating"), 30, ACTIVE),
    Edge::new(ACTIVE, (4, "deactivate"), (14, "deactivating"), 40, INACTIVE),
    Edge::new(UNCONFIGURED, (5, "shutdown"), SHUTTING_DOWN, 50, FINALIZED),
    Edge::new(INACTIVE, (6, "shutdown"), SHUTTING_DOWN, 50, FINALIZED),
    Edge::new(ACTIVE, (7, "shutdown"), SHUTTING_DOWN, 50, FINALIZED),
];

impl Edge {
    const fn new(start: Key, transition: Key, intermediate: Key, success_id: u8, goal: Key) -> Self {
        Self { start, transition, intermediate, success_id, goal }
    }

    fn describe_transition_phases(&self) -> [TransitionDescription; 2] {
        let success = (self.success_id, "transition_success");
        [(self.start, self.transition, self.intermediate), (self.intermediate, success, self.goal)].map(
            |(start, (id, label), goal)| TransitionDescription {
                transition: Transition { id, label: label.into() },
                start_state: convert_state(start),
                goal_state: convert_state(goal),
            },
        )
    }
}

pub struct Lifecycle {
    state: Key,
    change_state: Service<ChangeState::Service>,
    get_state: Service<GetState::Service>,
    get_states: Service<GetAvailableStates::Service>,
    get_transitions: Service<GetAvailableTransitions::Service>,
    get_graph: Service<GetAvailableTransitions::Service>,
    events: Publisher,
    pub bond: Bond,
}

impl Lifecycle {
    pub fn create(node: &Rc<Node>, is_active: bool) -> Result<Self> {
        Ok(Self {
            state: if is_active { ACTIVE } else { UNCONFIGURED },
            events: Publisher::create::<TransitionEvent>(node, "~/transition_event", qos::STANDARD)?,
            bond: Bond::create(node)?,
            change_state: Service::create(node, "~/change_state", qos::SERVICES)?,
            get_states: Service::create(node, "~/get_available_states", qos::SERVICES)?,
            get_transitions: Service::create(node, "~/get_available_transitions", qos::SERVICES)?,
            get_graph: Service::create(node, "~/get_transition_graph", qos::SERVICES)?,
            get_state: Service::create(node, "~/get_state", qos::SERVICES)?,
        })
    }

    pub fn is_active(&self) -> bool {
        self.state == ACTIVE
    }

    /// Handles one request of each service. A change of [`Self::is_active`] calls `set_active` before its response.
    pub fn handle_requests(&mut self, set_active: impl FnOnce(bool)) -> Result<()> {
        let results = [
            self.handle_change_request(set_active),
            self.get_state.handle_request(|_| Ok(GetState::Response { current_state: convert_state(self.state) })),
            self.get_states.handle_request(|_| {
                let mut states: Vec<Key> = EDGES.iter().flat_map(|edge| [edge.intermediate, edge.goal]).collect();
                states.sort_unstable();
                states.dedup();
                Ok(GetAvailableStates::Response { available_states: states.into_iter().map(convert_state).collect() })
            }),
            self.get_transitions.handle_request(|_| {
                let descriptions = self.list_edges().map(Edge::describe_transition_phases).map(|[first, _]| first);
                Ok(GetAvailableTransitions::Response { available_transitions: descriptions.collect() })
            }),
            self.get_graph.handle_request(|_| {
                let mut descriptions: Vec<_> = EDGES.iter().flat_map(Edge::describe_transition_phases).collect();
                descriptions.sort_by_key(|description| description.transition.id);
                descriptions.dedup();
                Ok(GetAvailableTransitions::Response { available_transitions: descriptions })
            }),
        ];
        results.into_iter().collect()
    }

    /// A request names its transition by label or, without one, by id.
    fn handle_change_request(&mut self, set_active: impl FnOnce(bool)) -> Result<()> {
        let Some(request) = self.change_state.take_request()? else { return Ok(()) };
        let Transition { id, label } = &request.message.transition;
        let is_requested =
            |edge: &&Edge| if label.is_empty() { edge.transition.0 == *id } else { edge.transition.1 == label };
        let edge = self.list_edges().find(is_requested);
        if let Some(edge) = edge {
            self.state = edge.goal;
            if [edge.start, edge.goal].contains(&ACTIVE) {
                set_active(self.is_active());
                self.bond.set_active(self.is_active())?;
            }
            for TransitionDescription { transition, start_state, goal_state } in edge.describe_transition_phases() {
                // The time field differs between distributions, and rclcpp leaves it at zero up to Jazzy.
                let event = TransitionEvent { transition, start_state, goal_state, ..Default::default() };
                self.events.publish(&event.to_serialized_bytes()?)?;
            }
        }
        self.change_state.send_response(request, &ChangeState::Response { success: edge.is_some() })
    }

    fn list_edges(&self) -> impl Iterator<Item = &'static Edge> + use<> {
        let state = self.state;
        EDGES.iter().filter(move |edge| edge.start == state)
    }
}

fn convert_state((id, label): Key) -> State {
    State { id, label: label.into() }
}
