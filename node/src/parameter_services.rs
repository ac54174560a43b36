//! The six parameter services and `/parameter_events`, as rclcpp serves them.

use std::rc::Rc;

use anyhow::Result;
use r2r::WrappedTypesupport;
use r2r::rcl_interfaces::msg::{
    ListParametersResult, Parameter, ParameterDescriptor, ParameterEvent, ParameterValue, SetParametersResult,
};
use r2r::rcl_interfaces::srv::{
    DescribeParameters, GetParameterTypes, GetParameters, ListParameters, SetParameters, SetParametersAtomically,
};

use crate::clock::Clock;
use crate::parameters::{NodeParameters, convert_to_json};
use crate::qos;
use crate::rcl::{Node, Publisher, Service};
use crate::shell::Engine;

type Entry = (ParameterDescriptor, ParameterValue);

/// The declared parameters, and the publisher of their changes.
struct ParameterStore {
    entries: Vec<Entry>,
    use_sim_time: bool,
    node_name: String,
    events: Publisher,
    clock: Clock,
}

pub struct ParameterServices {
    store: ParameterStore,
    list: Service<ListParameters::Service>,
    describe: Service<DescribeParameters::Service>,
    get: Service<GetParameters::Service>,
    get_types: Service<GetParameterTypes::Service>,
    set: Service<SetParameters::Service>,
    set_atomically: Service<SetParametersAtomically::Service>,
}

impl ParameterServices {
    /// Also publishes the event that declares the parameters.
    pub fn create(node: &Rc<Node>, parameters: &NodeParameters, clock: Clock) -> Result<Self> {
        let store = ParameterStore {
            entries: parameters.describe_parameters(),
            use_sim_time: parameters.use_sim_time,
            node_name: node.get_full_name(),
            events: Publisher::create::<ParameterEvent>(node, "/parameter_events", qos::PARAMETER_EVENTS)?,
            clock,
        };
        let new_parameters = store.entries.iter().map(to_parameter).collect();
        store.publish_event(ParameterEvent { new_parameters, ..Default::default() })?;
        Ok(Self {
            store,
            list: Service::create(node, "~/list_parameters", qos::SERVICES)?,
            describe: Service::create(node, "~/describe_parameters", qos::SERVICES)?,
            get: Service::create(node, "~/get_parameters", qos::SERVICES)?,
            get_types: Service::create(node, "~/get_parameter_types", qos::SERVICES)?,
            set: Service::create(node, "~/set_parameters", qos::SERVICES)?,
            set_atomically: Service::create(node, "~/set_parameters_atomically", qos::SERVICES)?,
        })
    }

    /// Handles one request of each service, and returns the first error.
    pub fn handle_requests(&mut self, engine: &Engine) -> Result<()> {
        let store = &mut self.store;
        let results = [
            self.list.handle_request(|request| Ok(ListParameters::Response { result: store.list_names(request) })),
            self.describe.handle_request(|request| {
                let descriptors = store.map_entries(&request.names, |(descriptor, _)| descriptor.clone());
                Ok(DescribeParameters::Response { descriptors })
            }),
            self.get.handle_request(|request| {
                Ok(GetParameters::Response { values: store.map_entries(&request.names, |(_, value)| value.clone()) })
            }),
            self.get_types.handle_request(|request| {
                Ok(GetParameterTypes::Response { types: store.map_entries(&request.names, |(_, value)| value.type_) })
            }),
            self.set.handle_request(|request| {
                let results = request.parameters.chunks(1).map(|change| store.set_parameters(change, engine));
                Ok(SetParameters::Response { results: results.collect::<Result<_>>()? })
            }),
            self.set_atomically.handle_request(|request| {
                Ok(SetParametersAtomically::Response { result: store.set_parameters(&request.parameters, engine)? })
            }),
        ];
        results.into_iter().collect()
    }
}

impl ParameterStore {
    /// No name has a dot, so a prefix selects only the name that equals it, and the depth has no effect.
    fn list_names(&self, request: &ListParameters::Request) -> ListParametersResult {
        let names = self.entries.iter().map(|(descriptor, _)| descriptor.name.clone());
        let names = names.filter(|name| request.prefixes.is_empty() || request.prefixes.contains(name));
        ListParametersResult { names: names.collect(), prefixes: Vec::new() }
    }

    /// As in rclcpp, the result is empty if any of `names` is undeclared.
    fn map_entries<T>(&self, names: &[String], convert: impl Fn(&Entry) -> T) -> Vec<T> {
        names.iter().map(|name| self.find_entry(name).map(&convert)).collect::<Option<_>>().unwrap_or_default()
    }

    /// One transaction, for both `set` services.
    fn set_parameters(&mut self, changes: &[Parameter], engine: &Engine) -> Result<SetParametersResult> {
        let values = changes.iter().map(|Parameter { name, value }| (name.clone(), convert_to_json(value)));
        let reason = match changes.iter().find(|change| self.find_entry(&change.name).is_none()) {
            Some(Parameter { name, .. }) => {
                Some(format!("parameter '{name}' cannot be set because it was not declared"))
            }
            None => engine.set_parameters(values).err().map(|error| error.to_string()),
        };
        if reason.is_none() {
            let engine = engine.get_parameters().as_ref().clone();
            self.entries = NodeParameters { engine, use_sim_time: self.use_sim_time }.describe_parameters();
            let changed_entries = changes.iter().filter_map(|change| self.find_entry(&change.name));
            let changed_parameters = changed_entries.map(to_parameter).collect();
            self.publish_event(ParameterEvent { changed_parameters, ..Default::default() })?;
        }
        Ok(SetParametersResult { successful: reason.is_none(), reason: reason.unwrap_or_default() })
    }

    fn publish_event(&self, event: ParameterEvent) -> Result<()> {
        let event = ParameterEvent { stamp: self.clock.get_r2r_stamp(), node: self.node_name.clone(), ..event };
        self.events.publish(&event.to_serialized_bytes()?)
    }

    fn find_entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|(descriptor, _)| descriptor.name == name)
    }
}

fn to_parameter((descriptor, value): &Entry) -> Parameter {
    Parameter { name: descriptor.name.clone(), value: value.clone() }
}
