//! Names, the ROS graph and parameter overrides, copied out of rcl's structures.

use std::ffi::CString;
use std::ptr::null_mut;

use anyhow::{Context, Result};
use groundcap_formats::ParameterSection;
use r2r_rcl::rmw_qos_durability_policy_e::RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL;
use r2r_rcl::rmw_qos_reliability_policy_e::RMW_QOS_POLICY_RELIABILITY_BEST_EFFORT;
use r2r_rcl::*;
use serde_json::{Value, json};

use super::{Node, borrow_slice, check_status, copy_string};

pub struct PublisherInfo {
    pub type_name: String,
    pub is_best_effort: bool,
    pub is_transient_local: bool,
}

impl Node {
    /// Returns the fully qualified name, after remapping.
    pub fn get_full_name(&self) -> String {
        // SAFETY: the node owns the string.
        unsafe { copy_string(rcl_node_get_fully_qualified_name(self.handle)) }
    }

    pub fn get_logger_name(&self) -> String {
        // SAFETY: the node owns the string.
        unsafe { copy_string(rcl_node_get_logger_name(self.handle)) }
    }

    /// Expands and remaps the name of a topic or an action.
    pub fn resolve_name(&self, name: &str) -> Result<String> {
        let (input, mut output) = (CString::new(name)?, null_mut());
        // SAFETY: on success `output` is a string from `allocator`, which is freed once, after it is copied.
        unsafe {
            let allocator = rcutils_get_default_allocator();
            check_status(rcl_node_resolve_name(self.handle, input.as_ptr(), allocator, false, false, &mut output))
                .with_context(|| format!("invalid topic name {name:?}"))?;
            let resolved = copy_string(output);
            allocator.deallocate.inspect(|deallocate| deallocate(output.cast(), allocator.state));
            Ok(resolved)
        }
    }

    pub fn list_topics(&self) -> Result<Vec<String>> {
        // SAFETY: rcl fills the zero-initialised table, which is finalised after it is copied.
        unsafe {
            let (mut table, mut allocator) =
                (rmw_get_zero_initialized_names_and_types(), rcutils_get_default_allocator());
            check_status(rcl_get_topic_names_and_types(self.handle, &mut allocator, false, &mut table))?;
            let topics = copy_strings(&table.names);
            check_status(rcl_names_and_types_fini(&mut table))?;
            Ok(topics)
        }
    }

    pub fn list_publishers(&self, resolved_topic: &str) -> Result<Vec<PublisherInfo>> {
        let topic = CString::new(resolved_topic)?;
        // SAFETY: rcl fills the zero-initialised array, which is finalised after it is copied.
        unsafe {
            let mut array = rmw_get_zero_initialized_topic_endpoint_info_array();
            let mut allocator = rcutils_get_default_allocator();
            check_status(rcl_get_publishers_info_by_topic(
                self.handle,
                &mut allocator,
                topic.as_ptr(),
                false,
                &mut array,
            ))?;
            let publishers = borrow_slice(array.info_array, array.size).iter().map(|info| PublisherInfo {
                type_name: copy_string(info.topic_type),
                is_best_effort: info.qos_profile.reliability == RMW_QOS_POLICY_RELIABILITY_BEST_EFFORT,
                is_transient_local: info.qos_profile.durability == RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL,
            });
            let publishers = publishers.collect();
            check_status(rmw_topic_endpoint_info_array_fini(&mut array, &mut allocator))?;
            Ok(publishers)
        }
    }

    /// Returns the values of every `-p` and `--params-file`, for all nodes, in rcl's order.
    pub fn get_parameter_overrides(&self) -> Result<Vec<ParameterSection>> {
        let mut table = null_mut();
        // SAFETY: rcl gives null or a copy of its table, whose parallel arrays have the lengths that it states.
        unsafe {
            check_status(rcl_arguments_get_param_overrides(&(*self.context).global_arguments, &mut table))?;
            let Some(&rcl_params_t { node_names, params, num_nodes, .. }) = table.as_ref() else {
                return Ok(Vec::new());
            };
            let mut sections = Vec::new();
            for (&pattern, section) in borrow_slice(node_names, num_nodes).iter().zip(borrow_slice(params, num_nodes)) {
                let names = borrow_slice(section.parameter_names, section.num_params);
                let pairs = names.iter().zip(borrow_slice(section.parameter_values, section.num_params));
                let values = pairs.filter_map(|(&name, value)| Some((copy_string(name), copy_variant(value)?)));
                sections.push(ParameterSection { node_pattern: copy_string(pattern), values: values.collect() });
            }
            rcl_yaml_node_struct_fini(table);
            Ok(sections)
        }
    }
}

/// # Safety
///
/// `array` must come from rcl.
unsafe fn copy_strings(array: &rcutils_string_array_t) -> Vec<String> {
    // SAFETY: guaranteed by the caller.
    unsafe { borrow_slice(array.data, array.size).iter().map(|&string| copy_string(string)).collect() }
}

/// Returns `None` for an empty list, which rcl reads as no value.
///
/// # Safety
///
/// `variant` must come from rcl, which sets at most one of its pointers.
unsafe fn copy_variant(variant: &rcl_variant_t) -> Option<Value> {
    // SAFETY: guaranteed by the caller.
    let alternatives = unsafe {
        [
            variant.bool_value.as_ref().map(|value| json!(value)),
            variant.integer_value.as_ref().map(|value| json!(value)),
            variant.double_value.as_ref().map(|value| json!(value)),
            (!variant.string_value.is_null()).then(|| json!(copy_string(variant.string_value))),
            variant.bool_array_value.as_ref().map(|array| json!(borrow_slice(array.values, array.size))),
            variant.integer_array_value.as_ref().map(|array| json!(borrow_slice(array.values, array.size))),
            variant.double_array_value.as_ref().map(|array| json!(borrow_slice(array.values, array.size))),
            variant.string_array_value.as_ref().map(|array| json!(copy_strings(array))),
        ]
    };
    alternatives.into_iter().flatten().next()
}
