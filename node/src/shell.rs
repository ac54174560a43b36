//! Starts the engine and its threads, and spins the node.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use groundcap_engine::Output;
use groundcap_model::{AnyModel, Settings};

use crate::action::ActionServer;
use crate::clock::Clock;
use crate::lifecycle::Lifecycle;
use crate::log::Logger;
use crate::outputs::{ChannelHost, Publishers};
use crate::parameter_services::ParameterServices;
use crate::parameters::NodeParameters;
use crate::rcl::Node;
use crate::services::Services;
use crate::topics::InputTopics;

pub type Engine = groundcap_engine::Engine<AnyModel, ChannelHost>;

/// The polling period of the engine's timeouts and the ROS graph.
pub const TICK_PERIOD: Duration = Duration::from_millis(100);
const INACTIVE_TICK_PERIOD: Duration = Duration::from_millis(500);
/// The maximum number of messages per spin from one channel, so that a burst cannot starve the other channels.
pub const MAX_BATCH_SIZE: usize = 256;

pub struct SpinFlags {
    pub is_spinning: AtomicBool,
    pub should_stop: AtomicBool,
}

/// Runs the node until `flags.should_stop` is set. Errors caused by peers are not fatal.
pub fn run_node(flags: &SpinFlags) -> Result<()> {
    let node = Node::create(c"groundcap").context("cannot create the ROS node")?;
    let logger = Logger::new(&node);
    let node_parameters = NodeParameters::load(&node, &logger)?;
    let parameters = &node_parameters.engine;
    let clock = if node_parameters.use_sim_time { Clock::Simulated(Arc::default()) } else { Clock::System };
    let mut publishers = Publishers::create(&node, &parameters.navigate_action)?;

    let settings = Settings::from_parameters(&parameters.device, &parameters.precision, parameters.threads)?;
    let model = groundcap_starter::load_model(parameters.model_directory(), &settings)?;
    let (output_sender, outputs) = mpsc::channel();
    let host = ChannelHost::new(output_sender, node.get_waker(), clock.clone());
    let engine = Arc::new(Engine::new(model, parameters.clone(), host)?);
    engine.set_active(parameters.autostart_node);
    publishers.navigator.iter_mut().try_for_each(|navigator| navigator.poll_graph(&engine))?;
    let workers = [
        spawn_worker("mapper", &engine, Engine::run_mapper)?,
        spawn_worker("responder", &engine, Engine::run_responder)?,
    ];

    let mut parameter_services = ParameterServices::create(&node, &node_parameters, clock.clone())?;
    let mut lifecycle = Lifecycle::create(&node, parameters.autostart_node)?;
    let mut services = Services::create(&node, &engine)?;
    let mut action = ActionServer::create(&node, clock.clone())?;
    let mut topics = InputTopics::create(&node, &parameters.cloud_topics, clock)?;
    topics.set_active(parameters.autostart_node)?;

    // A response can block, so each spin sends one, and a stop never waits for a backlog of them.
    let mut responses = VecDeque::new();
    let mut next_tick = Instant::now();
    flags.is_spinning.store(true, Ordering::SeqCst);
    let result = loop {
        if flags.should_stop.load(Ordering::SeqCst) {
            break Ok(());
        }
        let deadline = if responses.is_empty() { next_tick } else { Instant::now() };
        if let Err(error) = node.wait_for_data(deadline.saturating_duration_since(Instant::now())) {
            break Err(error);
        }

        // Commands and outputs come first: a stop must not wait for a large cloud to be copied.
        topics.submit_commands(&engine);
        logger.log_error(services.submit_commands(&engine));
        logger.log_error(action.submit_command(&engine));
        for output in outputs.try_iter() {
            match output {
                Output::Response(request_id, answer) => responses.push_back((request_id, answer)),
                Output::Progress(request_id, stage) => logger.log_error(action.publish_feedback(request_id, stage)),
                output => logger.log_error(publishers.publish(output)),
            }
        }
        logger.log_error(publishers.navigator.iter_mut().try_for_each(|navigator| navigator.poll_server(&engine)));
        if let Some((request_id, answer)) = responses.pop_front() {
            // Stops are submitted on this thread, so none can occur between this check and the response.
            let answer = engine.recheck_response(request_id, answer);
            logger.log_error(services.send_answer(request_id, &answer));
            logger.log_error(action.finish_goal(request_id, answer));
        }

        topics.push_sensor_data(&engine);
        logger.log_error(services.handle_requests(&engine));
        logger.log_error(action.handle_requests(&engine));
        logger.log_error(parameter_services.handle_requests(&engine));
        logger.log_error(lifecycle.handle_requests(|is_active| {
            engine.set_active(is_active);
            logger.log_error(topics.set_active(is_active));
            next_tick = Instant::now();
        }));
        logger.log_error(publishers.canceler.poll_client());
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + if lifecycle.is_active() { TICK_PERIOD } else { INACTIVE_TICK_PERIOD };
            engine.tick();
            logger.log_error(topics.poll_graph(&engine));
            logger.log_error(publishers.navigator.iter_mut().try_for_each(|navigator| navigator.poll_graph(&engine)));
            logger.log_error(lifecycle.bond.publish_heartbeat());
            if workers.iter().any(JoinHandle::is_finished) {
                break Err(anyhow!("an engine thread panicked"));
            }
        }
    };
    // Without this node, nothing could stop the robot by speech, so the goal is cancelled after an error too.
    if let Some(navigator) = &mut publishers.navigator {
        navigator.cancel_goals();
        while navigator.is_canceling() {
            logger.log_error(navigator.poll_server(&engine));
            thread::sleep(Duration::from_millis(10));
        }
    }
    // After a panic the engine's state may be inconsistent, and must not replace `map_file`.
    result.map(|()| engine.close())
}

fn spawn_worker(name: &str, engine: &Arc<Engine>, run: fn(&Engine)) -> Result<JoinHandle<()>> {
    let engine = Arc::clone(engine);
    Ok(thread::Builder::new().name(name.into()).spawn(move || run(&engine))?)
}
