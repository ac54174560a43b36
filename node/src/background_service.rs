//! A service whose blocking handler runs on a dedicated thread, so that it cannot delay a stop.

use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};
use r2r::WrappedServiceTypeSupport;

use crate::qos;
use crate::rcl::{Node, Request, Service};

pub struct BackgroundService<S: WrappedServiceTypeSupport> {
    service: Service<S>,
    requests: Sender<Request<S>>,
    responses: Receiver<(Request<S>, Result<S::Response>)>,
}

impl<S: WrappedServiceTypeSupport<Request: Send, Response: Send> + 'static> BackgroundService<S> {
    pub fn create(
        node: &Rc<Node>,
        name: &str,
        handler: impl Fn(&S::Request) -> Result<S::Response> + Send + 'static,
    ) -> Result<Self> {
        let (requests, request_receiver) = mpsc::channel::<Request<S>>();
        let ((response_sender, responses), waker) = (mpsc::channel(), node.get_waker());
        std::thread::Builder::new().name(name.into()).spawn(move || {
            for request in request_receiver {
                let response = handler(&request.message);
                // The receiver is dropped only at shutdown.
                if response_sender.send((request, response)).is_ok() {
                    waker.wake();
                }
            }
        })?;
        Ok(Self { service: Service::create(node, name, qos::SERVICES)?, requests, responses })
    }

    /// Passes the next request to the thread, and sends the responses that are ready.
    pub fn handle_requests(&self) -> Result<()> {
        if let Some(request) = self.service.take_request()? {
            self.requests.send(request).ok().context("a service's thread panicked")?;
        }
        self.responses.try_iter().try_for_each(|(request, response)| self.service.send_response(request, &response?))
    }
}
