//! Changes to a running engine: its parameters, and whether it is active.

use std::sync::Arc;

use groundcap_scene::Grounder;
use serde_json::Value;

use super::{Engine, Host, Output, lock};
use crate::{ParameterError, Parameters};

impl<G: Grounder, H: Host> Engine<G, H> {
    pub fn get_parameters(&self) -> Arc<Parameters> {
        lock(&self.parameters).clone()
    }

    /// Applies all of `changes`, or none. Only those in [`Parameters::DYNAMIC_NAMES`] can change.
    pub fn set_parameters(&self, changes: impl IntoIterator<Item = (String, Value)>) -> Result<(), ParameterError> {
        let mut state = lock(&self.state);
        let previous = self.get_parameters();
        let mut parameters = Parameters::clone(&previous);
        for (name, value) in changes {
            if !Parameters::DYNAMIC_NAMES.contains(&name.as_str()) {
                return Err(ParameterError::ReadOnly(name));
            }
            parameters.set(&name, value)?;
        }
        parameters.validate()?;
        let get_map_parameters = |parameters: &Parameters| {
            let Parameters { min_object_score, check_up_axis, robot_radius, robot_height, .. } = *parameters;
            (min_object_score, check_up_axis, robot_radius, robot_height)
        };
        state.is_rebuild_requested |= get_map_parameters(&parameters) != get_map_parameters(&previous);
        *lock(&self.parameters) = Arc::new(parameters);
        self.state_changed.notify_all();
        Ok(())
    }

    /// An inactive engine keeps its map, builds no new one, and answers every command but a stop with an error.
    /// Deactivating it cancels its own navigation goal.
    pub fn set_active(&self, is_active: bool) {
        let state = &mut *lock(&self.state);
        state.is_active = is_active;
        if !is_active {
            state.commands.invalidate_motion_commands(state.health.commands.count);
            state.pointing = Default::default();
            let destination_name = state.navigation.get_destination_name().map(String::from);
            if let Some(name) = destination_name.filter(|_| state.navigation.cancel_mission()) {
                self.host.publish(Output::CancelNavigation);
                self.publish_reply(format!("I did not reach {name}, as I was deactivated."));
            }
        }
        self.state_changed.notify_all();
    }
}
