//! The services that query or change the map.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use groundcap_engine::{Command, RequestId, Source};
use groundcap_scene::messages::{Answer, Message, PoseStamped};
use r2r::WrappedTypesupport;
use r2r::groundcap_msgs::msg::ObjectArray;
use r2r::groundcap_msgs::srv::{Describe, GetObjectPoints, Ground, SetName};
use r2r::std_srvs::srv::Trigger;

use crate::background_service::BackgroundService;
use crate::qos;
use crate::rcl::{Node, Request, Service};
use crate::shell::{Engine, MAX_BATCH_SIZE};

/// Converts one of the engine's messages to r2r's type of the same name, as rcl's services take no CDR bytes.
pub fn convert_message<T: WrappedTypesupport>(message: &impl Message) -> Result<T> {
    Ok(T::from_serialized_bytes(&message.to_cdr()?)?)
}

pub struct Services {
    ground: Service<Ground::Service>,
    describe: Service<Describe::Service>,
    clear: Service<Trigger::Service>,
    get_object_points: BackgroundService<GetObjectPoints::Service>,
    set_name: BackgroundService<SetName::Service>,
    pending_requests: HashMap<RequestId, Request<Ground::Service>>,
}

impl Services {
    pub fn create(node: &Rc<Node>, engine: &Arc<Engine>) -> Result<Self> {
        let points_engine = Arc::clone(engine);
        let get_object_points = move |request: &GetObjectPoints::Request| {
            let points = points_engine.get_object_points(request.id);
            Ok(GetObjectPoints::Response {
                success: points.is_some(),
                points: convert_message(&points.unwrap_or_default())?,
            })
        };
        let names_engine = Arc::clone(engine);
        let set_name = move |SetName::Request { name, kind, object_id, pose }: &SetName::Request| {
            let pose = PoseStamped::from_cdr(&pose.to_serialized_bytes()?)?;
            let error = names_engine.set_name(name, kind, *object_id, &pose).err();
            Ok(SetName::Response {
                success: error.is_none(),
                message: error.map(|error| error.to_string()).unwrap_or_default(),
            })
        };
        Ok(Self {
            ground: Service::create(node, "~/ground", qos::SERVICES)?,
            describe: Service::create(node, "~/describe", qos::SERVICES)?,
            clear: Service::create(node, "~/clear", qos::SERVICES)?,
            get_object_points: BackgroundService::create(node, "~/get_object_points", get_object_points)?,
            set_name: BackgroundService::create(node, "~/set_name", set_name)?,
            pending_requests: HashMap::new(),
        })
    }

    pub fn submit_commands(&mut self, engine: &Engine) -> Result<()> {
        for _ in 0..MAX_BATCH_SIZE {
            let Some(request) = self.ground.take_request()? else { break };
            let text = request.message.command.clone();
            let request_id = engine.submit_command(Command { text, source: Source::Service, sent_at: request.sent_at });
            self.pending_requests.insert(request_id, request);
        }
        Ok(())
    }

    /// Does nothing unless `request_id` belongs to a call of `~/ground`.
    pub fn send_answer(&mut self, request_id: RequestId, answer: &Answer) -> Result<()> {
        let Some(request) = self.pending_requests.remove(&request_id) else { return Ok(()) };
        self.ground.send_response(request, &Ground::Response { answer: convert_message(answer)? })
    }

    pub fn handle_requests(&self, engine: &Engine) -> Result<()> {
        let describe_result = self.describe.handle_request(|_| {
            let ObjectArray { header, objects } = convert_message(&engine.objects().unwrap_or_default())?;
            Ok(Describe::Response { header, objects })
        });
        let background_result = self.get_object_points.handle_requests().and(self.set_name.handle_requests());
        describe_result.and(background_result).and(self.clear.handle_request(|_| {
            engine.clear();
            Ok(Trigger::Response { success: true, message: "The map is cleared.".into() })
        }))
    }
}
