//! Publishers, subscriptions, services and clients. All `take` methods are non-blocking.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;

use anyhow::{Context, Result};
use groundcap_scene::messages::Time;
use r2r::{NativeMsg, QosProfile, WrappedNativeMsgUntyped, WrappedServiceTypeSupport, WrappedTypesupport};
use r2r_rcl::*;

use super::{Node, borrow_slice, check_data_available, check_status, leak_handle};

/// A publisher of CDR bytes.
pub struct Publisher {
    _node: Rc<Node>,
    handle: *mut rcl_publisher_t,
    topic: String,
}

impl Publisher {
    pub fn create<M: WrappedTypesupport>(node: &Rc<Node>, topic: &str, qos: QosProfile) -> Result<Self> {
        Self::create_with_type_support(node, topic, M::get_ts(), qos)
    }

    pub fn create_by_type_name(node: &Rc<Node>, topic: &str, type_name: &str, qos: QosProfile) -> Result<Self> {
        Self::create_with_type_support(node, topic, WrappedNativeMsgUntyped::new_from(type_name)?.ts, qos)
    }

    fn create_with_type_support(
        node: &Rc<Node>,
        topic: &str,
        type_support: &'static rosidl_message_type_support_t,
        qos: QosProfile,
    ) -> Result<Self> {
        let name = CString::new(topic)?;
        // SAFETY: the type support is static, and rcl copies the name and the options.
        let (status, handle) = unsafe {
            let handle = leak_handle(rcl_get_zero_initialized_publisher());
            let options = rcl_publisher_options_t { qos: qos.into(), ..rcl_publisher_get_default_options() };
            (rcl_publisher_init(handle, node.handle, type_support, name.as_ptr(), &options), handle)
        };
        check_status(status).with_context(|| format!("cannot create the topic {topic:?}"))?;
        node.publishers.borrow_mut().push(handle);
        Ok(Self { _node: node.clone(), handle, topic: topic.into() })
    }

    pub fn publish(&self, cdr: &[u8]) -> Result<()> {
        // SAFETY: rcl only reads the buffer, during the call.
        let status = unsafe {
            let message = rcl_serialized_message_t {
                buffer: cdr.as_ptr().cast_mut(),
                buffer_length: cdr.len(),
                buffer_capacity: cdr.len(),
                allocator: rcutils_get_default_allocator(),
            };
            rcl_publish_serialized_message(self.handle, &message, null_mut())
        };
        check_status(status).with_context(|| format!("cannot publish on {}", self.topic))
    }
}

/// A subscription to CDR bytes.
pub struct Subscription {
    node: Rc<Node>,
    handle: *mut rcl_subscription_t,
    /// The receive buffer, which is reused for every message and resized by rmw.
    buffer: rcl_serialized_message_t,
}

impl Subscription {
    pub fn create(node: &Rc<Node>, topic: &str, type_name: &str, qos: QosProfile) -> Result<Self> {
        let (name, type_support) = (CString::new(topic)?, WrappedNativeMsgUntyped::new_from(type_name)?.ts);
        // SAFETY: the type support is static, and rcl copies the name and the options.
        let (status, handle, buffer) = unsafe {
            let mut buffer = rcutils_get_zero_initialized_uint8_array();
            check_status(rcutils_uint8_array_init(&mut buffer, 0, &rcutils_get_default_allocator()))?;
            let handle = leak_handle(rcl_get_zero_initialized_subscription());
            let options = rcl_subscription_options_t { qos: qos.into(), ..rcl_subscription_get_default_options() };
            (rcl_subscription_init(handle, node.handle, type_support, name.as_ptr(), &options), handle, buffer)
        };
        check_status(status).with_context(|| format!("cannot subscribe to the topic {topic:?}"))?;
        node.subscriptions.borrow_mut().push(handle);
        Ok(Self { node: node.clone(), handle, buffer })
    }

    /// Returns the next message and its source timestamp.
    pub fn take_message(&mut self) -> Result<Option<(&[u8], Option<Time>)>> {
        let mut info = rmw_message_info_t::default();
        // SAFETY: rmw writes `buffer_length` bytes, which stay unchanged while `self` is borrowed.
        unsafe {
            let status = rcl_take_serialized_message(self.handle, &mut self.buffer, &mut info, null_mut());
            Ok(check_data_available(status, RCL_RET_SUBSCRIPTION_TAKE_FAILED)?.then(|| {
                (borrow_slice(self.buffer.buffer, self.buffer.buffer_length), convert_timestamp(info.source_timestamp))
            }))
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.node.subscriptions.borrow_mut().retain(|&handle| handle != self.handle);
        // SAFETY: the handle came from `leak_handle`, and the node has just released its copy. A wait set is cleared before
        // use.
        unsafe {
            rcl_subscription_fini(self.handle, self.node.handle);
            drop(Box::from_raw(self.handle));
            rcutils_uint8_array_fini(&mut self.buffer);
        }
    }
}

pub struct Service<S> {
    _node: Rc<Node>,
    handle: *mut rcl_service_t,
    name: String,
    service_type: PhantomData<S>,
}

pub struct Request<S: WrappedServiceTypeSupport> {
    pub message: S::Request,
    /// The source timestamp.
    pub sent_at: Option<Time>,
    id: rmw_request_id_t,
}

impl<S: WrappedServiceTypeSupport + 'static> Service<S> {
    pub fn create(node: &Rc<Node>, name: &str, qos: QosProfile) -> Result<Self> {
        let c_name = CString::new(name)?;
        // SAFETY: the type support is static, and rcl copies the name and the options.
        let (status, handle) = unsafe {
            let handle = leak_handle(rcl_get_zero_initialized_service());
            let options = rcl_service_options_t { qos: qos.into(), ..rcl_service_get_default_options() };
            (rcl_service_init(handle, node.handle, S::get_ts(), c_name.as_ptr(), &options), handle)
        };
        check_status(status).with_context(|| format!("cannot create the service {name:?}"))?;
        node.services.borrow_mut().push(handle);
        Ok(Self { _node: node.clone(), handle, name: name.into(), service_type: PhantomData })
    }

    pub fn take_request(&self) -> Result<Option<Request<S>>> {
        let message = NativeMsg::<S::Request>::new();
        // SAFETY: `message` has the service's request type, and the info holds only integers.
        let (status, info) = unsafe {
            let mut info: rmw_service_info_t = std::mem::zeroed();
            (rcl_take_request_with_info(self.handle, &mut info, message.msg.cast()), info)
        };
        let is_taken = check_data_available(status, RCL_RET_SERVICE_TAKE_FAILED);
        Ok(is_taken.with_context(|| format!("cannot read a request on {}", self.name))?.then(|| Request {
            message: S::Request::from_native(&message),
            sent_at: convert_timestamp(info.source_timestamp),
            id: info.request_id,
        }))
    }

    /// Fast DDS blocks for up to 100 ms, and then fails, if it has not discovered the client.
    pub fn send_response(&self, mut request: Request<S>, response: &S::Response) -> Result<()> {
        let response = NativeMsg::from(response);
        // SAFETY: `response` has the service's response type.
        let status = unsafe { rcl_send_response(self.handle, &mut request.id, response.msg.cast()) };
        check_status(status).with_context(|| format!("cannot respond on {}", self.name))
    }

    /// Responds to the next request, if there is one.
    pub fn handle_request(&self, handler: impl FnOnce(&S::Request) -> Result<S::Response>) -> Result<()> {
        let Some(request) = self.take_request()? else { return Ok(()) };
        let response = handler(&request.message)?;
        self.send_response(request, &response)
    }
}

pub struct Client<S> {
    node: Rc<Node>,
    handle: *mut rcl_client_t,
    service_type: PhantomData<S>,
}

impl<S: WrappedServiceTypeSupport + 'static> Client<S> {
    pub fn create(node: &Rc<Node>, name: &str, qos: QosProfile) -> Result<Self> {
        let c_name = CString::new(name)?;
        // SAFETY: the type support is static, and rcl copies the name and the options.
        let (status, handle) = unsafe {
            let handle = leak_handle(rcl_get_zero_initialized_client());
            let options = rcl_client_options_t { qos: qos.into(), ..rcl_client_get_default_options() };
            (rcl_client_init(handle, node.handle, S::get_ts(), c_name.as_ptr(), &options), handle)
        };
        check_status(status).with_context(|| format!("cannot create a client of {name:?}"))?;
        node.clients.borrow_mut().push(handle);
        Ok(Self { node: node.clone(), handle, service_type: PhantomData })
    }

    pub fn is_server_available(&self) -> Result<bool> {
        let mut is_available = false;
        // SAFETY: the client belongs to the node.
        check_status(unsafe { rcl_service_server_is_available(self.node.handle, self.handle, &mut is_available) })?;
        Ok(is_available)
    }

    /// Returns the request's sequence number.
    pub fn send_request(&self, request: &S::Request) -> Result<i64> {
        let (request, mut sequence_number) = (NativeMsg::from(request), 0);
        // SAFETY: `request` has the service's request type.
        check_status(unsafe { rcl_send_request(self.handle, request.msg.cast(), &mut sequence_number) })?;
        Ok(sequence_number)
    }

    /// Returns the next response, and the sequence number of its request.
    pub fn take_response(&self) -> Result<Option<(i64, S::Response)>> {
        let response = NativeMsg::<S::Response>::new();
        // SAFETY: `response` has the service's response type, and a request id holds only integers.
        let (status, request_id) = unsafe {
            let mut request_id: rmw_request_id_t = std::mem::zeroed();
            (rcl_take_response(self.handle, &mut request_id, response.msg.cast()), request_id)
        };
        let is_taken = check_data_available(status, RCL_RET_CLIENT_TAKE_FAILED)?;
        Ok(is_taken.then(|| (request_id.sequence_number, S::Response::from_native(&response))))
    }
}

/// Converts a source timestamp. `nanoseconds` is 0 if the middleware does not support them.
fn convert_timestamp(nanoseconds: i64) -> Option<Time> {
    (nanoseconds > 0).then(|| Time::from_nanos(nanoseconds))
}
