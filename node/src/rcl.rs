//! A single-threaded wrapper of the rcl calls that the node needs. It holds all of this crate's `unsafe`.
//!
//! r2r supplies the bindings and the message types, but its `Node` (0.9.7) cannot be used:
//! - It discards source timestamps, which order a stop against the commands of other channels.
//! - `get_topic_names_and_types` reads out of bounds if a topic has two types.
//! - It panics if a parameter client has gone, on an unknown rcl error code, and on a peer's unnormalised QoS duration.
//! - It hides its rcl handle, which `/rosout`, name resolution and wildcard parameters need.
//!
//! # Safety
//!
//! Every `unsafe` block relies on these invariants:
//! - Each rcl handle is a leaked box, so its address is stable and stays valid.
//! - A subscription finalises its own handle, and `Node::drop` the others. Each endpoint holds an `Rc<Node>`, so no
//!   handle is used afterwards.
//! - No type here is `Send`, except [`Waker`], whose guard condition is never finalised.
#![allow(unsafe_code)]

mod endpoints;
mod queries;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use endpoints::{Client, Publisher, Request, Service, Subscription};
use r2r_rcl::*;

// r2r_rcl has no bindings for rcl/logging_rosout.h.
unsafe extern "C" {
    fn rcl_logging_rosout_init_publisher_for_node(node: *mut rcl_node_t) -> rcl_ret_t;
    fn rcl_logging_rosout_fini_publisher_for_node(node: *mut rcl_node_t) -> rcl_ret_t;
}

pub struct Node {
    context: *mut rcl_context_t,
    handle: *mut rcl_node_t,
    wait_set: *mut rcl_wait_set_t,
    waker: Waker,
    owns_rosout: bool,
    publishers: RefCell<Vec<*mut rcl_publisher_t>>,
    subscriptions: RefCell<Vec<*mut rcl_subscription_t>>,
    services: RefCell<Vec<*mut rcl_service_t>>,
    clients: RefCell<Vec<*mut rcl_client_t>>,
}

impl Node {
    /// Initialises rcl from the process's arguments, and creates its only node.
    pub fn create(name: &CStr) -> Result<Rc<Self>> {
        let arguments: Vec<_> = std::env::args_os().map(|argument| CString::new(argument.into_vec())).collect();
        let arguments = arguments.into_iter().collect::<Result<Vec<_>, _>>()?;
        let argv: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
        // SAFETY: each handle is zero-initialised before its `init`. rcl copies `argv` and the options.
        unsafe {
            let allocator = rcutils_get_default_allocator();
            let context = leak_handle(rcl_get_zero_initialized_context());
            let mut options = rcl_get_zero_initialized_init_options();
            check_status(rcl_init_options_init(&mut options, allocator))?;
            check_status(rcl_init(argv.len().try_into()?, argv.as_ptr(), &options, context))?;
            check_status(rcl_init_options_fini(&mut options))?;
            check_status(rcl_logging_configure(&(*context).global_arguments, &allocator))?;

            let handle = leak_handle(rcl_get_zero_initialized_node());
            check_status(rcl_node_init(handle, name.as_ptr(), c"".as_ptr(), context, &rcl_node_get_default_options()))?;
            // Before Jazzy, `rcl_node_init` creates this publisher.
            let owns_rosout = rcl_logging_rosout_enabled() && !matches!(r2r::ROS_DISTRO, "humble" | "iron");
            if owns_rosout {
                check_status(rcl_logging_rosout_init_publisher_for_node(handle))?;
            }

            let waker = Waker(leak_handle(rcl_get_zero_initialized_guard_condition()));
            check_status(rcl_guard_condition_init(waker.0, context, rcl_guard_condition_get_default_options()))?;
            let wait_set = leak_handle(rcl_get_zero_initialized_wait_set());
            check_status(rcl_wait_set_init(wait_set, 0, 1, 0, 0, 0, 0, context, allocator))?;
            let (publishers, subscriptions, services, clients) = Default::default();
            Ok(Rc::new(Self {
                context,
                handle,
                wait_set,
                waker,
                owns_rosout,
                publishers,
                subscriptions,
                services,
                clients,
            }))
        }
    }

    pub fn get_waker(&self) -> Waker {
        self.waker
    }

    /// Blocks until an endpoint has unread data, the [`Waker`] is triggered, or `timeout` has passed.
    pub fn wait_for_data(&self, timeout: Duration) -> Result<()> {
        let (subscriptions, services) = (self.subscriptions.borrow(), self.services.borrow());
        let (clients, wait_set) = (self.clients.borrow(), self.wait_set);
        // SAFETY: resizing clears the wait set, and allocates capacity for exactly the handles that are then added.
        let status = unsafe {
            check_status(rcl_wait_set_resize(wait_set, subscriptions.len(), 1, 0, clients.len(), services.len(), 0))?;
            check_status(rcl_wait_set_add_guard_condition(wait_set, self.waker.0, null_mut()))?;
            for &subscription in subscriptions.iter() {
                check_status(rcl_wait_set_add_subscription(wait_set, subscription, null_mut()))?;
            }
            for &service in services.iter() {
                check_status(rcl_wait_set_add_service(wait_set, service, null_mut()))?;
            }
            for &client in clients.iter() {
                check_status(rcl_wait_set_add_client(wait_set, client, null_mut()))?;
            }
            rcl_wait(wait_set, timeout.as_nanos().try_into()?)
        };
        check_data_available(status, RCL_RET_TIMEOUT).map(drop).context("rcl_wait failed")
    }
}

impl Drop for Node {
    /// Removes the node from the ROS graph at once. The process is about to exit, so errors are ignored.
    fn drop(&mut self) {
        // SAFETY: no endpoint is left to use these handles, and the node is finalised last.
        unsafe {
            rcl_wait_set_fini(self.wait_set);
            for handle in self.services.take() {
                rcl_service_fini(handle, self.handle);
            }
            for handle in self.clients.take() {
                rcl_client_fini(handle, self.handle);
            }
            for handle in self.publishers.take() {
                rcl_publisher_fini(handle, self.handle);
            }
            if self.owns_rosout {
                rcl_logging_rosout_fini_publisher_for_node(self.handle);
            }
            rcl_node_fini(self.handle);
        }
    }
}

/// Interrupts [`Node::wait_for_data`] from any thread.
#[derive(Clone, Copy)]
pub struct Waker(*mut rcl_guard_condition_t);

// SAFETY: a guard condition exists to be triggered from other threads, and this one is never finalised.
unsafe impl Send for Waker {}
// SAFETY: as for `Send`.
unsafe impl Sync for Waker {}

impl Waker {
    pub fn wake(self) {
        // SAFETY: the guard condition is valid, which is also the only condition for success.
        unsafe { rcl_trigger_guard_condition(self.0) };
    }
}

fn leak_handle<T>(handle: T) -> *mut T {
    Box::into_raw(Box::new(handle))
}

/// Converts an rcl return code, and resets this thread's error state.
fn check_status(status: rcl_ret_t) -> Result<()> {
    if status != RCL_RET_OK as rcl_ret_t {
        // SAFETY: the error state is thread-local, and its message is NUL-terminated.
        let message = unsafe {
            let message = copy_string((*rcutils_get_error_state()).message.as_ptr());
            rcutils_reset_error();
            message
        };
        bail!("{} (rcl error {status})", message.trim());
    }
    Ok(())
}

/// Like [`check_status`], but returns false for `no_data_status`.
fn check_data_available(status: rcl_ret_t, no_data_status: u32) -> Result<bool> {
    if status == no_data_status as rcl_ret_t { Ok(false) } else { check_status(status).map(|()| true) }
}

/// # Safety
///
/// `string` must be null or NUL-terminated.
unsafe fn copy_string(string: *const c_char) -> String {
    // SAFETY: guaranteed by the caller.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// # Safety
///
/// `data` must be null, or point to `length` elements that outlive the slice.
unsafe fn borrow_slice<'a, T>(data: *const T, length: usize) -> &'a [T] {
    // SAFETY: guaranteed by the caller.
    if data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(data, length) } }
}
