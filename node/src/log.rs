//! The node's logger, which writes to the console, the log file and `/rosout`.

use anyhow::Result;
use groundcap_engine::Severity;

use crate::rcl::Node;

pub struct Logger {
    name: String,
}

impl Logger {
    pub fn new(node: &Node) -> Self {
        Self { name: node.get_logger_name() }
    }

    pub fn log_message(&self, severity: Severity, text: &str) {
        // The text may quote a command, and r2r panics on a NUL.
        let text = text.replace('\0', " ");
        match severity {
            Severity::Info => r2r::log_info!(&self.name, "{text}"),
            Severity::Warning => r2r::log_warn!(&self.name, "{text}"),
        }
    }

    /// Logs a recoverable error as a warning.
    pub fn log_error(&self, result: Result<()>) {
        if let Err(error) = result {
            self.log_message(Severity::Warning, &format!("{error:#}"));
        }
    }
}
